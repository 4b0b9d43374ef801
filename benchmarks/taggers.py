"""Every tagger trained on the same budget, on top and on quark/gluon jets."""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import samples
from benchmarks.timing import hardware, print_header, print_row
from benchmarks.zoo import BLIND_TO_PID, NAMES, make_tagger
from skjet.metrics import background_rejection

TASKS = {"top": ("top", False), "q/g": ("qg", False), "q/g, PID": ("qg", True)}


def evaluate(tagger, train, test, epochs):
    start = time.perf_counter()
    tagger.fit(*train)
    fitted = time.perf_counter()
    score = tagger.decision_function(test[0])
    scored = time.perf_counter()
    y, rng = test[1], np.random.default_rng(0)
    resamples = [rng.integers(len(y), size=len(y)) for _ in range(200)]
    spread = np.std([background_rejection(y[rows], score[rows]) for rows in resamples])
    module = getattr(tagger[-1], "module_", None)
    return (
        f"{np.mean((score > 0) == y):.3f}",
        f"{roc_auc_score(y, score):.4f}",
        f"{background_rejection(y, score):.0f} ± {spread:.0f}",
        f"{sum(x.numel() for x in module.parameters()) / 1000:.0f}k" if module else "–",
        f"{len(train[1]) * (epochs if module else 1) / (fitted - start):.0f}",
        f"{len(y) / (scored - fitted):.0f}",
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.taggers", description=__doc__)
    parser.add_argument("data", type=Path, help="folder with {top,qg}_{train,test}.parquet")
    parser.add_argument("--jets", type=int, default=3000, help="to train on")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--taggers", nargs="+", choices=NAMES, default=NAMES)
    args = parser.parse_args()
    print(f"{hardware()}; {args.jets} jets × {args.epochs} epochs\n")
    print_header(
        "Jets", "Tagger", "Accuracy", "AUC", "Rej50", "Parameters", "Fit, jets/s", "Predict, jets/s"
    )
    for task, (sample, pid) in TASKS.items():
        train = samples.load(sample, args.jets, args.data)
        test = samples.load(sample, 5000, args.data, "test")
        for name in args.taggers:
            if not (pid and name in BLIND_TO_PID):
                tagger = make_tagger(name, pid, max_epochs=args.epochs, validation_fraction=None)
                print_row(task, name, *evaluate(tagger, train, test, args.epochs))


if __name__ == "__main__":
    main()
