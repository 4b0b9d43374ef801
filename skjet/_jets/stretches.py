"""A sample of jets that is the same in memory and in files, where it is cheap to read."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skjet._jets.flat import FlatJets
from skjet._jets.stream import Jets, on_chunks

_STRETCHES = 8


def stretch_rows(n_jets: int, size: int) -> np.ndarray:
    if n_jets <= size:
        return np.arange(n_jets)
    starts = np.arange(_STRETCHES) * n_jets // _STRETCHES
    return (starts[:, None] + np.arange(size // _STRETCHES)).ravel()


def on_stretches(jets: Jets, size: int, function: Callable[[FlatJets], Any]) -> list[Any]:
    """The function of parts of about ``size`` jets, from stretches spread over all of them."""
    if len(jets) > size:
        rows = stretch_rows(len(jets), size)
        jets = jets.take(rows) if isinstance(jets, FlatJets) else jets[rows]
    return on_chunks(jets, function)
