"""Reductions over runs of rows, and the gathers whose gradients they are.

Means and softmaxes are written in these operations, and so need no kernel of their own.
"""

from operator import index
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.gpu.trial import Trial, passes
from skjet.nn.ops.reference import graphs, segments
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing, with_zero_row

TILE_VALUES = 2048
_DTYPES = (*launch.DTYPES, torch.float64)


class Runs(NamedTuple):
    """Rows in groups, such as the particles of each jet."""

    group: Tensor  # (rows,)
    starts: Tensor  # (groups,) in the order below
    counts: Tensor
    order: Tensor | None  # the rows, group by group; None if they lie so already
    length: int  # a power of two near the usual count


def _jets(packing: Packing) -> Runs:
    return Runs(packing.jet_index, packing.starts, packing.counts, None, 32)


def _edges(packing: Packing, end: int) -> Runs:
    order = packing.mirrored_edges if end else None
    return Runs(packing.edges[end], packing.first_edges, packing.degrees, order, 16)


def sort_into_groups(group: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """The rows group by group, and ``n_groups + 1`` bounds among them."""
    ascending, order = group.sort(stable=True)
    firsts = torch.arange(n_groups + 1, dtype=group.dtype, device=group.device)
    return order, torch.searchsorted(ascending, firsts)


def _sorted(group: Tensor, n_groups: int, length: int) -> Runs:
    order, bounds = sort_into_groups(group, n_groups)
    return Runs(group, bounds[:-1].clone(), bounds.diff(), order, length)


def _suits(x: Tensor, n_rows: int, runs: Runs, maximum: bool = False) -> bool:
    if x.shape[0] != n_rows:
        return False
    options = index(x[0].numel()), runs.order is not None, index(runs.length), maximum
    return passes(_check_segments, x.device, x.dtype, *options)


def _reduced(x: Tensor, runs: Runs, maximum: bool = False) -> Tensor | None:
    if not _suits(x, runs.group.shape[0], runs, maximum):
        return None
    return (_Max if maximum else _Sum).apply(x, *runs)


@implements(segments.segment_sum, "triton")
def segment_sum(x: Tensor, packing: Packing) -> Tensor | None:
    return _reduced(x, _jets(packing)) if launch.applies(x, packing, _DTYPES) else None


@implements(segments.segment_max, "triton")
def segment_max(x: Tensor, packing: Packing) -> Tensor | None:
    return _reduced(x, _jets(packing), True) if launch.applies(x, packing, _DTYPES) else None


@implements(segments.segment_spread, "triton")
def segment_spread(x: Tensor, packing: Packing) -> Tensor | None:
    if not launch.applies(x, packing, _DTYPES) or not _suits(x, packing.n_jets, _jets(packing)):
        return None
    return _Spread.apply(x, *_jets(packing))


@implements(segments.sum_into_cells, "triton")
def sum_into_cells(x: Tensor, cells: Tensor, packing: Packing, n_cells: int) -> Tensor | None:
    if not launch.applies(x, packing, _DTYPES):
        return None
    rows = segments.cell_rows(cells, cells >= 0, packing, n_cells)
    grid = _reduced(x, _sorted(rows, packing.n_jets * n_cells, 1))
    return None if grid is None else grid.to(x.dtype).unflatten(0, (packing.n_jets, n_cells))


@implements(graphs.sum_edges, "triton")
def sum_edges(x: Tensor, packing: Packing) -> Tensor | None:
    total = _reduced(x, _edges(packing, 0)) if launch.applies(x, packing, _DTYPES) else None
    return None if total is None else total.to(x.dtype)


@implements(graphs.edge_ends, "triton")
def edge_ends(own: Tensor, other: Tensor, packing: Packing) -> tuple[Tensor, Tensor] | None:
    if not (launch.applies(own, packing, _DTYPES) and launch.applies(other, packing, _DTYPES)):
        return None
    i, j = _edges(packing, 0), _edges(packing, 1)
    if not (_suits(own, packing.n_particles, i) and _suits(other, packing.n_particles, j)):
        return None
    return _Spread.apply(own, *i), _Spread.apply(other, *j)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Tensor, *runs: Any) -> Tensor:
        ctx.save_for_backward(group)
        ctx.dtype = x.dtype
        return reduce_runs(x, *runs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return with_zero_row(grad.to(ctx.dtype)).index_select(0, *ctx.saved_tensors), *[None] * 5


class _Max(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *runs: Any) -> Tensor:
        group, starts, counts, order, ctx.length = runs
        largest = reduce_runs(x, starts, counts, order, ctx.length, True)
        ctx.save_for_backward(x, largest, group, starts, counts, order)
        return largest

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, largest, group, starts, counts, order = ctx.saved_tensors
        winners = (x == largest.index_select(0, group)).to(x.dtype)
        share = grad / reduce_runs(winners, starts, counts, order, ctx.length)
        return winners * share.to(x.dtype).index_select(0, group), *[None] * 5


class _Spread(torch.autograd.Function):
    """The gather is plain torch, which the compiler can fuse with what follows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *runs: Any) -> Tensor:
        group, starts, counts, order, ctx.length = runs
        ctx.save_for_backward(starts, counts, order)
        return x.index_select(0, group)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        starts, counts, order = ctx.saved_tensors
        return reduce_runs(grad, starts, counts, order, ctx.length).to(grad.dtype), *[None] * 5


@launch.operator
def reduce_runs(
    x: Tensor,
    starts: Tensor,
    counts: Tensor,
    order: Tensor | None,
    length: int,
    maximum: bool = False,
) -> Tensor:
    n, width = starts.shape[0], x.shape[1:].numel()
    result = x.new_empty(n, *x.shape[1:], dtype=torch.promote_types(x.dtype, torch.float32))
    tile_c = launch.tile_for(width, most=64)
    tile_segments = launch.tile_for(TILE_VALUES // (length * tile_c), most=256 // length)
    launch.run(
        "segments.reduce",
        (launch.tiles(n, tile_segments), launch.tiles(width, tile_c)),
        x,
        order,
        starts,
        counts,
        result,
        n,
        C=width,
        MAXIMUM=maximum,
        TILE_SEGMENTS=tile_segments,
        TILE=length,
        TILE_C=tile_c,
        num_warps=4,
    )
    return result


def _check_segments(trial: Trial, width: int, shuffled: bool, length: int, maximum: bool) -> None:
    group, runs = trial.host_packing.jet_index, _jets(trial.packing)._replace(length=length)
    n_groups = trial.packing.n_jets
    if shuffled:
        group = group[trial.random(len(group)).argsort()]
        runs = _sorted(group.to(trial.device), n_groups, length)

    def plain(x: Tensor) -> Tensor:
        parts = [x[group == i] if i in group else x.new_zeros(1, width) for i in range(n_groups)]
        return torch.stack([part.amax(0) if maximum else part.sum(0) for part in parts])

    trial.compare(
        lambda x: (_Max if maximum else _Sum).apply(x, *runs),
        plain,
        trial.random(len(group), width),
    )
