"""Holding jets out, without parting those of one event."""

from typing import Any

import numpy as np

from skjet._jets.per_jet import per_jet_field
from skjet._utils.chunks import all_rows, chunks

_SPARSEST = 4  # event numbers for each jet, up to which they can index a table


def events_of(X: Any) -> np.ndarray | None:
    """Each jet's event, as a small number."""
    if (index := per_jet_field(X, "event_index")) is None:
        return None
    events = np.asarray(index)
    if events.dtype.kind not in "iu" or not (
        events.min(initial=0) >= 0 and events.max(initial=0) <= _SPARSEST * len(events)
    ):
        events = np.unique(events, return_inverse=True)[1]
    return events.astype(np.min_scalar_type(events.max(initial=0)))


def hold_out(
    rows: np.ndarray, strata: np.ndarray, events: np.ndarray | None, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that stay, and about ``fraction`` of each stratum. Each keeps at least one row."""
    rng = np.random.default_rng(seed)
    if events is None:
        held = _some_of_each(strata[rows], fraction, rng)
    else:
        held = _of_some_events(rows, strata[rows], events, fraction, rng)
    return rows[~held], rows[held]


def _of_some_events(
    rows: np.ndarray,
    strata: np.ndarray,
    events: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """``strata`` are those of the rows. An event has that of its first jet."""
    of_event = np.full(int(events.max()) + 1, -1, np.promote_types(strata.dtype, np.int8))
    for part in reversed(list(chunks(len(rows)))):
        found, first = np.unique(events[rows[part]], return_index=True)
        of_event[found] = strata[part][first]
    of_event_with_jets, chosen = of_event[of_event >= 0], of_event >= 0
    del of_event
    chosen[chosen] = _some_of_each(of_event_with_jets, fraction, rng)

    def held() -> np.ndarray:
        return np.concatenate([chosen[events[rows[part]]] for part in chunks(len(rows))])

    totals = _tally(strata, n_strata := int(strata.max()) + 1)
    for lost in np.flatnonzero((_tally(strata[held()], n_strata) == totals) & (totals > 0)):
        chosen[events[rows[(strata == lost).argmax()]]] = False
    return held()


def _some_of_each(strata: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of the first of each stratum in a random order."""
    totals = _tally(strata, int(strata.max(initial=0)) + 1)
    wanted = np.minimum(np.round(fraction * totals).astype(np.int64), totals - 1)
    chosen = np.zeros(len(strata), bool)
    rng.shuffle(order := all_rows(len(strata)))
    for part in chunks(len(order)):
        drawn = strata[order[part]]
        for stratum in np.flatnonzero(wanted > 0):
            members = order[part][drawn == stratum][: wanted[stratum]]
            chosen[members] = True
            wanted[stratum] -= len(members)
    return chosen


def _tally(strata: np.ndarray, size: int) -> np.ndarray:
    return np.sum([np.bincount(strata[part], minlength=size) for part in chunks(len(strata))], 0)
