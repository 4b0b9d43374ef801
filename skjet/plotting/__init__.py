"""Plots as scikit-learn displays. They follow the current matplotlib style, mplhep's included."""

from skjet.plotting._efficiency import EfficiencyDisplay
from skjet.plotting._histograms import MassSculptingDisplay, ScoreDistributionDisplay
from skjet.plotting._history import TrainingHistoryDisplay
from skjet.plotting._images import JetImageDisplay
from skjet.plotting._jet import JetDisplay
from skjet.plotting._lund_plane import LundPlaneDisplay
from skjet.plotting._rejection import RejectionCurveDisplay
from skjet.plotting._response import ResponseDisplay
from skjet.plotting._vertices import VertexDisplay

__all__ = [
    "EfficiencyDisplay",
    "JetDisplay",
    "JetImageDisplay",
    "LundPlaneDisplay",
    "MassSculptingDisplay",
    "RejectionCurveDisplay",
    "ResponseDisplay",
    "ScoreDistributionDisplay",
    "TrainingHistoryDisplay",
    "VertexDisplay",
]
