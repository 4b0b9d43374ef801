"""Jet tagging for LHC physics as scikit-learn estimators."""

from skjet import datasets, metrics, pretrained
from skjet._jets import as_jets
from skjet._model_file import load, save
from skjet._training.net import StopTraining
from skjet._version import __version__
from skjet.classifiers import (
    EFNClassifier,
    LGATrSlimClassifier,
    LorentzNetClassifier,
    ParTClassifier,
    ParticleNetClassifier,
    ParticleNetLiteClassifier,
    PCNNClassifier,
    PFNClassifier,
    ResNeXtClassifier,
)
from skjet.preprocessing import (
    JetConstituentFeaturizer,
    JetImager,
    JetObservables,
    PairwiseInteractionEncoder,
)

__all__ = [
    "EFNClassifier",
    "JetConstituentFeaturizer",
    "JetImager",
    "JetObservables",
    "LGATrSlimClassifier",
    "LorentzNetClassifier",
    "PCNNClassifier",
    "PFNClassifier",
    "PairwiseInteractionEncoder",
    "ParTClassifier",
    "ParticleNetClassifier",
    "ParticleNetLiteClassifier",
    "ResNeXtClassifier",
    "StopTraining",
    "__version__",
    "as_jets",
    "datasets",
    "load",
    "metrics",
    "pretrained",
    "save",
]
