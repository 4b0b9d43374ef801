"""Jets for benchmarks: shipped, simulated or read from a folder."""

from pathlib import Path

import awkward as ak
import numpy as np

from skjet import as_jets
from skjet.datasets import load_top_sample, make_jets

SAMPLES = ("top", "qg")


def load(sample: str, n_jets: int, folder: Path | None = None, split: str = "train"):
    """Jets and labels, repeated if need be. A folder has ``<sample>_<split>.parquet``."""
    if folder is not None:
        table = ak.from_parquet(folder / f"{sample}_{split}.parquet")
        X, y = as_jets(table.constituents), table.label.to_numpy()
    elif sample == "top":
        X, y = load_top_sample(return_X_y=True)
    else:
        X, y = make_jets(min(n_jets, 1000), "quark_gluon", random_state=0)
    rows = np.arange(n_jets) % len(y)
    return ak.to_packed(X[rows]), y[rows]
