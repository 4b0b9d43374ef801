"""One order for a jet's particles, whatever order they came in."""

import numpy as np

from skjet._jets.flat import offsets_from, ranges
from skjet.physics import P4


def hardest_first(
    particles: dict[str, np.ndarray], counts: np.ndarray, limit: int | None
) -> np.ndarray:
    """Rows of each jet's ``limit`` hardest particles, by falling pT."""
    pt2 = particles["px"] ** 2 + particles["py"] ** 2
    # Positive floats order as their bits do, so one integer sort does all jets at once.
    keys = np.repeat(np.arange(len(counts), dtype=np.int64) << 32, counts) - pt2.view(np.int32)
    if (keys[1:] > keys[:-1]).all():
        order = np.arange(len(keys))
    else:
        order = np.argsort(keys)
        _break_ties(order, keys[order], particles)
    if limit is None or counts.max(initial=0) <= limit:
        return order
    return order[ranges(offsets_from(counts)[:-1], np.minimum(counts, limit))]


def _break_ties(order: np.ndarray, keys: np.ndarray, particles: dict[str, np.ndarray]) -> None:
    """Files that round pT have many ties; the other fields decide them."""
    equal = np.flatnonzero(keys[1:] == keys[:-1])
    if len(equal):
        tied = np.union1d(equal, equal + 1)
        rows = order[tied]
        names = [*sorted(particles.keys() - set(P4)), *P4]
        columns = [particles[name][rows] for name in names if particles[name].ndim == 1]
        order[tied] = rows[np.lexsort([*columns, keys[tied]])]
