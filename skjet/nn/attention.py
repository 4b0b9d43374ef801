"""Attention within each jet."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn.cpu import fused, matmul
from skjet.nn.layers import Linear, linear
from skjet.nn.packing import Packing, once

MASKED = -1e9  # finite, so that a jet without particles gives no NaN


class _Projections(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.qkv, self.output = Linear(width, 3 * width), Linear(width, width)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.output.bias)


@dataclass
class PairBias:
    """What is added to the logits: ``(pairs, heads)``, or nothing."""

    packing: Packing
    values: Tensor | None
    cache: dict = field(default_factory=dict)

    @once
    def matrices(self) -> list[Tensor]:
        """Per group, ``(jets, heads, slots, slots)`` or broadcastable, masking empty slots."""
        if self.values is None:
            return [torch.where(mask, 0.0, MASKED)[:, None, None] for mask in self.packing.masks]
        matrices = self.packing.pair_matrices(self.values, MASKED)
        return [matrix.permute(0, 3, 1, 2).contiguous() for matrix in matrices]


class SelfAttention(_Projections):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, bias: PairBias, maps: list[Tensor] | None = None) -> Tensor:
        """Each group's weights are appended to ``maps``."""
        p = self.dropout.p if self.training else 0.0
        if maps is None and matmul.is_fast(x) and fused.can_attend(x.shape[1], bias.packing):
            return self._fused(x, bias, p)
        outputs = []
        for qkv, matrix in zip(bias.packing.pad(self.qkv(x)), bias.matrices, strict=True):
            q, k, v = qkv.unflatten(-1, (3 * self.heads, -1)).transpose(1, 2).split(self.heads, 1)
            if maps is not None:
                maps.append((q @ k.transpose(-1, -2) * self.scale + matrix).softmax(-1))
            output = F.scaled_dot_product_attention(q, k, v, matrix.to(q.dtype), p)
            outputs.append(output.transpose(1, 2).flatten(2))
        return self.output(bias.packing.unpad(outputs))

    def _fused(self, x: Tensor, bias: PairBias, p: float) -> Tensor:
        # The kernel wants scaled queries and the heads innermost; the weights can see to both.
        scale = x.new_tensor([self.scale, 1, 1])[:, None, None]
        weight = (
            self.qkv.weight.unflatten(0, (3, self.heads, -1)).transpose(1, 2) * scale[..., None]
        )
        shift = self.qkv.bias.unflatten(0, (3, self.heads, -1)).transpose(1, 2) * scale
        qkv = linear(x, weight.flatten(0, 2), shift.flatten())
        mixed = fused.Attention.apply(qkv, bias.values, bias.packing, self.heads, p)
        weight = self.output.weight.unflatten(1, (self.heads, -1)).transpose(1, 2).flatten(1)
        return linear(mixed, weight, self.output.bias)


class ClassAttention(_Projections):
    """One query per jet, over the class token and the particles.

    With a single query, projecting it back through the keys' weights and pooling before the
    values' replaces both per-particle projections. The keys' bias cancels in the softmax.
    """

    def forward(
        self,
        query: Tensor,
        token: Tensor,
        x: Tensor,
        packing: Packing,
        maps: list[Tensor] | None = None,
    ) -> Tensor:
        w_q, w_k, w_v = self.qkv.weight.unflatten(0, (3, self.heads, -1))
        b_q, _, b_v = self.qkv.bias.unflatten(0, (3, self.heads, -1))
        q = F.linear(query, w_q.flatten(0, 1), b_q.flatten()).unflatten(1, b_q.shape)
        probes = _by_head(q * self.scale, w_k)
        sizes = [jets for jets, _ in packing.shapes]
        groups = probes.split(sizes), token.split(sizes), packing.pad(x), packing.masks
        pooled = []
        for probe, own, particles, mask in zip(*groups, strict=True):
            keys = torch.cat([own[:, None], particles], dim=1)
            present = F.pad(mask, (1, 0), value=True)[:, None]
            weights = (probe @ keys.transpose(1, 2)).where(present, MASKED).softmax(-1)
            if maps is not None:
                maps.append(weights)
            pooled.append(weights @ keys)
        return self.output((_by_head(torch.cat(pooled), w_v.mT) + b_v).flatten(1))


def _by_head(x: Tensor, weight: Tensor) -> Tensor:
    """``(jets, heads, a)`` times ``(heads, a, b)``. ONNX Runtime is slow at an einsum."""
    return (x.transpose(0, 1) @ weight).transpose(0, 1)
