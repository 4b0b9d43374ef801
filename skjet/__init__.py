"""Jet tagging for LHC physics as scikit-learn estimators."""

from skjet import datasets, metrics, pretrained
from skjet._jets import as_jets
from skjet._model_file import load, save
from skjet._training.net import StopTraining
from skjet._version import __version__
from skjet.classifiers import ParTClassifier, ParticleNetClassifier, ParticleNetLiteClassifier
from skjet.preprocessing import JetConstituentFeaturizer, PairwiseInteractionEncoder

__all__ = [
    "JetConstituentFeaturizer",
    "PairwiseInteractionEncoder",
    "ParTClassifier",
    "ParticleNetClassifier",
    "ParticleNetLiteClassifier",
    "StopTraining",
    "__version__",
    "as_jets",
    "datasets",
    "load",
    "metrics",
    "pretrained",
    "save",
]
