"""L-GATr-slim's norms, heads and gate, each in one pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.cpu import launch
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.ops.reference import lorentz
from skjet.nn.ops.registry import implements


def _suits(v: Tensor, s: Tensor, v_parts: int, s_parts: int) -> bool:
    if not (routes_apply(v) and s.dtype == v.dtype and v.ndim == 3 and s.ndim == 2):
        return False
    divides = v.shape[2] % v_parts == 0 and s.shape[1] % s_parts == 0
    return divides and v.shape[:2] == (len(s), 4) and v.numel() > 0 and s.numel() > 0


@implements(lorentz.lorentz_norm, "cpu")
def lorentz_norm(
    v: Tensor, s: Tensor, v_weight: Tensor, s_weight: Tensor
) -> tuple[Tensor, Tensor] | None:
    if not _suits(v, s, 1, 1) or (v_weight.shape, s_weight.shape) != (v.shape[2:], s.shape[1:]):
        return None
    return _Norm.apply(v, s, v_weight, s_weight, 0)


@implements(lorentz.lorentz_heads, "cpu")
def lorentz_heads(v: Tensor, s: Tensor, heads: int) -> Tensor | None:
    return _Norm.apply(v, s, None, None, int(heads))[0] if _suits(v, s, *[3 * heads] * 2) else None


@implements(lorentz.lorentz_join_heads, "cpu")
def lorentz_join_heads(x: Tensor, n_vectors: int) -> tuple[Tensor, Tensor] | None:
    if not (routes_apply(x) and x.ndim == 3 and x.numel() and 0 < 4 * n_vectors < x.shape[2]):
        return None
    return _JoinHeads.apply(x, int(n_vectors))


@implements(lorentz.lorentz_gate, "cpu")
def lorentz_gate(v: Tensor, s: Tensor) -> tuple[Tensor, Tensor] | None:
    return _Gate.apply(v, s) if _suits(v, s, 3, 2) else None


def _call(name: str, first: Tensor, *arguments: Any) -> None:
    threads = launch.threads_for(first.numel())
    launch.call(f"lorentz_kernels.{name}", first, *arguments, threads=threads)


class _Norm(torch.autograd.Function):
    """Of whole tokens with weights, or else of each head's queries, keys and values."""

    @staticmethod
    def forward(ctx: Any, v: Tensor, s: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
        *weights, heads = arguments
        groups = 3 * heads or 1
        n_v, n_s = v.shape[2] // groups, s.shape[1] // groups
        ctx.layout = len(s), groups, n_v, n_s, heads
        if heads:
            results: Any = v.new_empty(len(s), 3, heads, 4 * n_v + n_s), None
        else:
            results = v.new_empty(v.shape), s.new_empty(s.shape)
        _call("norm", v, s, *ctx.layout, *weights, *results)
        ctx.save_for_backward(v, s, *weights)
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        (v, s, *weights), (*_, n_v, n_s, heads) = ctx.saved_tensors, ctx.layout
        grads = v.new_empty(v.shape), s.new_empty(s.shape)
        sums = v.new_zeros(launch.thread_count(), n_v + n_s)
        _call("norm_backward", v, s, *ctx.layout, *weights, *incoming, *grads, sums)
        return *grads, *((None, None) if heads else sums.sum(0).split([n_v, n_s])), None


class _JoinHeads(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, n_v: int) -> tuple[Tensor, Tensor]:
        (tokens, heads, channels), ctx.shape = x.shape, x.shape
        ctx.layout = tokens, heads, n_v, channels - 4 * n_v
        v, s = x.new_empty(tokens, 4, heads * n_v), x.new_empty(tokens, heads * ctx.layout[3])
        _call("regroup", x, v, s, *ctx.layout, False)
        return v, s

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor, None]:
        grad = incoming[0].new_empty(ctx.shape)
        _call("regroup", grad, *incoming, *ctx.layout, True)
        return grad, None


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, v: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        ctx.layout = tokens, n_v, n_s = len(s), v.shape[2] // 3, s.shape[1] // 2
        results = v.new_empty(tokens, 4, n_v), s.new_empty(tokens, n_s)
        _call("gate", v, s, *ctx.layout, *results, None, None)
        ctx.save_for_backward(v, s)
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor, Tensor]:
        v, s = ctx.saved_tensors
        grads = v.new_empty(v.shape), s.new_empty(s.shape)
        _call("gate", v, s, *ctx.layout, *incoming, *grads)
        return grads
