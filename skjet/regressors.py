"""Taggers as scikit-learn regressors."""

from skjet._estimators.regressor import NetworkRegressor
from skjet._taggers.convolutional import PCNNRegressor, ResNeXtRegressor
from skjet._taggers.deep_sets import EFNRegressor, PFNRegressor
from skjet._taggers.equivariant import LGATrSlimRegressor, LorentzNetRegressor
from skjet._taggers.gn2 import GN2Regressor
from skjet._taggers.module import ModuleRegressor
from skjet._taggers.part import ParTRegressor
from skjet._taggers.particlenet import ParticleNetLiteRegressor, ParticleNetRegressor

__all__ = [
    "EFNRegressor",
    "GN2Regressor",
    "LGATrSlimRegressor",
    "LorentzNetRegressor",
    "ModuleRegressor",
    "NetworkRegressor",
    "PCNNRegressor",
    "PFNRegressor",
    "ParTRegressor",
    "ParticleNetLiteRegressor",
    "ParticleNetRegressor",
    "ResNeXtRegressor",
]
