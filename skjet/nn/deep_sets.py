"""Particle and Energy Flow Networks (arXiv:1810.05165)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from skjet.nn.layers import Linear
from skjet.nn.packing import JetBatch
from skjet.nn.tagger import Backbone
from skjet.physics.features import POSITION, Particles

# The features' unit of angle, so that the first layer starts with its kinks inside the jet.
_ANGLE_SCALE = 4.0


class ParticleFlow(Backbone):
    """Σᵢ Φ(featuresᵢ)."""

    def __init__(self, n_features: int, channels: Sequence[int]) -> None:
        super().__init__()
        self.width = channels[-1]
        sizes = pairwise([n_features, *channels])
        self.phi = nn.Sequential(*(Linear(*size, activation="relu") for size in sizes))

    def forward(self, batch: JetBatch) -> Tensor:
        return batch.packing.sum(self.phi(batch["features"]))


class EnergyFlow(ParticleFlow):
    """Σᵢ zᵢ Φ(Δηᵢ, Δφᵢ): linear in each pT fraction z, hence infrared and collinear safe."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__(len(POSITION), channels)
        for layer in self.phi:
            nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")

    def forward(self, batch: JetBatch) -> Tensor:
        packing, p4 = batch.packing, batch.p4()
        axis = Particles.of(packing.sum(p4))
        p = Particles.of(p4, lambda name: axis[name][packing.jet_index])
        angles = torch.stack([p[name] for name in POSITION], dim=1) * _ANGLE_SCALE
        share = p.pt[:, None] / packing.sum(p.pt[:, None])[packing.jet_index]
        dtype = batch["E"].dtype
        return packing.sum(share.to(dtype) * self.phi(angles.to(dtype)))
