"""Taggers as scikit-learn classifiers."""

from skjet.classifiers._base import NetworkClassifier
from skjet.classifiers._convolutional import PCNNClassifier, ResNeXtClassifier
from skjet.classifiers._deep_sets import EFNClassifier, PFNClassifier
from skjet.classifiers._equivariant import LGATrSlimClassifier, LorentzNetClassifier
from skjet.classifiers._part import ParTClassifier
from skjet.classifiers._particlenet import ParticleNetClassifier, ParticleNetLiteClassifier

__all__ = [
    "EFNClassifier",
    "LGATrSlimClassifier",
    "LorentzNetClassifier",
    "NetworkClassifier",
    "PCNNClassifier",
    "PFNClassifier",
    "ParTClassifier",
    "ParticleNetClassifier",
    "ParticleNetLiteClassifier",
    "ResNeXtClassifier",
]
