"""Transformers from jets to what a classifier takes."""

from skjet.preprocessing._featurizer import JetConstituentFeaturizer
from skjet.preprocessing._imager import JetImager
from skjet.preprocessing._lund import LundTreeEncoder
from skjet.preprocessing._observables import JetObservableEncoder, JetObservables
from skjet.preprocessing._pairs import PairwiseInteractionEncoder

__all__ = [
    "JetConstituentFeaturizer",
    "JetImager",
    "JetObservableEncoder",
    "JetObservables",
    "LundTreeEncoder",
    "PairwiseInteractionEncoder",
]
