"""Transformers from jets to what a classifier takes."""

from skjet.preprocessing._featurizer import JetConstituentFeaturizer
from skjet.preprocessing._pairs import PairwiseInteractionEncoder

__all__ = ["JetConstituentFeaturizer", "PairwiseInteractionEncoder"]
