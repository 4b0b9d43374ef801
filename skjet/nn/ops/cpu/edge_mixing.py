"""PELICAN's work on edges, which keeps just its input and its output for the gradient."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.cpu import edge_tiles, launch
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.ops.reference import edge_mixing
from skjet.nn.ops.reference.edge_mixing import EPS, SLOPE, SummedEdges
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing
from skjet.nn.padded import PaddedPacking


@implements(edge_mixing.mix_edges, "cpu")
def mix_edges(
    x: Tensor,
    weights: Tensor,
    own: Tensor,
    other: Tensor,
    packing: Packing,
    slope: float,
    layer: tuple[Tensor, Tensor] | None = None,
) -> SummedEdges | None:
    if not (routes_apply(x) and 0 <= slope <= 1) or isinstance(packing, PaddedPacking):
        return None
    before, after = x.shape[-1], own.shape[-1]
    weight, bias = layer or (x.new_zeros(0, after), x.new_zeros(0))
    last = len(weight)
    shapes = [
        (x, (edge_tiles.count_edges(packing), before)),
        (weights, (2, after, before)),
        *((end, (packing.n_particles, after)) for end in (own, other)),
        (weight, (last, after)),
        (bias, (last,)),
    ]
    if any(t.shape != shape or t.dtype != x.dtype for t, shape in shapes):
        return None
    step, (direct, mirrored) = edge_tiles.step_for(before, after, last), weights.mT / 2
    blocks = [(direct + mirrored, None), (direct - mirrored, None), (weight.T, bias)]
    ends = (edge_tiles.widened(end, step) for end in (own, other))
    plan = _Plan(packing, (step, before, after, last), float(slope))
    values, *sums = _Mixing.apply(plan, x, *ends, edge_tiles.table(blocks, step))
    return SummedEdges(values if layer else None, *(s[:, : last or after] for s in sums))


@dataclass
class _Plan:
    packing: Packing
    sizes: tuple[int, int, int, int]  # the step; the widths of x, of y and of the last layer
    slope: float

    def run(self, name: str, inputs: tuple[Tensor, ...], *rest: Any) -> None:
        jets, threads = edge_tiles.shares(self.packing)
        work = inputs[0].new_empty(threads, 4, edge_tiles.MIXING_ROWS, self.sizes[0])
        arguments = *inputs, *self.sizes, self.slope, SLOPE, jets, work, *rest
        launch.call(f"mixing_kernels.{name}", *arguments, threads=threads)


class _Mixing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, *inputs: Tensor) -> tuple[Tensor, ...]:
        x, own, *_ = inputs
        values, scales = x.new_empty(len(x), plan.sizes[3]), x.new_empty(len(x))
        sums = torch.zeros_like(own), torch.zeros_like(own)
        plan.run("forward", inputs, EPS, values, scales, *sums)
        ctx.plan = plan
        ctx.save_for_backward(*inputs, values, scales)
        return values, *sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, own, other, weights, *kept = ctx.saved_tensors
        results = x.new_empty(x.shape), torch.zeros_like(own), torch.zeros_like(other)
        of_weights = x.new_zeros(edge_tiles.shares(ctx.plan.packing)[1], *weights.shape)
        rest = edge_tiles.transposed(weights), *kept, *grads, *results, of_weights
        ctx.plan.run("backward", (x, own, other, weights), *rest)
        return None, *results, of_weights.sum(0)
