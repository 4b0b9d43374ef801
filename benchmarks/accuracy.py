"""How good a tagger gets for its CPU time, on one core. Finished trainings are not repeated."""

import argparse
import copy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from skorch.callbacks import Callback

import skjet
from benchmarks import zoo
from benchmarks.accuracy_runs import Record, figures, fit_and_test, jets, spread
from benchmarks.timing import print_header, print_row
from skjet.augment import ParticleDropout, Reflection, Rotation
from skjet.physics.observables import SUBJETS

TREES = "Observables + trees"
#: Each point is a whole training with its own schedule. None is the default number of epochs.
CURVES = {
    "make_tagger()": (2, None),
    'make_tagger("medium")': (None,),
    TREES: (None,),
    "weaver-core ParticleNet-Lite": (2, 8),
    "weaver-core ParticleNet": (2,),
}


class WeightAverage(Callback):
    """End on a running mean of the weights, over about the last third of the steps."""

    def on_train_begin(self, net, **kwargs):
        self.mean = copy.deepcopy(net.module_.state_dict())

    def on_batch_end(self, net, training=False, **kwargs):
        for name, x in net.module_.state_dict().items() if training else ():
            if torch.is_floating_point(x):
                self.mean[name].lerp_(x, min(1, 3 / net.steps_done))

    def on_train_end(self, net, **kwargs):
        net.module_.load_state_dict(self.mean)


#: Changes to ``make_tagger()``.
INGREDIENTS = {
    "As it is": {},
    "Without observables": {"observables": "passthrough"},
    "Without pair features": {"net__pair_features": False},
    "Without rotations and reflections": {"net__augment": None},
    "With the paper's optimiser and schedule": {
        "net__optimizer": "adamw",
        "net__schedule": "one_cycle",
        "net__lr": 3e-3,
        "net__weight_decay": 1e-4,
    },
    "With the subjets' observables": {
        "observables__observables": [*skjet.JetObservableEncoder._DEFAULT, *SUBJETS]
    },
    "With particle dropout": {"net__augment": [Rotation(), Reflection(), ParticleDropout(0.1)]},
    "With weight averaging": {"net__callbacks": [WeightAverage()]},
}


def build(name, seed, epochs=None):
    params = {"random_state": seed, "verbose": 0} | ({"max_epochs": epochs} if epochs else {})
    if name.startswith("make_tagger"):
        return skjet.make_tagger("medium" if "medium" in name else "small", **params)
    return zoo.make_tagger(name, **params)


def trainings(args, name, task, n_jets, epochs=None, change="As it is", seeds=None):
    def run(seed):
        if name.startswith("weaver-core"):
            from benchmarks.peer_training import train_and_score

            train, (X, y) = (jets(task, args.data, split) for split in ("train", "test"))
            seconds, scores = train_and_score(name, epochs, train, X, seed, args.compiled)
            return figures(seconds, y, scores)
        tagger = build(name, seed, epochs).set_params(**INGREDIENTS[change])
        return fit_and_test(tagger, task, args.data, n_jets, seed)

    key = name, task, n_jets, epochs, change, args.compiled and name.startswith("weaver-core")
    return [args.record.get((*key, s), partial(run, s)) for s in range(seeds or args.seeds)]


def cells(rows):
    return spread(rows, "auc", 4), spread(rows, "rej80", 0), mean_seconds(rows)


def mean_seconds(rows):
    return f"{np.mean([row['seconds'] for row in rows]):.0f}"


def curves(args):
    print_header("Tagger", "Epochs", "AUC", "Rej80", "CPU seconds")
    points = {name: [] for name in CURVES}
    for name, lengths in CURVES.items():
        for epochs in lengths:
            seeds = args.peer_seeds if name.startswith("weaver-core") else None
            points[name].append(rows := trainings(args, name, "top", 20_000, epochs, seeds=seeds))
            print_row(name, epochs or "default", *cells(rows))
    draw(points, args.plot)


def draw(points, path):
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
    for (name, runs), marker in zip(points.items(), "oDs^v", strict=True):
        seconds, rejection = ([[r[k] for r in rows] for rows in runs] for k in ("seconds", "rej80"))
        errors = np.std(rejection, 1, ddof=1) if len(runs[0]) > 1 else None
        ax.errorbar(np.mean(seconds, 1), np.mean(rejection, 1), errors, marker=marker, label=name)
    ax.set(xscale="log", xlabel="CPU seconds of training on 20,000 jets", ylim=(0, None))
    ax.set_ylabel("QCD rejection at 80% top efficiency")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def ingredients(args):
    print_header("`make_tagger()`", "AUC", "Rej80", "CPU seconds")
    for change in INGREDIENTS:
        print_row(change, *cells(trainings(args, "make_tagger()", "top", 6000, change=change)))


def trees(args):
    print_header("Task", "Jets", "Trees", "`make_tagger()`")
    for task, most in (("top", 20_000), ("qg", 20_000), ("boosted", 8000)):
        for n_jets in (2000, most):
            runs = (trainings(args, name, task, n_jets) for name in (TREES, "make_tagger()"))
            print_row(task, f"{n_jets:,}", *(spread(rows, "auc", 4) for rows in runs))


def lite(args):
    rows = trainings(args, "ParticleNet-Lite", "top", 3000, seeds=5)
    print("ParticleNet-Lite on 3,000 jets, AUC:", *(f"{row['auc']:.4f}" for row in rows))


def main():
    parts = {part.__name__: part for part in (curves, ingredients, trees, lite)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="folder with {top,qg}_{train,test}.parquet")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-seeds", type=int, default=1)
    parser.add_argument("--compiled", action="store_true", help="the peer, and count the time")
    parser.add_argument("--record", type=lambda path: Record(Path(path)), default="accuracy.jsonl")
    parser.add_argument("--plot", default="time_to_accuracy.png")
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args)
        print()


if __name__ == "__main__":
    main()
