"""Every optional feature, transformer, tagger and scorer on small and large inputs; one core."""

import argparse
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import torch
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import skjet
from benchmarks import samples
from benchmarks.features import FEATURES, time_features
from benchmarks.timing import best_seconds, hardware, print_header, print_row
from benchmarks.zoo import NAMES, make_tagger
from skjet.metrics import (
    background_rejection,
    make_rejection_scorer,
    rejection_interval,
    weighted_auc,
)

PARTS = ("features", "transformers", "taggers", "costs")
SIZES = ("Call", "1 jet, ms", "1,000 jets, jets/s", "Many jets, jets/s (jets)")
SECONDS = 1  # the largest input is cut to what takes about this long


def time_sizes(name, function, X):
    """``function`` on 1 jet, on 1,000 and on up to 100,000."""
    one, thousand = X[:1], X[:1000]
    single = best_seconds(lambda: function(one), 10)
    seconds = best_seconds(lambda: function(thousand), 1 if single > 3e-3 else 3)
    size = min(len(X), int(SECONDS / seconds) * 1000)
    large = "–"
    if size > 2000:
        many = X[:size]
        speed = size / best_seconds(lambda: function(many), 3 if size == len(X) else 1)
        large = f"{speed:.0f} ({size})"
    print_row(name, f"{single * 1e3:.1f}", f"{1000 / seconds:.0f}", large)


def time_metrics(n):
    rng = np.random.default_rng(0)
    y, weight = rng.integers(2, size=n), rng.random(n)
    score = rng.normal(size=n) + y
    calls = {
        "np.sort": lambda: np.sort(score),
        "np.argsort": lambda: np.argsort(score),
        "background_rejection": lambda: background_rejection(y, score),
        "background_rejection, weighted": lambda: background_rejection(y, score, 0.5, weight),
        "rejection_interval, weighted": lambda: rejection_interval(y, score, 0.5, weight),
        "weighted_auc": lambda: weighted_auc(y, score, weight),
    }
    for name in calls if n > 1e6 else ["background_rejection"]:
        print_row(f"{name}, {n} scores", f"{best_seconds(calls[name], 3) * 1e3:.1f} ms")


def time_transformers(X, y):
    print_header(*SIZES)
    time_sizes("as_jets", skjet.as_jets, X)
    time_sizes("as_jets from a splitter's list", skjet.as_jets, list(X.constituents[:20_000]))
    for transformer in (
        skjet.JetConstituentFeaturizer(),
        skjet.JetConstituentFeaturizer("kinpid"),
        skjet.PairwiseInteractionEncoder(),
        skjet.JetImager(),
        skjet.LundTreeEncoder(),
        skjet.JetObservables(),
        skjet.JetObservableEncoder(),
    ):
        time_sizes(repr(transformer), transformer.transform, X)


def time_taggers(X, y):
    print_header(*SIZES)
    for name in NAMES[1:]:
        time_sizes(name, make_tagger(name, max_epochs=1).fit(X[:16], y[:16]).predict_proba, X)


def time_costs(X, y):
    print_header("Cost", "Value")
    for n in (1000, 100_000, 20_000_000):
        time_metrics(n)
    for statement in ("import skjet", "from skjet import ParticleNetClassifier"):
        seconds = best_seconds(
            lambda s=statement: subprocess.run([sys.executable, "-c", s], check=True)
        )
        print_row(f"`{statement}`", f"{seconds:.1f} s")
    pipeline = make_pipeline(skjet.JetConstituentFeaturizer(), DummyClassifier())
    search = GridSearchCV(pipeline, {}, scoring=make_rejection_scorer(), refit=False)
    seconds = best_seconds(lambda: search.fit(X, y)) / 5
    print_row("A fold of 100,000 jets but for its network", f"{seconds:.2f} s")
    X, _ = samples.load("top", 1_000_000)
    tracemalloc.start()
    output = skjet.JetConstituentFeaturizer().transform(X)
    peak, sizes = tracemalloc.get_traced_memory()[1] + X.nbytes, X.nbytes + output.nbytes
    print_row("Featurizing a million jets, peak over input plus output", f"{peak / sizes:.2f}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.breadth", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument("--feature-jets", type=int, default=40_000)
    parser.add_argument("--no-onnx", action="store_true", help="an export takes some seconds")
    args = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(hardware())
    timers = {"transformers": time_transformers, "taggers": time_taggers, "costs": time_costs}
    for part in args.parts:
        print()
        if part == "features":
            time_features(args.features, *samples.load("top", args.feature_jets), not args.no_onnx)
        else:
            timers[part](*samples.load("top", 100_000))


if __name__ == "__main__":
    main()
