"""Messages between all the particles of a jet, and the geometry of its edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from skjet.nn.ops.reference.dense import linear
from skjet.nn.ops.reference.graphs import edge_ends, sum_edges
from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing, full_precision
from skjet.physics.lorentz import minkowski

_ACTIVATIONS = {"relu": F.relu, "silu": F.silu}


@dataclass
class MessageLayers:
    """What turns an edge's input into a message. Only the layers' weights and biases are used."""

    #: Linear layers. The activation comes before the first, and after each.
    linears: Sequence[Any]
    #: ``"relu"`` or ``"silu"``.
    activation: str = "relu"
    #: A linear layer to one channel, whose sigmoid scales the message.
    gate: Any = None
    #: Two linear layers from the message to one number, with the activation between them.
    readout: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if self.activation not in _ACTIVATIONS:
            raise ValueError(
                f"The activation must be one of {list(_ACTIVATIONS)}; got {self.activation!r}."
            )
        if len(self.readout) not in (0, 2):
            raise ValueError(f"A readout has two linear layers; got {len(self.readout)}.")


@operation
def all_pairs_messages(
    own: Tensor,
    other: Tensor,
    packing: Packing,
    layers: MessageLayers,
    edges: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The sum over j ≠ i of the layers on ``own[i] + other[j]``, and each edge's readout.

    ``own`` and ``other`` are ``(particles, before)``. ``edges`` is ``(edges, features)`` for
    ``packing.edges``, with a matrix ``(features, before)``; their product is added to the input.
    The results are ``(particles, after)``, and ``(edges, 1)`` or None.
    """
    activate = _ACTIVATIONS[layers.activation]
    z, from_other = edge_ends(own, other, packing)
    z = z + from_other
    if edges is not None:
        z = z.add_(linear(edges[0], edges[1].T))
    message = activate(z)
    for layer in layers.linears:
        message = activate(linear(message, layer.weight, layer.bias))
    if layers.gate is not None:
        message = message * F.linear(message, layers.gate.weight, layers.gate.bias).sigmoid()
    readout = None
    if layers.readout:
        first, last = layers.readout
        hidden = activate(linear(message, first.weight, first.bias))
        readout = F.linear(hidden, last.weight, last.bias)
    return sum_edges(full_precision(message), packing), readout


def compress(x: Tensor) -> Tensor:
    """LorentzNet's ψ."""
    return x.sign() * x.abs().log1p()


@operation
def edge_invariants(
    x: Tensor, packing: Packing, dtype: torch.dtype, euclidean: bool = False
) -> Tensor:
    """``sign(d) ln(1 + |d|)`` of d = (xᵢ − xⱼ)² and of d = xᵢ·xⱼ, for each of ``packing.edges``.

    From four-vectors ``(particles, 4)`` to ``(edges, 2)`` of that dtype. They should be in
    float64, as Minkowski's products are differences of nearly equal numbers.
    """
    x_i, x_j = edge_ends(x, x, packing)
    difference = x_i - x_j
    factors = (difference, difference), (x_i, x_j)
    products = [(a * b).sum(1) if euclidean else minkowski(a, b) for a, b in factors]
    return compress(torch.stack(products, dim=1)).to(dtype)


@operation
def sum_differences(x: Tensor, weights: Tensor, packing: Packing) -> Tensor:
    """Σⱼ wᵢⱼ (xᵢ − xⱼ) of ``(particles, channels)``, with weights ``(edges, 1)``."""
    x_i, x_j = edge_ends(x, x, packing)
    return sum_edges((x_i - x_j) * weights, packing)
