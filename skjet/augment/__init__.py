"""Random changes to the training jets, given to any network as ``augment=[...]``."""

from skjet.augment._base import Augmentation, Positions
from skjet.augment._kinds import ParticleDropout, Reflection, Rotation, Smearing

__all__ = ["Augmentation", "ParticleDropout", "Positions", "Reflection", "Rotation", "Smearing"]
