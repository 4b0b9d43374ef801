"""Trainings of the accuracy benchmarks: their jets, their clock and their record."""

import json
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from benchmarks import samples
from skjet.datasets import make_jets
from skjet.metrics import background_rejection

_SIZES = {"train": 20_000, "test": 5_000}
_SIMULATED = {"train": (8_000, 14), "test": (3_000, 34)}  # jets and seed


@cache
def jets(task, folder, split):
    if task == "boosted":
        n_jets, seed = _SIMULATED[split]
        return make_jets(n_jets, task, random_state=seed)
    return samples.load(task, _SIZES[split], folder, split)


def training_jets(task, folder, n_jets, seed):
    """Each seed has other jets, as far as there are enough."""
    X, y = jets(task, folder, "train")
    start = seed % (len(y) // n_jets) * n_jets
    return X[start : start + n_jets], y[start : start + n_jets]


def figures(seconds, y, scores):
    """From the signal's scores, or with many classes from all probabilities."""
    if scores.ndim == 2:
        return {"seconds": seconds, "auc": roc_auc_score(y, scores, multi_class="ovo")}
    rejection = float(background_rejection(y, scores, 0.8))
    return {"seconds": seconds, "auc": roc_auc_score(y, scores), "rej80": rejection}


def fit_and_test(tagger, task, folder, n_jets, seed):
    """The time is that of ``Pipeline.fit``, with the kernels already compiled."""
    X, y = training_jets(task, folder, n_jets, seed)
    X_test, y_test = jets(task, folder, "test")
    warm_up(tagger, X, y)
    start = time.process_time()
    tagger.fit(X, y)
    seconds = time.process_time() - start
    score = tagger.predict_proba if task == "boosted" else tagger.decision_function
    return figures(seconds, y_test, score(X_test))


def warm_up(tagger, X, y):
    twin = clone(tagger)
    if hasattr(twin[-1], "max_epochs"):
        twin[-1].set_params(max_epochs=1)
    twin.fit(X[:72], y[:72])


class Record:
    """A file with a line for each finished training, so that none is run twice."""

    def __init__(self, path: Path):
        self.path = path
        torch.set_num_threads(1)
        warnings.simplefilter("ignore")

    def get(self, key, run):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        for row in map(json.loads, lines):
            if row["key"] == list(key):
                return row
        row = {"key": list(key), **run()}
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)
        return row


def spread(rows, name, digits):
    """The mean over seeds, and their standard deviation if there are several."""
    if name not in rows[0]:
        return "–"
    values = [row[name] for row in rows]
    error = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{error}"
