"""Estimators around a classifier, for the steps between a tagger and an analysis."""

from skjet.meta._ddt import DDTClassifier
from skjet.meta._disco import DisCoClassifier
from skjet.meta._distillation import DistilledClassifier
from skjet.meta._reweighting import JetReweighter, ReweightedClassifier
from skjet.meta._working_points import WorkingPointClassifier

__all__ = [
    "DDTClassifier",
    "DisCoClassifier",
    "DistilledClassifier",
    "JetReweighter",
    "ReweightedClassifier",
    "WorkingPointClassifier",
]
