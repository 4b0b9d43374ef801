"""PELICAN's work on each edge of a jet."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from skjet.nn.ops.reference.dense import linear
from skjet.nn.ops.reference.graphs import edge_ends, sum_edges
from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing, full_precision

#: Of the leaky ReLU below zero.
SLOPE = 0.01
#: Added to the mean square in :func:`normed_layer`.
EPS = torch.finfo(torch.float32).eps


class SummedEdges(NamedTuple):
    """Values xᵢⱼ of ``packing.edges``, with their sums over either end."""

    #: ``(edges, channels)``, or None where only the sums are wanted.
    values: Tensor | None
    #: Σⱼ xᵢⱼ, ``(particles, channels)``.
    rows: Tensor
    #: Σⱼ xⱼᵢ, ``(particles, channels)``.
    columns: Tensor


def summed(x: Tensor, packing: Packing) -> SummedEdges:
    x = full_precision(x)
    mirrored = x.index_select(0, packing.mirrored_edges)
    return SummedEdges(x, sum_edges(x, packing), sum_edges(mirrored, packing))


def normed_layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A linear layer and a leaky ReLU, with each row then divided by its root mean square."""
    x = full_precision(F.leaky_relu(linear(x, weight, bias), SLOPE))
    return x * (x.square().mean(-1, keepdim=True) + EPS).rsqrt()


@operation
def mix_edges(
    x: Tensor,
    weights: Tensor,
    own: Tensor,
    other: Tensor,
    packing: Packing,
    slope: float,
    layer: tuple[Tensor, Tensor] | None = None,
) -> SummedEdges:
    """yᵢⱼ = leaky_relu(W₀ xᵢⱼ + W₁ xⱼᵢ + ownᵢ + otherⱼ, slope), and then one more layer.

    ``x`` is ``(edges, before)``, ``weights`` is ``(2, after, before)``, and ``own`` and ``other``
    are ``(particles, after)``. ``layer`` is the weight and bias of a linear layer, which a leaky
    ReLU and a division by each edge's root mean square follow. Without one, the result holds
    just the sums of y.
    """
    both = torch.cat([x, x.index_select(0, packing.mirrored_edges)], dim=1)
    y = linear(both, torch.cat(weights.unbind(), dim=1))
    from_own, from_other = edge_ends(own, other, packing)
    y = F.leaky_relu((y + from_own).add_(from_other), slope)
    if layer is None:
        return SummedEdges(None, *summed(y, packing)[1:])
    return summed(normed_layer(y, *layer), packing)
