"""Holding jets out, without parting those of one event."""

from typing import Any

import numpy as np

from skjet._jets.per_jet import per_jet_field


def events_of(X: Any) -> np.ndarray | None:
    index = per_jet_field(X, "event_index")
    return None if index is None else np.asarray(index)


def hold_out(
    rows: np.ndarray, strata: np.ndarray, events: np.ndarray | None, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that stay, and about ``fraction`` of each stratum. Each keeps at least one row."""
    rng = np.random.default_rng(seed)
    held = np.zeros(len(strata), bool)
    if events is None:
        held[_some_of_each(rng.permutation(rows), strata, fraction)] = True
        return rows[~held[rows]], rows[held[rows]]
    _, first, event = np.unique(events[rows], return_index=True, return_inverse=True)
    chosen = np.zeros(len(first), bool)
    chosen[_some_of_each(rng.permutation(len(first)), strata[rows[first]], fraction)] = True
    for lost in np.setdiff1d(strata[rows], strata[rows[~chosen[event]]]):
        chosen[event[strata[rows] == lost][0]] = False
    return rows[~chosen[event]], rows[chosen[event]]


def _some_of_each(shuffled: np.ndarray, strata: np.ndarray, fraction: float) -> np.ndarray:
    parts = []
    for stratum in np.unique(strata[shuffled]):
        members = shuffled[strata[shuffled] == stratum]
        parts.append(members[: min(round(fraction * len(members)), len(members) - 1)])
    return np.concatenate(parts)
