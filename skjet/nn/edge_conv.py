"""EdgeConv (arXiv:1801.07829) as ParticleNet uses it."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.layers import BatchNorm, Linear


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
        first, *rest = self.linears
        stack = ops.Stack(rest, list(self.norms), ["relu"] * len(self.norms))
        messages = ops.edge_messages(x, neighbors, first.get_parameter("weight"), stack)
        return (messages + self.shortcut(x)).relu()
