"""Taggers as scikit-learn classifiers."""

from skjet.classifiers._base import NetworkClassifier
from skjet.classifiers._part import ParTClassifier
from skjet.classifiers._particlenet import ParticleNetClassifier, ParticleNetLiteClassifier

__all__ = [
    "NetworkClassifier",
    "ParTClassifier",
    "ParticleNetClassifier",
    "ParticleNetLiteClassifier",
]
