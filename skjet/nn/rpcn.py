"""The rotational Particle Convolution Network (arXiv:2107.02908), with steerable filters."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Linear
from skjet.nn.per_collection import FeatureCounts, by_collection
from skjet.nn.tokens import count_columns, in_own_columns
from skjet.physics import kinematics
from skjet.physics.features import PUBLISHED_SCALING, Particles

#: Within this distance of the centre the harmonics fade, since φ is not defined there.
CORE = 0.01
_NOISE = 1e-10


def _polar(batch: JetBatch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The pT share, r, cos φ and sin φ about the pT-weighted centroid, each ``(particles, 1)``.

    φ counts from the jet's own mean direction. From a fixed one, only the turns that take sampled
    angles to sampled angles would be exact symmetries.
    """
    packing, p4 = batch.packing, batch.p4()

    def jet_sum(x: Tensor) -> Tensor:
        return ops.segment_spread(ops.segment_sum(x, packing), packing)

    p, pt = Particles.of(p4), kinematics.transverse_momentum(p4[:, :1], p4[:, 1:2])
    axis = Particles.of(ops.segment_sum(p4, packing))
    phi = kinematics.delta_phi(p.phi, ops.segment_spread(axis.phi, packing))
    share, points = pt / jet_sum(pt), torch.stack([p.eta, phi], dim=1)
    points = points - jet_sum(share * points)
    r = (points.square().sum(1, keepdim=True) + CORE**2).sqrt()
    unit = points / r
    mean = jet_sum(share * unit)
    cos, sin, x, y = unit[:, :1], unit[:, 1:], mean[:, :1], mean[:, 1:]
    x = x.where(x.abs() + y.abs() > _NOISE, 1.0)  # a symmetric jet has no direction
    length = (x * x + y * y).sqrt()
    return share, r, (cos * x + sin * y) / length, (sin * x - cos * y) / length


def _steering(modes: int, orientations: int, like: Tensor) -> Tensor:
    """``(orientations, 4 modes)``: from the products Cu, Cv, Su, Sv of each mode to a response.

    A jet's moments (C, S) of mode m turn by mθ, and a filter (u, v) then gives u·C + v·S.
    """
    step, mode = (torch.arange(n, device=like.device) for n in (orientations, modes))
    angle = (step[:, None] * (mode + 1) % orientations).to(like.dtype) * (math.tau / orientations)
    return torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=2).flatten(1)


class _Block(nn.Module):
    """Two convolutions over each orientation and its two neighbours, and a shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linears = nn.ModuleList(Linear(3 * width, width, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(BatchNorm(width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        """``(jets, orientations, width)``, to the same."""
        return (x + self._convolve(1, self._convolve(0, x).relu())).relu()

    def _convolve(self, layer: int, x: Tensor) -> Tensor:
        ring = torch.cat([x[:, -1:], x, x[:, :1]], dim=1)
        windows = torch.cat([ring[:, :-2], x, ring[:, 2:]], dim=2).flatten(0, 1)
        return self.norms[layer](self.linears[layer](windows)).view(x.shape)


class RPCN(Backbone):
    """c_k(θ) = Σᵢ Re Σₘ ρ_km(rᵢ, featuresᵢ) exp(im(φᵢ − θ)); convolutions along θ; its mean.

    If ``irc_safe``, ρ sees r alone and is weighted by the pT share. Otherwise that is a feature.
    """

    def __init__(
        self,
        n_features: FeatureCounts,
        channels: Sequence[int],
        filters: int,
        depth: int,
        *,
        modes: int,
        orientations: int,
        irc_safe: bool,
    ) -> None:
        super().__init__()
        self.width, self.particle_width = filters, channels[-1]
        self.n_features, self.irc_safe = by_collection(n_features), irc_safe
        self.orientations = orientations
        n_inputs = 2 if irc_safe else 4 + count_columns(self.n_features)
        sizes = pairwise([n_inputs, *channels])
        self.radial = nn.Sequential(*(Linear(*size, activation="relu") for size in sizes))
        # ρ's last layer is linear, so it acts after the sum, once for each jet.
        self.round = Linear(channels[-1], filters, bias=False)
        self.modes = nn.ModuleList(
            Linear(channels[-1], 2 * filters, bias=False) for _ in range(modes)
        )
        self.norm = BatchNorm(filters)
        self.blocks = nn.Sequential(*(_Block(filters) for _ in range(depth)))

    def forward(self, batch: JetBatch) -> Encoding:
        dtype = batch["E"].dtype
        share, r, cos, sin = (x.to(dtype) for x in _polar(batch))
        # Each is scaled to a size of about one.
        inputs = [PUBLISHED_SCALING["delta_r"](r), r.log() + 2]
        if not self.irc_safe:
            inputs += [PUBLISHED_SCALING["log_pt_rel"](share.log()), 10 * share]
            inputs.append(in_own_columns(batch, self.n_features))
        h = self.radial(torch.cat(inputs, dim=1))

        harmonics = [torch.ones_like(r), cos, sin]
        for _ in range(len(self.modes) - 1):
            real, imaginary = harmonics[-2:]
            harmonics += [real * cos - imaginary * sin, real * sin + imaginary * cos]
        weights = torch.cat(harmonics, dim=1)
        moments = ops.segment_outer(weights * share if self.irc_safe else weights, h, batch.packing)

        products = [
            layer(moments[:, 2 * m + 1 : 2 * m + 3].flatten(0, 1)).view(-1, 4, self.width)
            for m, layer in enumerate(self.modes)
        ]
        steering = _steering(len(self.modes), self.orientations, moments)
        x = steering @ torch.cat(products, dim=1) + self.round(moments[:, 0])[:, None]
        x = self.norm(x.flatten(0, 1)).relu().view(x.shape)
        return Encoding(self.blocks(x).mean(1), h)
