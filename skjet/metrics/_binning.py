"""Bins in one or more variables. The outer bins are open, so no jet falls outside."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from skjet.metrics._sample import Sample

_MAX_BINS = 1_000_000
_TAIL = 0.005  # left to each outer bin where widths are equal


def make_edges(sample: Sample, bins: Any, equal_width: bool = False) -> np.ndarray:
    """The given edges, or those of that many bins: of equal weight, or of equal width."""
    if isinstance(bins, Integral) and 0 < int(bins) <= _MAX_BINS:
        if len(values := sample.distinct) <= int(bins):
            edges = np.append(values, values[-1])
        elif equal_width:
            low, high = sample.quantile([_TAIL, 1 - _TAIL])
            edges = np.linspace(low, high, int(bins) + 1)
        else:
            edges = sample.quantile(np.arange(int(bins) + 1) / int(bins))
        return np.append(np.unique(edges[:-1]), edges[-1])
    edges = np.asarray(bins, np.float64)
    if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError(f"bins must be a number up to {_MAX_BINS} or rising edges; got {bins!r}.")
    return edges


def bin_index(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges[1:-1], values, side="right")


def grid_index(columns: Sequence[np.ndarray], edges: Sequence[np.ndarray]) -> np.ndarray:
    """Each jet's cell in the flattened grid."""
    if np.prod(shape := grid_shape(edges), dtype=float) > _MAX_BINS:
        raise ValueError(f"A grid of {shape} bins exceeds the limit of {_MAX_BINS}. Use fewer.")
    return np.ravel_multi_index(list(map(bin_index, columns, edges)), shape)


def grid_shape(edges: Sequence[np.ndarray]) -> tuple[int, ...]:
    return tuple(len(along) - 1 for along in edges)


def per_variable(variables: Any, bins: Any) -> tuple[list, list]:
    """The variables, and the bins of each."""
    variables = list(variables) if isinstance(variables, list | tuple) else [variables]
    if isinstance(bins, Integral) or (len(variables) == 1 and len(bins) > 1):
        return variables, [bins] * len(variables)
    if len(bins) != len(variables):
        raise ValueError(
            f"bins needs one number, or an entry for each of {variables}; got {bins!r}."
        )
    return variables, list(bins)
