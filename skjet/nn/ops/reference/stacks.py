"""Linear-norm-activation layers on rows, on the edges of a graph, and on pairs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from skjet.nn.ops.reference.dense import ACTIVATIONS, check_activation, linear
from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing, with_zero_row
from skjet.physics import pairs


@dataclass
class Stack:
    """A batch norm and an activation, then any number of (linear, batch norm, activation)."""

    #: Linear layers, one fewer than the norms. Only their weights and biases are used.
    linears: Sequence[Any]
    #: :class:`skjet.nn.BatchNorm` layers.
    norms: Sequence[Any]
    #: After each norm, ``"relu"``, ``"gelu"`` or ``"none"``.
    activations: Sequence[str]

    def __post_init__(self) -> None:
        if not len(self.linears) + 1 == len(self.norms) == len(self.activations):
            raise ValueError(
                "A stack needs an activation for each norm, and a linear layer between each two."
            )
        for name in self.activations:
            check_activation(name)


@operation
def apply_stack(x: Tensor, stack: Stack) -> Tensor:
    """The stack on ``(rows, channels)``."""
    return _after_first_norm(stack.norms[0](x), stack)


@operation
def edge_messages(
    x: Tensor, neighbors: Tensor, weight: Tensor, stack: Stack, edges: Tensor | None = None
) -> Tensor:
    """EdgeConv's mean over neighbours j of the stack on ``weight @ [xᵢ, xⱼ − xᵢ]``.

    ``x`` is ``(particles, before)``, ``neighbors`` is ``(particles, k)`` as from
    :func:`nearest_neighbors`, and the result is ``(particles, after)``. With ``edges``, of shape
    ``(particles, k, features)``, the stack is on ``weight @ [xᵢ, xⱼ − xᵢ, edgesᵢⱼ]``.
    """
    first, shift = stack.norms[0], None
    if not first.training:  # a fixed norm goes into the weights, and costs nothing per edge
        scale, shift = first.as_affine()
        weight = weight * scale[:, None]
    for_centre, for_neighbor, for_edge = split_edge_weight(weight, x.shape[1])
    centre, other = linear(x, for_centre, shift), linear(with_zero_row(x), for_neighbor)
    h = other.index_select(0, neighbors.flatten()).unflatten(0, neighbors.shape)
    h = (h + centre[:, None]).flatten(0, 1)
    if edges is not None:
        h = h + linear(edges.flatten(0, 1), for_edge)
    h = _after_first_norm(first(h) if first.training else h, stack)
    return h.unflatten(0, neighbors.shape).mean(1)


@operation
def pair_features(
    formulas: Mapping[str, Callable | None],
    fields: Mapping[str, Tensor],
    first: Tensor,
    second: Tensor,
) -> Tensor:
    """``(pairs, features)`` of the particles in rows ``first`` and ``second``.

    It takes a batch's ``pair_formulas`` and ``scalar_fields()``.
    """
    return pairs.pair_features(formulas, fields, first, second)


@operation
def neighbor_features(
    formulas: Mapping[str, Callable | None], fields: Mapping[str, Tensor], neighbors: Tensor
) -> Tensor:
    """``(particles, k, features)``: :func:`pair_features` of each particle and its neighbours.

    ``neighbors`` is as from :func:`nearest_neighbors`. Where there is none, the features are zero.
    """
    own = torch.arange(neighbors.shape[0], device=neighbors.device)[:, None].expand_as(neighbors)
    exists = neighbors < neighbors.shape[0]
    features = pair_features(
        formulas, fields, own.flatten(), neighbors.where(exists, own).flatten()
    )
    return features.unflatten(0, neighbors.shape).where(exists[..., None], 0)


@operation
def embed_pairs(
    features: Callable[[Tensor, Tensor], Tensor], packing: Packing, stack: Stack
) -> Tensor:
    """The stack on the features of each of ``packing.pairs``: ``(pairs, channels)``.

    ``features(first, second)`` takes the rows of some pairs, and gives ``(those pairs, features)``.
    """
    return apply_stack(features(*packing.pairs), stack)


def split_edge_weight(weight: Tensor, before: int) -> tuple[Tensor, Tensor, Tensor]:
    """W·[xᵢ, xⱼ − xᵢ] = (W₁ − W₂)xᵢ + W₂xⱼ: two products for each particle, none for each edge.

    The third part is for the edge's own features, and may be empty.
    """
    for_neighbor = weight[:, before : 2 * before]
    return weight[:, :before] - for_neighbor, for_neighbor, weight[:, 2 * before :]


def _after_first_norm(x: Tensor, stack: Stack) -> Tensor:
    x = ACTIVATIONS[stack.activations[0]](x)
    for i, layer in enumerate(stack.linears, start=1):
        x = ACTIVATIONS[stack.activations[i]](stack.norms[i](linear(x, layer.weight, layer.bias)))
    return x
