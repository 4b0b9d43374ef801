"""Transformers from jets to what a classifier takes."""

from skjet.preprocessing._featurizer import JetConstituentFeaturizer

__all__ = ["JetConstituentFeaturizer"]
