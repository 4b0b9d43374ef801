"""Attention within each jet."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn.memory import check_pairs_fit
from skjet.nn.ops.reference.dense import linear
from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing, cached, with_zero_row

MASKED = -1e9  # finite, so that a jet without particles gives no NaN


@operation
def pair_matrices(values: Tensor, packing: Packing, fill: float) -> list[Tensor]:
    """``(pairs, channels)`` to a symmetric ``(jets, slots, slots, channels)`` for each group.

    The columns of empty slots hold about ``fill``.
    """
    indices = []
    for first in packing.split(packing.first_pairs[packing.rows]):
        slot = torch.arange(first.shape[1], device=first.device)
        later = torch.maximum(first[:, :, None], first[:, None, :])
        indices.append((later + torch.minimum(slot[:, None], slot)).flatten())
    index = torch.cat(indices)
    real = index < packing.n_pairs
    # Empty slots take any rows: on a GPU, the gradients of a single one would queue to be added.
    anywhere = torch.arange(index.shape[0], device=index.device) % (packing.n_pairs + 1)
    gathered = with_zero_row(values).index_select(0, index.where(real, anywhere))
    gathered = gathered.where(real[:, None], fill)
    parts = zip(gathered.split([part.shape[0] for part in indices]), packing.shapes, strict=True)
    return [part.unflatten(0, (jets, slots, slots)) for part, (jets, slots) in parts]


@dataclass
class PairBias:
    """What is added to the logits of attention. Make it once, and give it to every layer."""

    #: ``(pairs, heads)``: a row for each of ``packing.pairs``, which serves in both directions.
    values: Tensor
    packing: Packing
    cache: dict[str, Any] = field(default_factory=dict, repr=False)

    @cached
    def matrices(self) -> list[Tensor]:
        """For each group, ``(jets, heads, slots, slots)``, masking the empty slots."""
        matrices = pair_matrices(self.values, self.packing, MASKED)
        return [matrix.permute(0, 3, 1, 2).contiguous() for matrix in matrices]

    @cached
    def by_head(self) -> Tensor:
        """``(heads, pairs)``."""
        return self.values.T.contiguous()


def offsets_of(packing: Packing, bias: PairBias | None) -> list[Tensor]:
    """For each group, what is added to its logits: any bias, and the mask of the empty slots."""
    if bias is not None:
        return bias.matrices
    return [torch.where(mask, 0.0, MASKED)[:, None, None] for mask in packing.masks]


@operation
def attention(
    qkv: Tensor,
    packing: Packing,
    bias: PairBias | None = None,
    p: float = 0.0,
    *,
    first_only: bool = False,
    maps: list[Tensor] | None = None,
) -> Tensor:
    """``softmax(q·k / √channels + bias) v`` within each jet, with dropout ``p`` on the weights.

    From ``(particles, 3, heads, channels)`` to ``(particles, heads, channels)``. With
    ``first_only``, just each jet's first row attends, such as a class token, and the result is
    ``(jets, heads, channels)``. Each group's weights are appended to ``maps``.
    """
    if p and qkv.is_cpu and qkv.requires_grad:  # there, torch keeps the weights and their masks
        check_pairs_fit(packing, 4 * qkv.shape[2], "attention with dropout")
    outputs, heads, offsets = [], qkv.shape[2], offsets_of(packing, bias)
    for group, offset in zip(packing.pad(qkv.flatten(1)), offsets, strict=True):
        q, k, v = group.unflatten(-1, (3 * heads, qkv.shape[3])).transpose(1, 2).split(heads, 1)
        if first_only:
            q, offset = q[:, :, :1], offset[:, :, :1]
        if maps is not None:
            maps.append((q @ k.mT * q.shape[-1] ** -0.5 + offset).softmax(-1))
        output = F.scaled_dot_product_attention(q, k, v, offset.to(q.dtype), p)
        outputs.append(output.transpose(1, 2))
    return torch.cat([output[:, 0] for output in outputs]) if first_only else packing.unpad(outputs)


class Affine(NamedTuple):
    """A linear layer whose parameters are worked out from others."""

    weight: Tensor
    bias: Tensor | None


@operation
def self_attention(
    x: Tensor,
    packing: Packing,
    qkv: nn.Linear,
    output: nn.Linear | Affine,
    heads: int,
    bias: PairBias | None = None,
    p: float = 0.0,
    maps: list[Tensor] | None = None,
) -> Tensor:
    """:func:`attention` between two projections, on ``(particles, width)``."""
    projected = linear(x, qkv.weight, qkv.bias).unflatten(1, (3, heads, -1))
    mixed = attention(projected, packing, bias, p, maps=maps)
    return linear(mixed.flatten(1), output.weight, output.bias)


@operation
def class_attention(
    queries: Tensor, token: Tensor, x: Tensor, packing: Packing, maps: list[Tensor] | None = None
) -> Tensor:
    """The mean of a jet's token and particles, weighted by the softmax of ``query·row``.

    ``queries`` and the result are ``(jets, heads, width)``, ``token`` is ``(jets, width)`` and
    ``x`` is ``(particles, width)``. Each group's weights are appended to ``maps``.
    """
    sizes = [jets for jets, _ in packing.shapes]
    groups = queries.split(sizes), token.split(sizes), packing.pad(x), packing.masks
    pooled = []
    for query, own, particles, mask in zip(*groups, strict=True):
        keys = torch.cat([own[:, None], particles], dim=1)
        present = F.pad(mask, (1, 0), value=True)[:, None]
        weights = (query @ keys.transpose(1, 2)).where(present, MASKED).softmax(-1)
        if maps is not None:
            maps.append(weights)
        pooled.append(weights @ keys)
    return torch.cat(pooled)
