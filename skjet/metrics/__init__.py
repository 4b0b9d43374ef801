"""Figures of merit for taggers. They work with any scikit-learn classifier."""

from skjet.metrics._discriminant import discriminant
from skjet.metrics._regression import interval_coverage, resolution, response, response_in_bins
from skjet.metrics._regression_scorer import make_resolution_scorer, make_response_scorer
from skjet.metrics._rejection import (
    background_rejection,
    efficiency_at_mistag,
    significance_improvement,
    weighted_auc,
)
from skjet.metrics._report import median_and_spread, tagging_report
from skjet.metrics._scorer import (
    make_auc_scorer,
    make_efficiency_scorer,
    make_rejection_scorer,
    make_sculpting_scorer,
    make_significance_scorer,
)
from skjet.metrics._sculpting import mass_sculpting
from skjet.metrics._tracks import VertexFinding, track_origin_report, vertex_finding
from skjet.metrics._uncertainty import Comparison, Interval, compare_rejections, rejection_interval

__all__ = [
    "Comparison",
    "Interval",
    "VertexFinding",
    "background_rejection",
    "compare_rejections",
    "discriminant",
    "efficiency_at_mistag",
    "interval_coverage",
    "make_auc_scorer",
    "make_efficiency_scorer",
    "make_rejection_scorer",
    "make_resolution_scorer",
    "make_response_scorer",
    "make_sculpting_scorer",
    "make_significance_scorer",
    "mass_sculpting",
    "median_and_spread",
    "rejection_interval",
    "resolution",
    "response",
    "response_in_bins",
    "significance_improvement",
    "tagging_report",
    "track_origin_report",
    "vertex_finding",
    "weighted_auc",
]
