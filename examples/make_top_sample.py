"""
Simulating jets
===============

Simulate jets with Pythia and store them compactly. This made skjet's own top sample.

Run it as ``python examples/make_top_sample.py OUT.parquet``.
"""

import sys

import awkward as ak
import numpy as np

from skjet.datasets import make_jets

X, y = make_jets(6000, "top", random_state=0, n_jobs=-1)
p = ak.values_astype(ak.flatten(X.constituents), np.float64)


def rounded(values, step):
    return np.round(np.asarray(values) / step) * step


# Rounding pT, η and φ, unlike px, py, pz and E, leaves every particle on its mass shell.
pt = np.hypot(p.px, p.py).to_numpy()
mass2 = (p.E**2 - p.px**2 - p.py**2 - p.pz**2).to_numpy()
species, kind = np.unique(np.abs(p.pdgId.to_numpy()), return_inverse=True)
masses = np.sqrt([max(np.median(mass2[kind == i]), 0) for i in range(len(species))])
columns = {
    "pt": rounded(pt, 2 ** (np.floor(np.log2(pt)) - 13)).astype("f4"),
    "eta": rounded(np.arcsinh(p.pz / pt), 2**-13).astype("f4"),
    "phi": rounded(np.arctan2(p.py, p.px), 2**-13).astype("f4"),
    "mass": masses.round(4)[kind].astype("f4"),
    "pdgId": p.pdgId.to_numpy().astype("i4"),
    "charge": p.charge.to_numpy().astype("i1"),
}
table = ak.Array(
    {"constituents": ak.unflatten(ak.zip(columns), ak.num(X.constituents)), "label": y}
)
ak.to_parquet(table, sys.argv[1], compression="zstd", compression_level=19, extensionarray=False)
