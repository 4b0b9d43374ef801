"""Jet tagging for LHC physics as scikit-learn estimators."""

from skjet import datasets, metrics
from skjet._jets import as_jets
from skjet._training.net import StopTraining
from skjet._version import __version__
from skjet.classifiers import ParticleNetClassifier, ParticleNetLiteClassifier
from skjet.preprocessing import JetConstituentFeaturizer

__all__ = [
    "JetConstituentFeaturizer",
    "ParticleNetClassifier",
    "ParticleNetLiteClassifier",
    "StopTraining",
    "__version__",
    "as_jets",
    "datasets",
    "metrics",
]
