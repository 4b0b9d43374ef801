"""LorentzNet (arXiv:2201.08187)."""

import math

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Linear
from skjet.nn.memory import check_pairs_fit
from skjet.nn.packing import Packing, full_precision
from skjet.nn.per_collection import FeatureCounts, by_collection
from skjet.nn.tokens import FourVector, count_columns, with_tokens, without_tokens
from skjet.physics.lorentz import minkowski

_BEAMS: list[FourVector] = [(0, 0, 1, math.sqrt(2)), (0, 0, -1, math.sqrt(2))]  # of mass 1 GeV
_KEPT_PER_EDGE = 3  # hidden layers that a block keeps for the gradient, at the least


def _compress(x: Tensor) -> Tensor:
    """The paper's ψ."""
    return x.sign() * x.abs().log1p()


class _Block(nn.Module):
    def __init__(self, width: int, n_scalars: int, step: float | None) -> None:
        super().__init__()
        # One layer on [hᵢ, hⱼ, invariants], split so that the first two parts are per particle.
        self.own, self.other = Linear(width, width, bias=False), Linear(width, width, bias=False)
        self.invariants = Linear(2, width, bias=False)
        for layer in (self.own, self.other, self.invariants):
            nn.init.uniform_(layer.weight, -(bound := (2 * width + 2) ** -0.5), bound)
        self.message = nn.Sequential(
            BatchNorm(width), nn.ReLU(True), Linear(width, width, activation="relu")
        )
        self.gate = nn.Linear(width, 1)
        self.update = nn.Sequential(
            Linear(2 * width + n_scalars, width), BatchNorm(width), nn.ReLU(), Linear(width, width)
        )
        self.step = step
        if step is not None:
            last = nn.Linear(width, 1, bias=False)
            nn.init.xavier_uniform_(last.weight, gain=1e-3)
            self.pull = nn.Sequential(Linear(width, width, activation="relu"), last)

    def forward(
        self, h: Tensor, x: Tensor, scalars: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """``x`` stays in float64: its products are differences of nearly equal numbers."""
        x_i, x_j = ops.edge_ends(x, x, packing)
        difference = x_i - x_j
        invariants = torch.stack([minkowski(difference, difference), minkowski(x_i, x_j)], dim=1)
        z = self.invariants(_compress(invariants).to(h.dtype))
        for end in ops.edge_ends(self.own(h), self.other(h), packing):
            z = z.add_(end)
        message = self.message(z)
        message = full_precision(message * self.gate(message).sigmoid())
        if self.step is not None:
            pulls = ops.sum_edges(difference * self.pull(message), packing)
            others = (packing.counts - 1).clamp(min=1)[packing.jet_index, None]
            x = x + self.step * pulls / others
        received = ops.sum_edges(message, packing)
        return h + self.update(torch.cat([h, received, scalars], dim=1)), x


class LorentzNet(Backbone):
    def __init__(
        self, n_features: FeatureCounts, width: int, depth: int, step: float, beams: bool
    ) -> None:
        super().__init__()
        self.width = self.particle_width = width
        self.n_features = by_collection(n_features)
        n_scalars = count_columns(self.n_features) + 2
        self.beams = _BEAMS if beams else []
        self.embedding = Linear(n_scalars, width)
        self.blocks = nn.ModuleList(
            _Block(width, n_scalars, step if i < depth - 1 else None) for i in range(depth)
        )

    def forward(self, batch: JetBatch) -> Encoding:
        if self.embedding.weight.requires_grad:
            kept = 2 * _KEPT_PER_EDGE * self.width * len(self.blocks)  # a pair is two edges
            check_pairs_fit(batch.packing, kept, "LorentzNet")
        packing, x, features = with_tokens(batch, self.beams, 1.0, self.n_features)
        # m², since the square root would magnify the rounding noise of massless particles.
        own = [_compress(minkowski(x, x)), packing.positions < len(self.beams)]
        scalars = torch.cat([*(v.to(features.dtype)[:, None] for v in own), features], dim=1)
        h = full_precision(self.embedding(scalars))
        for block in self.blocks:
            h, x = block(h, x, scalars, packing)
        return Encoding(ops.segment_mean(h, packing), without_tokens(h, batch, len(self.beams)))
