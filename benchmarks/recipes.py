"""Each tagger's published recipe against Muon, on a few freshly simulated top jets."""

import argparse
import warnings

import awkward as ak
from sklearn.metrics import roc_auc_score

from benchmarks.timing import print_header, print_row
from benchmarks.zoo import NAMES, make_tagger
from skjet.datasets import make_jets

NETWORKS = NAMES[1:]
_CHEAP = ("EFN", "PFN", "P-CNN", "ParticleNet-Lite", "rPCN")
_RATES = (1e-3, 3e-3, 1e-2)
_TRAINING_JETS, _TEST_JETS, _PARTICLES = 2000, 3000, 32


def candidates(name, rates):
    """All take the same steps, and none augments."""
    shared = {"max_epochs": 10 if name in _CHEAP else 3, "batch_size": 32, "augment": None}
    muon = {"optimizer": "muon", "schedule": "trapezoid", "weight_decay": 0.05}
    return [shared | own for own in [{"recipe": "paper"}, *(muon | {"lr": lr} for lr in rates)]]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipes", description=__doc__)
    parser.add_argument("--taggers", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--rates", nargs="+", type=float, default=_RATES, help="of Muon")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    X, y = make_jets(_TRAINING_JETS + _TEST_JETS, random_state=11)
    hardest = ak.argsort(X.constituents.px**2 + X.constituents.py**2, ascending=False)
    X = ak.to_packed(X.constituents[hardest[:, :_PARTICLES]])
    print_header("Tagger", "Paper's", *(f"Muon, {lr:g}" for lr in args.rates))
    for name in args.taggers:
        cells = []
        for params in candidates(name, args.rates):
            tagger = make_tagger(name, validation_fraction=None, random_state=args.seed, **params)
            try:
                tagger.fit(X[:_TRAINING_JETS], y[:_TRAINING_JETS])
            except FloatingPointError:
                cells.append("diverged")
                continue
            scores = tagger.decision_function(X[_TRAINING_JETS:])
            cells.append(f"{roc_auc_score(y[_TRAINING_JETS:], scores):.4f}")
        print_row(name, *cells)


if __name__ == "__main__":
    main()
