"""Four-vectors on all edges, in float64 and without a copy for each edge."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.cpu import edge_tiles, launch
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.ops.reference import all_pairs
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing, is_traced
from skjet.nn.padded import PaddedPacking


def _are_four_vectors(x: Tensor, packing: Packing) -> bool:
    if is_traced(x) or isinstance(packing, PaddedPacking):
        return False
    return x.is_cpu and x.dtype == torch.float64 and x.shape == (packing.n_particles, 4)


def _run(name: str, packing: Packing, *arguments: Any) -> None:
    jets, threads = edge_tiles.shares(packing)
    launch.run(f"geometry_kernels.{name}", jets, *arguments, threads=threads)


@implements(all_pairs.edge_invariants, "cpu")
def edge_invariants(
    x: Tensor, packing: Packing, dtype: torch.dtype, euclidean: bool = False
) -> Tensor | None:
    if not (_are_four_vectors(x, packing) and routes_apply(x.new_empty(0, dtype=dtype))):
        return None
    return _Invariants.apply(x.contiguous(), packing, 1.0 if euclidean else -1.0)


@implements(all_pairs.sum_differences, "cpu")
def sum_differences(x: Tensor, weights: Tensor, packing: Packing) -> Tensor | None:
    if not (_are_four_vectors(x, packing) and routes_apply(weights)):
        return None
    if weights.shape != (edge_tiles.count_edges(packing), 1):
        return None
    return _Differences.apply(x.contiguous(), weights.contiguous(), packing)


class _Invariants(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, packing: Packing, sign: float) -> Tensor:
        result = x.new_empty(edge_tiles.count_edges(packing), 2, dtype=torch.float32)
        _run("invariants", packing, x, sign, result)
        ctx.packing, ctx.sign = packing, sign
        ctx.save_for_backward(x)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (x,) = ctx.saved_tensors
        result = torch.zeros_like(x)
        _run("invariants_backward", ctx.packing, x, ctx.sign, grad.contiguous(), result)
        return result, None, None


class _Differences(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, packing: Packing) -> Tensor:
        result = torch.zeros_like(x)
        _run("differences", packing, x, weights, result)
        ctx.packing = packing
        ctx.save_for_backward(x, weights)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weights = ctx.saved_tensors
        results = torch.zeros_like(x), torch.empty_like(weights)
        _run("differences_backward", ctx.packing, x, weights, grad.contiguous(), *results)
        return *results, None
