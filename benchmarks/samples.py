"""Jets for benchmarks: shipped, simulated or read from a folder."""

from importlib.util import find_spec
from pathlib import Path

import awkward as ak
import numpy as np

from skjet import as_jets
from skjet.datasets import load_top_sample, make_jets

SAMPLES = ("top", "qg")
_MULTIPLICITIES = [(59, 26), (75, 18)]  # mean and spread, in QCD and in top jets


def has_shipped_jets() -> bool:
    """They are a Parquet file, and a borrowed GPU machine may have no reader for it."""
    return find_spec("pyarrow") is not None


def top_jets():
    return load_top_sample(return_X_y=True) if has_shipped_jets() else random_jets(6000)


def random_jets(n_jets: int):
    """Pions and photons, about as many as in the top sample. Speed depends on nothing else."""
    rng = np.random.default_rng(0)
    y = rng.permutation(n_jets) % 2
    mean, spread = np.array(_MULTIPLICITIES)[y].T
    counts = rng.gamma((mean / spread) ** 2, spread**2 / mean).round().astype(int).clip(5)
    jet = np.repeat(np.arange(n_jets), counts)
    pt = rng.lognormal(0, 1.4, len(jet))
    pt *= (rng.uniform(550, 650, n_jets) / np.bincount(jet, pt))[jet]
    pt = pt[np.lexsort((-pt, jet))]
    eta, phi = rng.uniform(-2, 2, (2, n_jets))[:, jet] + rng.normal(
        0, 0.1 + 0.1 * y[jet], (2, len(jet))
    )
    charge = rng.integers(-1, 2, len(jet))
    p4 = pt * np.array([np.cos(phi), np.sin(phi), np.sinh(eta), np.cosh(eta)])
    fields = dict(zip(("px", "py", "pz", "E"), p4.astype(np.float32), strict=True))
    fields |= {"charge": charge, "pdgId": np.where(charge, 211 * charge, 22)}
    return as_jets(ak.unflatten(ak.zip(fields), counts)), y


def load(sample: str, n_jets: int, folder: Path | None = None, split: str = "train"):
    """Jets and labels, repeated if need be. A folder has ``<sample>_<split>.parquet``."""
    if folder is not None:
        table = ak.from_parquet(folder / f"{sample}_{split}.parquet")
        X, y = as_jets(table.constituents), table.label.to_numpy()
    elif sample == "top":
        X, y = top_jets()
    else:
        X, y = make_jets(min(n_jets, 1000), "quark_gluon", random_state=0)
    rows = np.arange(n_jets) % len(y)
    return ak.to_packed(X[rows]), y[rows]
