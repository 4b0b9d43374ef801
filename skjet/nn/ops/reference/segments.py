"""Operations on all the particles of each jet. Segments are reduced in at least float32."""

from collections.abc import Callable

import torch
from torch import Tensor

from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing, full_precision

JetFunction = Callable[[Tensor, Packing, Tensor | None], tuple[Tensor, ...]]


def along(values: Tensor, like: Tensor) -> Tensor:
    """``values`` with axes appended, so that it broadcasts along the leading axes of ``like``."""
    return values[(..., *[None] * (like.ndim - values.ndim))]


@operation
def segment_sum(x: Tensor, packing: Packing) -> Tensor:
    """The sum over each jet, from ``(particles, ...)`` to ``(jets, ...)``."""
    x = full_precision(x)
    return x.new_zeros(packing.n_jets, *x.shape[1:]).index_add(0, packing.jet_index, x)


@operation
def segment_mean(x: Tensor, packing: Packing) -> Tensor:
    """The mean over each jet, from ``(particles, ...)`` to ``(jets, ...)``; 0 if it is empty."""
    return segment_sum(x, packing) / along(packing.counts.clamp(min=1), x)


@operation
def segment_max(x: Tensor, packing: Packing) -> Tensor:
    """The maximum over each jet, from ``(particles, ...)`` to ``(jets, ...)``; 0 if it is empty."""
    x = full_precision(x)
    lowest = x.new_full((packing.n_jets, *x.shape[1:]), -torch.inf)
    largest = lowest.scatter_reduce(0, along(packing.jet_index, x).expand_as(x), x, "amax")
    return largest.where(along(packing.counts > 0, x), 0)


@operation
def segment_spread(x: Tensor, packing: Packing) -> Tensor:
    """Each jet's row for each of its particles, from ``(jets, ...)`` to ``(particles, ...)``."""
    return x.index_select(0, packing.jet_index)


@operation
def segment_softmax(x: Tensor, packing: Packing) -> Tensor:
    """The softmax over each jet's particles, for each channel of ``(particles, ...)``."""
    weights = (x - segment_spread(segment_max(x.detach(), packing), packing)).exp()
    return weights / segment_spread(segment_sum(weights, packing), packing)


@operation
def sum_into_cells(x: Tensor, cells: Tensor, packing: Packing, n_cells: int) -> Tensor:
    """Add each particle to a cell of its jet, such as a pixel, or to none if that is out of range.

    From ``(particles, channels)`` and ``(particles,)`` to ``(jets, n_cells, channels)``.
    """
    return sum_where(x, cells, cells >= 0, packing, n_cells)


def sum_where(x: Tensor, cells: Tensor, wanted: Tensor, packing: Packing, n_cells: int) -> Tensor:
    rows = cell_rows(cells, wanted, packing, n_cells)
    grid = x.new_zeros(packing.n_jets * n_cells + 1, x.shape[1]).index_add(0, rows, x)
    return grid[:-1].unflatten(0, (packing.n_jets, n_cells))


def cell_rows(cells: Tensor, wanted: Tensor, packing: Packing, n_cells: int) -> Tensor:
    """Each particle's row among the cells of all jets, or the one past them."""
    spare = packing.n_jets * n_cells
    return torch.where(wanted & (cells < n_cells), packing.jet_index * n_cells + cells, spare)


@operation
def map_jets(
    function: JetFunction, x: Tensor, packing: Packing, pairs: Tensor | None = None
) -> tuple[Tensor, ...]:
    """``function(x, packing, pairs)``, which may be run on a few jets at a time to stay in cache.

    ``x`` is ``(particles, channels)`` and ``pairs`` is ``(pairs, channels)``. The function returns
    a tuple of tensors with a row for each jet, particle or pair. It must treat each jet by itself,
    so it may hold no batch norm.
    """
    return function(x, packing, pairs)
