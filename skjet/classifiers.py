"""Taggers as scikit-learn classifiers."""

from skjet._estimators.classifier import NetworkClassifier
from skjet._taggers.convolutional import PCNNClassifier, ResNeXtClassifier
from skjet._taggers.deep_sets import EFNClassifier, PFNClassifier
from skjet._taggers.equivariant import EGNNClassifier, LGATrSlimClassifier, LorentzNetClassifier
from skjet._taggers.gn2 import GN2Classifier
from skjet._taggers.jedinet import JEDINetClassifier
from skjet._taggers.lgn import LGNClassifier
from skjet._taggers.lundnet import LundNetClassifier
from skjet._taggers.module import ModuleClassifier
from skjet._taggers.part import ParTClassifier
from skjet._taggers.particlenet import ParticleNetClassifier, ParticleNetLiteClassifier
from skjet._taggers.particlenext import ParticleNeXtClassifier
from skjet._taggers.pelican import PELICANClassifier
from skjet._taggers.point_clouds import ABCNetClassifier, PCTClassifier
from skjet._taggers.rpcn import RPCNClassifier

__all__ = [
    "ABCNetClassifier",
    "EFNClassifier",
    "EGNNClassifier",
    "GN2Classifier",
    "JEDINetClassifier",
    "LGATrSlimClassifier",
    "LGNClassifier",
    "LorentzNetClassifier",
    "LundNetClassifier",
    "ModuleClassifier",
    "NetworkClassifier",
    "PCNNClassifier",
    "PCTClassifier",
    "PELICANClassifier",
    "PFNClassifier",
    "ParTClassifier",
    "ParticleNeXtClassifier",
    "ParticleNetClassifier",
    "ParticleNetLiteClassifier",
    "RPCNClassifier",
    "ResNeXtClassifier",
]
