"""Attention without padding, and transformers on a few jets at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.cpu import launch
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.ops.reference import attention as reference
from skjet.nn.ops.reference import segments
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing, full_precision
from skjet.nn.padded import PaddedPacking

_PARTICLES_PER_PIECE = 2500
_MAX_SPREAD_VALUES = 1 << 22  # a larger bias is read as it is, unless there is a gradient


def _suits(x: Tensor, packing: Packing, maps: list[Tensor] | None) -> bool:
    if not routes_apply(x) or isinstance(packing, PaddedPacking) or maps is not None:
        return False
    return x.numel() > 0 and len(x) == packing.n_particles


@implements(reference.attention, "cpu")
def attention(
    qkv: Tensor,
    packing: Packing,
    bias: reference.PairBias | None = None,
    p: float = 0.0,
    *,
    first_only: bool = False,
    maps: list[Tensor] | None = None,
) -> Tensor | None:
    if not (_suits(qkv, packing, maps) and qkv.ndim == 4 and qkv.shape[1] == 3 and 0 <= p < 1):
        return None
    if bias is not None and bias.values.shape != (packing.n_pairs, qkv.shape[2]):
        return None
    squares = values = None
    if bias is not None:
        values = bias.values.float()
        if torch.is_grad_enabled() or values.numel() <= _MAX_SPREAD_VALUES:
            if (key := f"squares {torch.is_grad_enabled()}") not in bias.cache:
                bias.cache[key] = _Squares.apply(values, packing)
            squares, values = bias.cache[key], None
    mixed, passed_on = _Attention.apply(qkv, squares, values, packing, float(p), bool(first_only))
    if bias is not None and squares is not None:
        bias.cache[key] = passed_on
    return mixed


@implements(reference.class_attention, "cpu")
def class_attention(
    queries: Tensor, token: Tensor, x: Tensor, packing: Packing, maps: list[Tensor] | None = None
) -> Tensor | None:
    if not (_suits(x, packing, maps) and x.ndim == 2 and queries.ndim == 3 and queries.numel()):
        return None
    queries, token = full_precision(queries), full_precision(token)
    fits = queries.shape[::2] == token.shape == (packing.n_jets, x.shape[1])
    return _Pooling.apply(queries, token, x, packing) if fits else None


@implements(segments.map_jets, "cpu")
def map_jets(
    function: segments.JetFunction, x: Tensor, packing: Packing, pairs: Tensor | None = None
) -> tuple[Tensor, ...] | None:
    # Batches for prediction are small already.
    if not (routes_apply(x) and torch.is_grad_enabled()) or isinstance(packing, PaddedPacking):
        return None
    if len(pieces := packing.pieces(_PARTICLES_PER_PIECE)) == 1:
        return None
    rows = x.split([piece.n_particles for piece in pieces])
    values = [None] * len(pieces) if pairs is None else pairs.split([p.n_pairs for p in pieces])
    results = map(function, rows, pieces, values)
    return tuple(torch.cat(parts) for parts in zip(*results, strict=True))


def _offsets(packing: Packing) -> tuple[Any, ...]:
    """The bounds of the jets' rows, pairs and squares of slots; and the size of the largest."""
    if "offsets" not in packing.cache:
        counts = np.append(0, packing.host_counts.numpy())
        sizes = counts, counts * (counts + 1) // 2, (counts + -counts % 16) ** 2
        packing.cache["offsets"] = *map(np.cumsum, sizes), int(counts.max())
    return packing.cache["offsets"]


def _work(like: Tensor, threads: int, keys: int, channels: int) -> tuple[Tensor, int]:
    """For each thread, two blocks of logits, a copy of the keys and two of some queries."""
    keys, channels = keys + -keys % 16, channels + -channels % 16
    size = 2 * (keys + channels) * launch.QUERIES + keys * channels
    return like.new_empty(threads, size), size


class _Squares(torch.autograd.Function):
    """The bias as a square for each jet and head, which every layer can add as it is."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, packing: Packing) -> Tensor:
        ctx.shape, ctx.bounds = values.shape, _offsets(packing)[:3]
        squares = values.new_empty(ctx.bounds[2][-1] * values.shape[1])
        _spread(values, ctx.bounds, squares, False)
        return squares

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        _spread(result := grad.new_empty(ctx.shape), ctx.bounds, grad, True)
        return result, None


def _spread(values: Tensor, bounds: Any, squares: Tensor, back: bool) -> None:
    arguments = values, *bounds, values.shape[1], squares, back
    threads = launch.threads_for(values.numel())
    launch.call("attention_kernels.spread_bias", *arguments, threads=threads)


class _Attention(torch.autograd.Function):
    """No weights are kept for the gradient.

    The squares are passed on to the next layer, so that all add to one gradient in place.
    """

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        qkv, squares, values, packing, p, first_only = arguments
        (*bounds, largest), head = _offsets(packing), qkv.shape[2:]
        ctx.layout = *bounds, *head, first_only, p, launch.dropout_seed(p)
        ctx.sizes = min(launch.threads_for(qkv.numel()), packing.n_jets), largest, head[1]
        new, rows = (qkv.new_zeros, packing.n_jets) if first_only else (qkv.new_empty, len(qkv))
        output = new(rows, *head)
        results = output, qkv.new_empty(len(qkv), head[0], 2)
        arguments = qkv, squares, values, *ctx.layout, *results, *_work(qkv, *ctx.sizes)
        launch.call("attention_kernels.attend", *arguments, threads=ctx.sizes[0])
        ctx.save_for_backward(qkv, squares, *results)
        ctx.set_materialize_grads(False)
        if squares is not None and not ctx.needs_input_grad[1]:
            ctx.mark_non_differentiable(squares := squares.detach())
        return output, squares

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor | None, grad_squares: Tensor | None) -> tuple[Any, ...]:
        if grad is None:
            return None, grad_squares, None, None, None, None
        qkv, squares, *results = ctx.saved_tensors
        if grad_squares is None and ctx.needs_input_grad[1]:
            grad_squares = torch.zeros_like(squares)
        grads = qkv.new_empty(qkv.shape), grad_squares
        arguments = qkv, squares, None, *ctx.layout, *results, *_work(qkv, *ctx.sizes), grad, *grads
        launch.call("attention_kernels.attend_backward", *arguments, threads=ctx.sizes[0])
        return *grads, None, None, None, None


class _Pooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, token: Tensor, x: Tensor, packing: Packing) -> Tensor:
        ctx.offsets = _offsets(packing)
        results = x.new_empty(queries.shape), x.new_empty(*queries.shape[:2], 2)
        ctx.save_for_backward(queries, token, x, *results)
        _pool("pool", ctx.offsets, queries, token, x, *results)
        return results[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        grads = [x.new_empty(x.shape) for x in saved[:3]]
        _pool("pool_backward", ctx.offsets, *saved, grad, *grads)
        return *grads, None


def _pool(
    name: str, offsets: Any, queries: Tensor, token: Tensor, x: Tensor, *more: Tensor
) -> None:
    (starts, *_, largest), (jets, heads, width) = offsets, queries.shape
    threads = min(launch.threads_for(x.numel()), jets)
    rows = x.new_empty(threads, 2 * (largest + 1) * width)  # a jet's, and their gradients
    work = *_work(x, threads, largest + 1, width), rows, rows.shape[1]
    arguments = queries, token, x, starts, heads, width, *more[:2], *work, *more[2:]
    launch.call(f"attention_kernels.{name}", *arguments, threads=threads)
