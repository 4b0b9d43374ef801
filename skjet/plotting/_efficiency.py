"""Efficiency against a variable."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skjet._jets.variables import jet_variable
from skjet.metrics._binning import make_edges
from skjet.metrics._discriminant import log_odds
from skjet.metrics._sample import Cut, effective_trials, split
from skjet.metrics._sculpting import place_cut, split_variable
from skjet.metrics._uncertainty import wilson
from skjet.plotting._common import axis_label, histogram, legend, one_axes, text, weighted


@dataclass(eq=False)
class EfficiencyDisplay:
    """The shares of signal and background that pass a cut, in bins of a variable.

    Attributes
    ----------
    edges : ndarray
        The outer bins hold the overflow.
    efficiencies : dict
        By legend entry, the efficiency in each bin and its Wilson bounds at one sigma.
    ax_, figure_ : matplotlib objects
    """

    edges: np.ndarray
    efficiencies: dict[str, np.ndarray]
    xlabel: str = "Variable"

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        variable: Any = "pt",
        working_point: str | None = None,
        signal: Any = None,
        background: Any = None,
        **options: Any,
    ) -> Self:
        """Plot a fitted classifier. See :meth:`from_predictions`.

        A :class:`skjet.WorkingPointClassifier` is shown at ``working_point``, by default its first.
        """
        own_cut = options.keys() & {"mistag_rate", "signal_efficiency"}
        if working_point is not None or (hasattr(estimator, "passes") and not own_cut):
            passes = estimator.passes(X)
            score = passes[passes.columns[0] if working_point is None else working_point].to_numpy()
            signal, background = estimator.discriminant_
        else:
            score = log_odds(estimator, X, signal, background)
        options = {
            "signal": signal,
            "background": background,
            "xlabel": axis_label(variable),
        } | options
        return cls.from_predictions(y, score, jet_variable(X, variable), **weighted(X, options))

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_score: Any,
        values: Any,
        *,
        sample_weight: Any = None,
        mistag_rate: float | None = None,
        signal_efficiency: float | None = None,
        bins: Any = 8,
        signal: Any = None,
        background: Any = None,
        xlabel: str = "Variable",
        ax: Any = None,
    ) -> Self:
        """Plot booleans that say which jets pass, or scores cut as in ``mass_sculpting``."""
        scores = split(y_true, y_score, sample_weight, signal, background)
        variables = split_variable(y_true, values, sample_weight, signal, background)
        decided = np.asarray(y_score).dtype == bool
        cut = Cut(1.0, 1.0) if decided else place_cut(*scores, mistag_rate, signal_efficiency)
        edges, efficiencies = make_edges(variables[1], bins, equal_width=True), {}
        for name, score, x in zip(("Signal", "Background"), scores, variables, strict=True):
            total, squares = histogram(x.score, x.weight, edges)
            passing, passing_squares = histogram(x.score, x.weight * score.passes(cut), edges)
            total = np.where(total > 0, total, np.nan)
            trials = effective_trials(p := passing / total, passing_squares, squares, total)
            efficiencies[name] = np.stack([p, *wilson(p, trials, 1.0)])
        return cls(edges, efficiencies, xlabel).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the points, again if need be."""
        ax, half = one_axes(ax), np.diff(self.edges) / 2
        for (name, (p, low, high)), marker in zip(self.efficiencies.items(), "os", strict=False):
            errors = np.clip([p - low, high - p], 0, None)
            ax.errorbar(self.edges[:-1] + half, p, errors, half, fmt=marker, label=text(name))
        values = np.array([rows[0] for rows in self.efficiencies.values()])
        ax.set(xlabel=self.xlabel, ylabel="Efficiency", yscale="log", xlim=self.edges[[0, -1]])
        ax.set_ylim(values[values > 0].min(initial=0.1) / 3, 2.5)
        legend(ax, loc="upper center", ncols=2)
        self.ax_, self.figure_ = ax, ax.figure
        return self
