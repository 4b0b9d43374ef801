"""The sample of top and QCD jets that ships with the package."""

from pathlib import Path

import awkward as ak
import numpy as np
from sklearn.utils import Bunch

from skjet._jets import as_jets

_PATH = Path(__file__).parent / "data" / "top_sample.parquet"
_DESCRIPTION = """6,000 simulated jets, half from hadronic top quarks (label 1), half from QCD.

Made by skjet.datasets.make_jets(6000, "top", random_state=0) with Pythia 8.317: 14 TeV, particle
level, anti-kT 0.8, 550-650 GeV. Constituents have px, py, pz, E (GeV), pdgId and charge. pT is
rounded to 1 part in 16,000, and the angles to 6e-5. These are not the public top-tagging jets, so
scores on them cannot be compared with published ones.
"""


def load_top_sample(*, return_X_y: bool = False) -> Bunch | tuple[ak.Array, np.ndarray]:
    """Load 6,000 simulated top (label 1) and QCD (label 0) jets, without a download.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return ``(data, target)`` rather than a Bunch that also has ``target_names`` and ``DESCR``.

    Examples
    --------
    >>> from skjet.datasets import load_top_sample
    >>> X, y = load_top_sample(return_X_y=True)
    >>> len(X), int(y.sum())
    (6000, 3000)
    """
    table = ak.from_parquet(_PATH)
    X, y = as_jets(table["constituents"]), ak.to_numpy(table["label"]).astype(np.int64)
    if return_X_y:
        return X, y
    return Bunch(data=X, target=y, target_names=np.array(["QCD", "top"]), DESCR=_DESCRIPTION)


def top_sample_path() -> Path:
    """The Parquet file behind :func:`load_top_sample`, for trying :mod:`skjet.io`."""
    return _PATH
