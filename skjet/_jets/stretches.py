"""A sample of jets that is the same in memory and in files, where it is cheap to read."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skjet._jets.flat import FlatJets
from skjet._jets.stream import Jets, on_chunks

_STRETCHES = 8


def on_stretches(jets: Jets, size: int, function: Callable[[FlatJets], Any]) -> list[Any]:
    """The function of parts of about ``size`` jets, from stretches spread over all of them."""
    if len(jets) > size:
        starts = np.arange(_STRETCHES) * len(jets) // _STRETCHES
        rows = (starts[:, None] + np.arange(size // _STRETCHES)).ravel()
        jets = jets.take(rows) if isinstance(jets, FlatJets) else jets[rows]
    return on_chunks(jets, function)
