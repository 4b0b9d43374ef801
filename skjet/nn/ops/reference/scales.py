"""ParticleNeXt's steps on the edges from each particle to its ``k`` neighbours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from skjet.nn.ops.reference.attention import MASKED
from skjet.nn.ops.reference.dense import linear
from skjet.nn.ops.registry import operation
from skjet.nn.packing import full_precision


class Scale(NamedTuple):
    """Attention over the first ``size`` edges, with the logits ``weight @ relu(norm(edge))``."""

    size: int
    #: A :class:`skjet.nn.BatchNorm`.
    norm: Any
    #: ``(heads, channels)``. Channel c is pooled by head c mod heads.
    weight: Tensor


@operation
def edge_layer(
    own: Tensor,
    other: Tensor,
    rows: Tensor,
    norm: Any,
    features: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """``relu(norm(own[i] + other[j] + weight @ edges[i, j]))`` for each j of ``rows[i]``.

    ``own`` and ``other`` are ``(particles, channels)``, ``rows`` is ``(particles, k)``, and the
    result is ``(particles · k, channels)``. ``features`` is ``edges``, with those rows too, and
    ``weight``.
    """
    z = other.index_select(0, rows.flatten()).unflatten(0, rows.shape) + own[:, None]
    z = z.flatten(0, 1)
    return norm(z if features is None else z + linear(*features)).relu_()


@operation
def pool_scales(
    messages: Tensor, present: Tensor, gate_of: Callable[[Tensor], Tensor], scales: Sequence[Scale]
) -> Tensor:
    """Gate the messages, and take their attention's mean at each scale.

    From ``(particles, k, channels)`` to ``(particles, scales · channels)``. ``gate_of`` takes the
    sum of each particle's messages, and gives the factors on them, both ``(particles, channels)``.
    Sums and attention pass over edges that are not ``present``, but the norms count them. A
    particle's first edge must be present, and all scales have equally many heads.
    """
    weights = present.to(messages.dtype)[:, None]
    gated = messages * gate_of((weights @ messages)[:, 0])[:, None]
    pooled = []
    for size, norm, weight in scales:
        near, heads = gated[:, :size].contiguous(), weight.shape[0]
        logits = linear(norm(near.flatten(0, 1)).relu_(), weight).unflatten(0, near.shape[:2])
        attention = full_precision(logits).where(present[:, :size, None], MASKED).softmax(1)
        pooled.append((near.unflatten(2, (-1, heads)) * attention[:, :, None]).sum(1).flatten(1))
    return torch.cat(pooled, dim=1)


def fit_norm(norm: Any, mean: Tensor, variance: Tensor, n_rows: int) -> tuple[Tensor, Tensor]:
    """The scale and shift of a batch norm that trains on rows with these moments."""
    norm.track(mean, variance * n_rows / (n_rows - 1))
    scale = norm.weight * torch.rsqrt(variance + norm.eps)
    return scale, norm.bias - mean * scale
