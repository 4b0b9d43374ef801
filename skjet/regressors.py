"""Taggers as scikit-learn regressors."""

from skjet._estimators.regressor import NetworkRegressor
from skjet._taggers.convolutional import PCNNRegressor, ResNeXtRegressor
from skjet._taggers.deep_sets import EFNRegressor, PFNRegressor
from skjet._taggers.equivariant import EGNNRegressor, LGATrSlimRegressor, LorentzNetRegressor
from skjet._taggers.gn2 import GN2Regressor
from skjet._taggers.jedinet import JEDINetRegressor
from skjet._taggers.lgn import LGNRegressor
from skjet._taggers.lundnet import LundNetRegressor
from skjet._taggers.module import ModuleRegressor
from skjet._taggers.part import ParTRegressor
from skjet._taggers.particlenet import ParticleNetLiteRegressor, ParticleNetRegressor
from skjet._taggers.particlenext import ParticleNeXtRegressor
from skjet._taggers.pelican import PELICANRegressor
from skjet._taggers.point_clouds import ABCNetRegressor, PCTRegressor
from skjet._taggers.rpcn import RPCNRegressor

__all__ = [
    "ABCNetRegressor",
    "EFNRegressor",
    "EGNNRegressor",
    "GN2Regressor",
    "JEDINetRegressor",
    "LGATrSlimRegressor",
    "LGNRegressor",
    "LorentzNetRegressor",
    "LundNetRegressor",
    "ModuleRegressor",
    "NetworkRegressor",
    "PCNNRegressor",
    "PCTRegressor",
    "PELICANRegressor",
    "PFNRegressor",
    "ParTRegressor",
    "ParticleNeXtRegressor",
    "ParticleNetLiteRegressor",
    "ParticleNetRegressor",
    "RPCNRegressor",
    "ResNeXtRegressor",
]
