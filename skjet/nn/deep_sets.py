"""Particle and Energy Flow Networks (arXiv:1810.05165)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import Linear
from skjet.physics.features import POSITION, Particles

# The features' unit of angle, so that the first layer starts with its kinks inside the jet.
_ANGLE_SCALE = 4.0


class ParticleFlow(Backbone):
    """Σᵢ Φ(featuresᵢ)."""

    def __init__(self, n_features: int, channels: Sequence[int]) -> None:
        super().__init__()
        self.width = self.particle_width = channels[-1]
        sizes = pairwise([n_features, *channels])
        self.phi = nn.Sequential(*(Linear(*size, activation="relu") for size in sizes))

    def forward(self, batch: JetBatch) -> Encoding:
        x = self.phi(batch["features"])
        return Encoding(batch.packing.sum(x), x)


class EnergyFlow(ParticleFlow):
    """Σᵢ zᵢ Φ(Δηᵢ, Δφᵢ): linear in each pT fraction z, hence infrared and collinear safe."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__(len(POSITION), channels)
        for layer in self.phi:
            nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")

    def forward(self, batch: JetBatch) -> Encoding:
        packing, p4 = batch.packing, batch.p4()
        axis = Particles.of(packing.sum(p4))
        p = Particles.of(p4, lambda name: axis[name][packing.jet_index])
        angles = torch.stack([p[name] for name in POSITION], dim=1) * _ANGLE_SCALE
        share = p.pt[:, None] / packing.sum(p.pt[:, None])[packing.jet_index]
        dtype = batch["E"].dtype
        x = self.phi(angles.to(dtype))
        return Encoding(packing.sum(share.to(dtype) * x), x)
