"""Particle and Energy Flow Networks (arXiv:1810.05165)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import Linear
from skjet.nn.per_collection import FeatureCounts, embed_features, one_or_each
from skjet.physics.features import POSITION, Particles

# The features' unit of angle, so that the first layer starts with its kinks inside the jet.
_ANGLE_SCALE = 4.0


def _phi(widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(*(Linear(*size, activation="relu") for size in pairwise(widths)))


class ParticleFlow(Backbone):
    """Σᵢ Φ(featuresᵢ), with a Φ for each collection."""

    def __init__(self, n_features: FeatureCounts, channels: Sequence[int]) -> None:
        super().__init__()
        self.width = self.particle_width = channels[-1]
        self.phi = one_or_each(n_features, lambda n: _phi([n, *channels]))

    def forward(self, batch: JetBatch) -> Encoding:
        x = embed_features(self.phi, batch)
        return Encoding(ops.segment_sum(x, batch.packing), x)


class EnergyFlow(Backbone):
    """Σᵢ zᵢ Φ(Δηᵢ, Δφᵢ): linear in each pT fraction z, hence infrared and collinear safe.

    It sees four-momenta alone, so several collections are one set of particles to it.
    """

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.width = self.particle_width = channels[-1]
        self.phi = _phi([len(POSITION), *channels])
        for layer in self.phi:
            nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")

    def forward(self, batch: JetBatch) -> Encoding:
        packing, p4 = batch.packing, batch.p4()
        axis = Particles.of(ops.segment_sum(p4, packing))
        p = Particles.of(p4, lambda name: axis[name][packing.jet_index])
        angles = torch.stack([p[name] for name in POSITION], dim=1) * _ANGLE_SCALE
        share = p.pt[:, None] / ops.segment_sum(p.pt[:, None], packing)[packing.jet_index]
        dtype = batch["E"].dtype
        x = self.phi(angles.to(dtype))
        return Encoding(ops.segment_sum(share.to(dtype) * x, packing), x)
