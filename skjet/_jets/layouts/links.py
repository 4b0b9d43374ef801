"""Constituents that are stored once for an event, and that jets refer to."""

from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np

from skjet._jets.flat import offsets_from
from skjet._jets.layouts.layout import Column, Offer, Reader, flat, lengths


class Links(NamedTuple):
    rows: np.ndarray  # of each constituent, among the candidates of all the events
    per_jet: np.ndarray
    per_event: np.ndarray


def linked(links: Column, candidates: Column, read: Reader) -> ak.Array:
    """events × jets × particles, from the flat values of the candidates."""
    rows, per_jet, per_event = read(links)
    return ak.unflatten(ak.unflatten(read(candidates)[rows], per_jet), per_event)


def offers(links: Column, columns: dict[str, str]) -> dict[str, Offer]:
    """Columns with a list for each event, as lists for each jet."""
    return {
        column: Offer(field, partial(linked, links, partial(flattened, column)))
        for field, column in columns.items()
    }


def flattened(column: str, read: Reader) -> np.ndarray:
    return flat(read(column))


def rows_in(target: str, index: str, read: Reader) -> np.ndarray:
    """Indices within each event, as rows among the items that ``target`` has in all the events."""
    counts, values = lengths(read(target)), flat(read(index)).astype(np.int64)
    event = np.repeat(np.arange(len(counts)), lengths(read(index)))
    if (bad := (values < 0) | (values >= counts[event])).any():
        raise ValueError(
            f"{index!r} points outside its collection in entry "
            f"{read.entries[event[bad.argmax()]]}. If objects were dropped in a skim, their "
            "indices must be renumbered."
        )
    return offsets_from(counts)[event] + values
