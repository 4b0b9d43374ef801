"""Every tagger on 20,000 top jets, with its default recipe and the same CPU time on one core."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from skorch.callbacks import Callback

import skjet
from benchmarks import samples, zoo
from benchmarks.timing import hardware, print_header, print_row
from skjet._training.trainer import auto_batch_size
from skjet.metrics import background_rejection

NAMES = ("make_tagger()", *zoo.NAMES)
_FIRST_BATCH_SIZE = 32


class StepClock(Callback):
    """Notes when each step ends, and stops after some seconds."""

    def __init__(self, seconds):
        self.seconds = seconds

    def on_train_begin(self, net, **kwargs):
        self.times_ = []

    def on_batch_end(self, net, **kwargs):
        self.times_.append(time.process_time())
        if len(self.times_) > 3 and self.times_[-1] - self.times_[0] > self.seconds:
            raise skjet.StopTraining


def build(name):
    params = {"random_state": 0, "verbose": 0, "validation_fraction": None}
    if name == "make_tagger()":
        return skjet.make_tagger(**params)
    return zoo.make_tagger(name, **params)


def cpu_seconds(function, *args):
    start = time.process_time()
    result = function(*args)
    return time.process_time() - start, result


def affordable_jets(tagger, X, y, seconds, batch_size):
    """From the median of a few steps."""
    net = tagger[-1].set_params(batch_size=batch_size, callbacks=[("clock", StepClock(0.7))])
    tagger.fit(X[: 16 * batch_size], y[: 16 * batch_size])
    step = np.median(np.diff(dict(net.net_.callbacks_)["clock"].times_))
    return int(seconds / step * batch_size)


def spend(tagger, X, y, seconds):
    """Fit for about so long: whole epochs, or one over part of the jets. Returns the jets seen."""
    net = tagger[-1].set_params(max_epochs=1)
    passes = affordable_jets(tagger, X, y, seconds, _FIRST_BATCH_SIZE)
    batch_size = auto_batch_size(min(passes, len(y)), net._paper.batch_size, False)
    if batch_size > _FIRST_BATCH_SIZE:
        passes = affordable_jets(tagger, X, y, seconds, batch_size)
    epochs, n_jets = max(1, round(passes / len(y))), min(len(y), passes)
    net.set_params(max_epochs=epochs, batch_size="auto", callbacks=None)
    return epochs * n_jets, cpu_seconds(tagger.fit, X[:n_jets], y[:n_jets])[0]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.taggers", description=__doc__)
    parser.add_argument("data", type=Path, help="folder with top_train and top_test.parquet")
    parser.add_argument("--seconds", type=float, default=25, help="for each tagger's training")
    parser.add_argument("--taggers", nargs="+", choices=NAMES, default=NAMES)
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    X, y = samples.load("top", 20_000, args.data)
    X_test, y_test = samples.load("top", 5000, args.data, "test")
    print(f"{hardware()}\n")
    print_header("Tagger", "Parameters", "Epochs", "Seconds", "AUC", "Rej80", "Predict, jets/s")
    for name in args.taggers:
        tagger, size, epochs = build(name), "–", "–"
        if hasattr(tagger[-1], "max_epochs"):
            seen, seconds = spend(tagger, X, y, args.seconds)
            size = f"{sum(x.numel() for x in tagger[-1].module_.parameters()) / 1000:,.0f}k"
            epochs = f"{seen / len(y):.2g}"
        else:
            seconds = cpu_seconds(tagger.fit(X[:99], y[:99]).fit, X, y)[0]
        tagger.decision_function(X_test[:8])
        predicting, scores = cpu_seconds(tagger.decision_function, X_test)
        print_row(
            name,
            size,
            epochs,
            f"{seconds:.0f}",
            f"{roc_auc_score(y_test, scores):.4f}",
            f"{background_rejection(y_test, scores, 0.8):.0f}",
            f"{len(y_test) / predicting:,.0f}",
        )


if __name__ == "__main__":
    main()
