"""What a second collection costs in training: ``python -m benchmarks.two_collections``.

The same particles are given as one collection, and with each jet's five softest as a second.
"""

import awkward as ak
import torch
from sklearn.pipeline import make_pipeline

import skjet
from benchmarks.timing import best_seconds, hardware, print_header, print_row

N_JETS, N_SECOND, ROUNDS = 512, 5, 4
OPTIONS = {"batch_size": 128, "max_epochs": 1, "validation_fraction": None, "verbose": 0}


def networks():
    yield "ParticleNet", lambda: [skjet.ParticleNetClassifier(**OPTIONS)]
    yield "ParT", lambda: [skjet.PairwiseInteractionEncoder(), skjet.ParTClassifier(**OPTIONS)]


def main():
    torch.set_num_threads(1)
    X, y = skjet.datasets.load_top_sample(return_X_y=True)
    X, y = X[:N_JETS], y[:N_JETS]
    particles = X.constituents[ak.argsort(-(X.constituents.px**2 + X.constituents.py**2))]
    split = ak.Array({"constituents": particles[:, :-N_SECOND], "soft": particles[:, -N_SECOND:]})
    print(f"{hardware()}; 1 thread; jets/s\n")
    print_header("Model", "One collection", "Two", "Ratio")
    for name, steps in networks():
        runs = []
        for jets in (X[["constituents"]], split):
            features = [skjet.JetConstituentFeaturizer(collection=key) for key in jets.fields]
            tagger = make_pipeline(*features, *steps()).fit(jets[:16], y[:16])
            runs.append(lambda tagger=tagger, jets=jets: tagger.fit(jets, y))
        # In turns, so that a slow spell of the machine meets both.
        rounds = [[best_seconds(run, 1) for run in runs] for _ in range(ROUNDS)]
        one, two = (N_JETS / min(seconds) for seconds in zip(*rounds, strict=True))
        print_row(name, f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}")


if __name__ == "__main__":
    main()
