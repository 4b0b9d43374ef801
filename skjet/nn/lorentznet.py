"""LorentzNet (arXiv:2201.08187), and EGNN (arXiv:2102.09844), whose block it adapted."""

import math

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Linear
from skjet.nn.ops.edge_memory import check_edges_fit
from skjet.nn.ops.reference.all_pairs import compress
from skjet.nn.packing import Packing, full_precision, without_autocast
from skjet.nn.per_collection import FeatureCounts, by_collection
from skjet.nn.tokens import FourVector, count_columns, with_tokens, without_tokens
from skjet.physics.lorentz import minkowski

_BEAMS: list[FourVector] = [(0, 0, 1, math.sqrt(2)), (0, 0, -1, math.sqrt(2))]  # of mass 1 GeV
_KEPT_PER_EDGE = 3  # hidden layers that a block keeps for the gradient, at the least


def _edge_moments(
    own: Tensor, other: Tensor, invariants: Tensor, directions: Tensor, packing: Packing
) -> tuple[Tensor, Tensor]:
    """The mean and variance over edges of ``own[i] + other[j] + invariants @ directions``.

    They follow from sums over particles, so no edge's channels are formed. The invariants must be
    the same for (i, j) and (j, i).
    """
    n_edges, degrees = invariants.shape[0], packing.degrees[:, None].to(own.dtype)
    sums = ops.sum_edges(invariants, packing)
    means = [x.sum(0) / n_edges for x in (degrees * own, degrees * other, sums)]
    a, b = own - means[0], other - means[1]
    u = invariants.T.contiguous() - means[2][:, None]  # along the edges, torch is much faster
    covariance = (u[:, None] * u).sum(2)
    from_others = ops.segment_spread(ops.segment_sum(b, packing), packing) - b
    from_edges = (sums - degrees * means[2]) @ directions
    squares = degrees * (a * a + b * b) + 2 * (a * from_others + (a + b) * from_edges)
    total = squares.sum(0) + (covariance @ directions * directions).sum(0)
    return means[0] + means[1] + means[2] @ directions, total.clamp(min=0) / n_edges


class _Block(nn.Module):
    """LorentzNet's has two invariants, batch norms and ReLUs. EGNN's has one, and SiLUs."""

    def __init__(self, width: int, n_scalars: int, step: float | None, euclidean: bool) -> None:
        super().__init__()
        self.step, self.euclidean = step, euclidean
        n_invariants = 1 if euclidean else 2
        # One layer on [hᵢ, hⱼ, invariants], split so that the first two parts are per particle.
        self.own, self.other = Linear(width, width, euclidean), Linear(width, width, False)
        self.invariants = Linear(n_invariants, width, bias=False)
        for layer in (self.own, self.other, self.invariants):
            nn.init.uniform_(layer.weight, -(bound := (2 * width + n_invariants) ** -0.5), bound)

        def activation() -> list[nn.Module]:
            return [nn.SiLU()] if euclidean else [BatchNorm(width), nn.ReLU()]

        self.message = nn.Sequential(*activation(), Linear(width, width))
        self.gate = nn.Linear(width, 1)
        n_inputs = 2 * width + (0 if euclidean else n_scalars)
        self.update = nn.Sequential(Linear(n_inputs, width), *activation(), Linear(width, width))
        self.pull = nn.ModuleList()
        if step is not None:
            last = nn.Linear(width, 1, bias=False)
            nn.init.xavier_uniform_(last.weight, gain=1e-3)
            self.pull.extend([Linear(width, width), last])

    def forward(
        self, h: Tensor, x: Tensor, scalars: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """``x`` stays in float64: its products are differences of nearly equal numbers."""
        own, other, n_invariants = self.own(h), self.other(h), self.invariants.in_features
        invariants = ops.edge_invariants(x, packing, h.dtype, self.euclidean)[:, :n_invariants]
        with without_autocast(h):  # what a unit of each invariant adds
            directions = self.invariants(torch.eye(n_invariants, dtype=h.dtype, device=h.device))
        if not self.euclidean:
            scale, shift = self._norm_as_affine(own, other, invariants, directions, packing)
            own, other = (own * scale + shift).to(own.dtype), (other * scale).to(own.dtype)
            directions = directions * scale
        activation = "silu" if self.euclidean else "relu"
        layers = ops.MessageLayers([self.message[-1]], activation, self.gate, list(self.pull))
        edges = invariants, directions
        received, pulls = ops.all_pairs_messages(own, other, packing, layers, edges)
        if self.step is not None and pulls is not None:
            others = (packing.counts - 1).clamp(min=1)[packing.jet_index, None]
            x = x + self.step * ops.sum_differences(x, pulls, packing) / others
        inputs = [h, received] if self.euclidean else [h, received, scalars]
        return h + self.update(torch.cat(inputs, dim=1)), x

    def _norm_as_affine(
        self, own: Tensor, other: Tensor, invariants: Tensor, directions: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """The scale and shift that the batch norm applies to the edges' first layer."""
        norm, n_edges = self.message[0], invariants.shape[0]
        assert isinstance(norm, BatchNorm)
        if not norm.training or n_edges < 2:
            return norm.as_affine()
        with without_autocast(invariants):
            ends = full_precision(own), full_precision(other)
            mean, variance = _edge_moments(*ends, invariants, directions, packing)
        norm.track(mean, variance * n_edges / (n_edges - 1))
        scale = norm.weight * torch.rsqrt(variance + norm.eps)
        return scale, norm.bias - mean * scale


class LorentzNet(Backbone):
    _euclidean = False

    def __init__(
        self, n_features: FeatureCounts, width: int, depth: int, step: float, beams: bool
    ) -> None:
        super().__init__()
        self.width = self.particle_width = width
        self.n_features = by_collection(n_features)
        n_scalars = count_columns(self.n_features) + (1 if self._euclidean else 2)
        self.beams = _BEAMS if beams else []
        self.embedding = Linear(n_scalars, width)
        self.blocks = nn.ModuleList(
            _Block(width, n_scalars, step if i < depth - 1 else None, self._euclidean)
            for i in range(depth)
        )

    def forward(self, batch: JetBatch) -> Encoding:
        depth = len(self.blocks)
        check_edges_fit(
            batch.packing,
            self.embedding.weight,
            "EGNN" if self._euclidean else "LorentzNet",
            kept=_KEPT_PER_EDGE * self.width * depth,
            kept_by_cpu_routes=depth,
        )
        packing, x, features = with_tokens(batch, self.beams, 1.0, self.n_features)
        # m², since the square root would magnify the rounding noise of massless particles.
        own = [] if self._euclidean else [compress(minkowski(x, x))]
        own.append(packing.positions < len(self.beams))
        scalars = torch.cat([*(v.to(features.dtype)[:, None] for v in own), features], dim=1)
        h = full_precision(self.embedding(scalars))
        for block in self.blocks:
            h, x = block(h, x, scalars, packing)
        return Encoding(ops.segment_mean(h, packing), without_tokens(h, batch, len(self.beams)))


class EGNN(LorentzNet):
    """It sees four-momenta through their Euclidean distances alone."""

    _euclidean = True
