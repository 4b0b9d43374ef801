"""Attention within each jet."""

import torch
from torch import Tensor, nn

from skjet.nn.layers import Dropout, Linear
from skjet.nn.packing import Packing

MASKED = -1e9  # finite, so that a jet without particles gives no NaN


class _Projections(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.qkv, self.output = Linear(width, 3 * width), Linear(width, width)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.output.bias)


class SelfAttention(_Projections):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads)
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, packing: Packing, biases: list[Tensor], maps: list[Tensor] | None = None
    ) -> Tensor:
        """``biases`` is added to each group's logits, ``(jets, heads, slots, slots)``.

        It also masks the empty slots. Each group's weights are appended to ``maps``.
        """
        outputs = []
        for qkv, bias in zip(packing.pad(self.qkv(x)), biases, strict=True):
            q, k, v = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            weights = ((q * self.scale) @ k.transpose(-1, -2) + bias).softmax(-1)
            if maps is not None:
                maps.append(weights)
            outputs.append((self.dropout(weights) @ v).transpose(1, 2).flatten(2))
        return self.output(packing.unpad(outputs))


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
        q = (torch.einsum("jc,hdc->jhd", query, w_q) + b_q) * self.scale
        probes = torch.einsum("jhd,hdc->jhc", q, w_k)
        sizes = [jets for jets, _ in packing.shapes]
        groups = probes.split(sizes), token.split(sizes), packing.pad(x), packing.masks
        pooled = []
        for probe, own, particles, mask in zip(*groups, strict=True):
            keys = torch.cat([own[:, None], particles], dim=1)
            present = nn.functional.pad(mask, (1, 0), value=True)[:, None]
            weights = (probe @ keys.transpose(1, 2)).where(present, MASKED).softmax(-1)
            if maps is not None:
                maps.append(weights)
            pooled.append(weights @ keys)
        return self.output((torch.einsum("jhc,hdc->jhd", torch.cat(pooled), w_v) + b_v).flatten(1))
