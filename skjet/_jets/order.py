"""One order for a jet's particles, whatever order they came in."""

from collections.abc import Callable

import numpy as np

from skjet._jets.flat import offsets_from
from skjet._utils.limits import PARTICLE_BITS


def hardest_first(
    particles: dict[str, np.ndarray],
    counts: np.ndarray,
    limit: int | None,
    tie_breakers: Callable[[], list[str]],
) -> np.ndarray:
    """Rows of each jet's ``limit`` hardest particles, by falling pT; for up to 2²⁰ in all."""
    pt2 = particles["px"] ** 2 + particles["py"] ** 2
    starts = offsets_from(counts)[:-1]
    # Positive floats order as their bits do, so one integer sort does all jets at once. A key is
    # the jet's first row, then pT, then the row within the jet, which makes argsort needless.
    first = np.repeat(starts, counts)
    keys = ((first + 1) << 31) - 1 - pt2.view(np.int32)
    order = np.arange(len(keys))
    if (keys[1:] < keys[:-1]).any():
        keys = np.sort(keys << PARTICLE_BITS | order - first)
        order = first + (keys & (1 << PARTICLE_BITS) - 1)
        keys >>= PARTICLE_BITS
    _break_ties(order, keys, particles, tie_breakers)
    if limit is None or counts.max(initial=0) <= limit:
        return order
    return order[np.arange(len(order)) - first < limit]


def _break_ties(
    order: np.ndarray,
    keys: np.ndarray,
    particles: dict[str, np.ndarray],
    tie_breakers: Callable[[], list[str]],
) -> None:
    """Files that round pT have many ties; the other fields decide them."""
    equal = np.flatnonzero(keys[1:] == keys[:-1])
    if len(equal):
        tied = np.union1d(equal, equal + 1)
        rows = order[tied]
        columns = [particles[name][rows] for name in reversed(tie_breakers())]
        order[tied] = rows[np.lexsort([*columns, keys[tied]])]
