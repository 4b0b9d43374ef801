"""Constituents that are stored once for an event, and that jets refer to."""

from typing import NamedTuple

import awkward as ak
import numpy as np

from skjet.io._layouts.layout import Column, Reader, flat


class Links(NamedTuple):
    rows: np.ndarray  # of each constituent, among the candidates of all the events
    per_jet: np.ndarray
    per_event: np.ndarray


def linked(links: Column, candidates: Column, read: Reader) -> ak.Array:
    """events × jets × particles, from the flat values of the candidates."""
    rows, per_jet, per_event = read(links)
    return ak.unflatten(ak.unflatten(read(candidates)[rows], per_jet), per_event)


def flattened(column: str, read: Reader) -> np.ndarray:
    return flat(read(column))
