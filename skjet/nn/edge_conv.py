"""EdgeConv (arXiv:1801.07829) as ParticleNet uses it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from skjet.nn.cpu import edges, matmul, tiled
from skjet.nn.layers import BatchNorm, Linear, linear
from skjet.nn.packing import with_zero_row


class EdgeConv(nn.Module):
    """Linear-BN-ReLU layers on ``[xᵢ, xⱼ − xᵢ]``, averaged over neighbours j, and a shortcut."""

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        sizes = pairwise([2 * in_channels, *widths])
        self.linears = nn.ModuleList(Linear(*size, bias=False) for size in sizes)
        self.norms = nn.ModuleList(BatchNorm(width) for width in widths)
        self.shortcut = (
            nn.Identity()
            if in_channels == widths[-1]
            else nn.Sequential(Linear(in_channels, widths[-1], bias=False), BatchNorm(widths[-1]))
        )

    def forward(self, x: Tensor, neighbors: Tensor) -> Tensor:
        """``(particles, in_channels)`` and ``(particles, k)`` to ``(particles, widths[-1])``."""
        # W·[xᵢ, xⱼ − xᵢ] = (W₁ − W₂)xᵢ + W₂xⱼ: two products per particle, none per edge.
        weight = self.linears.get_parameter("0.weight")
        own, difference = weight[:, : x.shape[1]], weight[:, x.shape[1] :]
        weights = own - difference, difference
        learning = torch.is_grad_enabled() and (x.requires_grad or own.requires_grad)
        if matmul.is_fast(x) and tiled.applies(neighbors.numel(), self.norms[0].training, learning):
            centre, other = (linear(x, weight) for weight in weights)
            stack = tiled.Stack(
                list(self.linears)[1:], list(self.norms), ["relu"] * len(self.norms)
            )
            messages = edges.mean_message(centre, with_zero_row(other), neighbors, stack)
        else:
            messages = self._mean_message(x, weights, neighbors)
        return (messages + self.shortcut(x)).relu()

    def _mean_message(self, x: Tensor, weights: Sequence[Tensor], neighbors: Tensor) -> Tensor:
        first, *norms = cast(Sequence[BatchNorm], self.norms)
        shift = None
        if not first.training:  # a fixed norm goes into the weights, and costs nothing per edge
            scale, shift = first.as_affine()
            weights = [weight * scale[:, None] for weight in weights]
        centre, other = linear(x, weights[0], shift), linear(with_zero_row(x), weights[1])
        h = other.index_select(0, neighbors.flatten()).unflatten(0, neighbors.shape)
        h = h + centre[:, None]
        h = first(h.flatten(0, 1)).relu() if first.training else h.relu().flatten(0, 1)
        for layer, norm in zip(self.linears[1:], norms, strict=True):
            h = norm(layer(h)).relu()
        return h.unflatten(0, neighbors.shape).mean(1)
