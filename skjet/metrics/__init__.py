"""Figures of merit for taggers. They work with any scikit-learn classifier."""

from skjet.metrics._rejection import background_rejection
from skjet.metrics._scorer import make_rejection_scorer

__all__ = ["background_rejection", "make_rejection_scorer"]
