"""Attention without padding, and transformers on a few jets at a time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from skjet.nn.ops.cpu import launch
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.ops.reference import attention, segments
from skjet.nn.ops.reference.dense import linear
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing
from skjet.nn.padded import PaddedPacking

_MAX_WIDTH = 512  # beyond it a row no longer fits the registers, and compiling takes long
_PARTICLES_PER_PIECE = 2500


@implements(attention.self_attention, "cpu")
def self_attention(
    x: Tensor,
    packing: Packing,
    qkv: nn.Linear,
    output: nn.Linear,
    heads: int,
    bias: attention.PairBias | None = None,
    p: float = 0.0,
    maps: list[Tensor] | None = None,
) -> Tensor | None:
    if not routes_apply(x) or isinstance(packing, PaddedPacking) or maps is not None:
        return None
    width, values = qkv.out_features // 3, None if bias is None else bias.values
    if not (0 < len(x) == packing.n_particles and width <= _MAX_WIDTH and 0 <= p < 1):
        return None
    if values is not None and values.shape != (packing.n_pairs, heads):
        return None
    # The kernel wants scaled queries and the heads innermost; the weights can see to both.
    scale = x.new_tensor([(width // heads) ** -0.5, 1, 1])[:, None, None]
    weight = qkv.weight.unflatten(0, (3, heads, -1)).transpose(1, 2) * scale[..., None]
    shift = None
    if qkv.bias is not None:
        shift = (qkv.bias.unflatten(0, (3, heads, -1)).transpose(1, 2) * scale).flatten()
    projected = linear(x, weight.flatten(0, 2), shift)
    mixed = Attention.apply(
        projected, values if values is None else values.float(), packing, heads, p
    )
    weight = output.weight.unflatten(1, (heads, -1)).transpose(1, 2).flatten(1)
    return linear(mixed, weight, output.bias)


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


class Attention(torch.autograd.Function):
    """Softmax attention on packed jets with no padding, and no weights kept for the gradient.

    ``qkv`` is ``(particles, 3 · head_dim · heads)`` with the queries scaled; ``bias`` is
    ``(pairs, heads)`` or None. The result is ``(particles, head_dim · heads)``.
    """

    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, bias: Tensor | None, packing: Packing, heads: int, p: float
    ) -> Tensor:
        counts, width = packing.host_counts, qkv.shape[1] // 3
        starts, pair_starts = (
            F.pad(sizes.cumsum(0), (1, 0)) for sizes in (counts, counts * (counts + 1) // 2)
        )
        inputs = qkv.contiguous(), launch.ABSENT if bias is None else bias.contiguous()
        vectors = launch.lanes(width), launch.lanes(heads)
        ctx.layout = starts, pair_starts, float(p), launch.dropout_seed(p), *vectors
        results = [qkv.new_empty(len(qkv), size) for size in (width, heads, heads)]
        launch.run("attend", *inputs, *ctx.layout, *results)
        ctx.save_for_backward(*inputs, *results)
        return results[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        qkv, bias, *results = ctx.saved_tensors
        grad_qkv, grad_bias = torch.zeros_like(qkv), torch.zeros_like(bias)
        gradients = grad.contiguous(), grad_qkv, grad_bias
        launch.run("attend_backward", qkv, bias, *ctx.layout, *results, *gradients)
        return grad_qkv, grad_bias if len(bias) else None, None, None, None
