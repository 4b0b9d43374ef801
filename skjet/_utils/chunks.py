"""Work on arrays with a row for each jet, of which there may be a hundred million.

Each temporary that NumPy makes of such an array costs up to a gigabyte, so these go in chunks.
"""

from collections.abc import Iterator

import numpy as np

CHUNK = 1 << 15


def chunks(length: int) -> Iterator[slice]:
    """There is one even if it is empty."""
    return (slice(start, start + CHUNK) for start in range(0, max(length, 1), CHUNK))


def all_rows(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32 if count < 1 << 31 else np.int64)


def distinct(values: np.ndarray) -> np.ndarray:
    """As ``np.unique``, for values that repeat."""
    return np.unique(np.concatenate([np.unique(values[part]) for part in chunks(len(values))]))


def thinned(values: np.ndarray, most: int = 4 * CHUNK) -> np.ndarray:
    """All the rows, or if there are more than ``most``, evenly spaced ones."""
    return values[:: max(-(-len(values) // most), 1)]
