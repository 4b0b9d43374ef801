"""EdgeConv (arXiv:1801.07829) as ParticleNet uses it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.layers import BatchNorm, Linear


class EdgeConv(nn.Module):
    """Linear-BN-ReLU layers on ``[xᵢ, xⱼ − xᵢ]``, averaged over neighbours j, and a shortcut.

    With ``edge_channels``, the first layer also gets that many features of each edge, normalised.
    With ``shortcut=False``, the result is just the average.
    """

    def __init__(
        self, in_channels: int, widths: Sequence[int], edge_channels: int = 0, shortcut: bool = True
    ) -> None:
        super().__init__()
        # A linear layer and a norm follow, so a scale and a shift would add nothing.
        self.edge_norm = BatchNorm(edge_channels, affine=False) if edge_channels else None
        sizes = pairwise([2 * in_channels + edge_channels, *widths])
        self.linears = nn.ModuleList(Linear(*size, bias=False) for size in sizes)
        self.norms = nn.ModuleList(BatchNorm(width) for width in widths)
        self.shortcut: nn.Module | None = nn.Identity() if shortcut else None
        if shortcut and in_channels != widths[-1]:
            projection = Linear(in_channels, widths[-1], bias=False)
            self.shortcut = nn.Sequential(projection, BatchNorm(widths[-1]))

    def forward(
        self, x: Tensor, neighbors: Tensor | ops.TreeEdges, edges: Tensor | None = None
    ) -> Tensor:
        """``(particles, in_channels)`` and ``(particles, k)`` to ``(particles, widths[-1])``.

        ``edges`` is ``(particles, k, edge_channels)``, as from :func:`ops.neighbor_features`.
        The neighbours may also be those in a tree, from :func:`ops.tree_edges`.
        """
        if (edges is None) != (self.edge_norm is None):
            raise ValueError("EdgeConv takes edges if it has edge_channels, and only then.")
        if edges is not None and self.edge_norm is not None:
            edges = self.edge_norm(edges.flatten(0, 1)).view_as(edges)
        first, *rest = self.linears
        stack = ops.Stack(rest, list(self.norms), ["relu"] * len(self.norms))
        weight = cast(Tensor, first.weight)
        if isinstance(neighbors, ops.TreeEdges):
            messages = ops.tree_messages(x, neighbors, weight, stack)
        else:
            messages = ops.edge_messages(x, neighbors, weight, stack, edges)
        return messages if self.shortcut is None else (messages + self.shortcut(x)).relu_()
