"""Distributions of the score, and of the background's mass."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skjet._jets.variables import jet_variable
from skjet._utils.validation import check_label_column, check_weights
from skjet.metrics._binning import make_edges
from skjet.metrics._discriminant import log_odds
from skjet.metrics._sample import Sample, check_values, split
from skjet.metrics._sculpting import mass_sculpting, place_cut, split_variable
from skjet.plotting._common import (
    axes_with_ratio,
    axis_label,
    by_name,
    draw_steps,
    histogram,
    legend,
    one_axes,
    scores_of,
    text,
    weighted,
)

_SATURATED = 700  # log-odds from a probability of zero, as forests give


@dataclass(eq=False)
class ScoreDistributionDisplay:
    """The score of each class, normalised to one. The outer bins hold the overflow.

    Attributes
    ----------
    edges : ndarray
    shares : dict
        By class, its share in each bin and that share's uncertainty.
    ax_, figure_ : matplotlib objects
    """

    edges: np.ndarray
    shares: dict[Any, np.ndarray]
    xlabel: str = "Score"

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        signal: Any = None,
        background: Any = None,
        **options: Any,
    ) -> Self:
        """Plot ln(p_S/p_B) of a fitted classifier. See :meth:`from_predictions`."""
        options.setdefault("xlabel", r"$\ln(p_\mathrm{S}/p_\mathrm{B})$")
        score = log_odds(estimator, X, signal, background)
        if (usual := score[np.abs(score) < _SATURATED]).size:
            score = score.clip(usual.min(), usual.max())
        return cls.from_predictions(y, score, **weighted(X, options))

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_score: Any,
        *,
        sample_weight: Any = None,
        bins: Any = 40,
        class_names: dict | None = None,
        xlabel: str = "Score",
        ax: Any = None,
    ) -> Self:
        """Plot scores. ``class_names`` maps labels to what the legend shows."""
        y = check_label_column(y_true, "y_true")
        jets = Sample(check_values(y_score, y, "y_score"), check_weights(sample_weight, len(y)))
        edges = make_edges(
            jets.take(np.flatnonzero(np.isfinite(jets.score))), bins, equal_width=True
        )
        shares = {}
        for label in np.unique(y).tolist():
            own = jets.take(np.flatnonzero(y == label))
            shares[(class_names or {}).get(label, label)] = _shares(own.score, own.weight, edges)
        return cls(edges, shares, xlabel).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the histograms, again if need be."""
        ax = one_axes(ax)
        for name, shares in self.shares.items():
            draw_steps(ax, self.edges, *shares, label=text(name))
        values = np.array([shares[0] for shares in self.shares.values()])
        limits = values[values > 0].min() / 2, values.max() * 5
        ax.set(xlabel=self.xlabel, ylabel="Fraction of jets", yscale="log", ylim=limits)
        ax.set_xlim(self.edges[[0, -1]])
        legend(ax, loc="upper center", ncols=min(len(self.shares), 5))
        self.ax_, self.figure_ = ax, ax.figure
        return self


@dataclass(eq=False)
class MassSculptingDisplay:
    """The background's mass before and after a cut on each tagger, and the ratio of the shapes.

    Attributes
    ----------
    edges : ndarray
    before : ndarray
        The share in each bin, and its uncertainty. The outer bins hold the overflow.
    after : dict
        The same by tagger.
    divergences : dict
        By tagger, :func:`skjet.metrics.mass_sculpting` with its default bins.
    ax_, ratio_ax_, figure_ : matplotlib objects
    """

    edges: np.ndarray
    before: np.ndarray
    after: dict[Any, np.ndarray]
    divergences: dict[Any, float]
    xlabel: str = axis_label("mass")

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        variable: Any = "mass",
        signal: Any = None,
        background: Any = None,
        **options: Any,
    ) -> Self:
        """Plot a fitted classifier, or a dict of them by name. See :meth:`from_predictions`."""
        options = {
            "signal": signal,
            "background": background,
            "xlabel": axis_label(variable),
        } | options
        scores = scores_of(estimator, X, signal, background)
        return cls.from_predictions(y, scores, jet_variable(X, variable), **weighted(X, options))

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_score: Any,
        mass: Any,
        *,
        sample_weight: Any = None,
        mistag_rate: float | None = None,
        signal_efficiency: float | None = None,
        bins: Any = 15,
        signal: Any = None,
        background: Any = None,
        xlabel: str = axis_label("mass"),
        ax: Any = None,
    ) -> Self:
        """Plot scores, or a dict of them by name, cut as in ``mass_sculpting``."""
        masses = split_variable(y_true, mass, sample_weight, signal, background)[1]
        edges, after, divergences = make_edges(masses, bins, equal_width=True), {}, {}
        options: dict[str, Any] = {
            "mistag_rate": mistag_rate,
            "signal_efficiency": signal_efficiency,
        }
        for name, score in by_name(y_score, "After the cut").items():
            signals, backgrounds = split(y_true, score, sample_weight, signal, background)
            passes = backgrounds.passes(place_cut(signals, backgrounds, **options))
            after[name] = _shares(masses.score, masses.weight * passes, edges)
            divergences[name] = mass_sculpting(
                y_true, score, mass, sample_weight, signal=signal, background=background, **options
            )
        before = _shares(masses.score, masses.weight, edges)
        return cls(edges, before, after, divergences, xlabel).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the histograms, again if need be. ``ax`` is one Axes, or a pair for the ratio."""
        main, ratio = axes_with_ratio(ax, True)
        main.stairs(self.before[0], self.edges, fill=True, color="0.85", label="No cut")
        reference = np.where(self.before[0] > 0, self.before[0], np.nan)
        for name, shares in self.after.items():
            label = f"{text(name) or 'After the cut'} (JSD {self.divergences[name]:.3f})"
            color = draw_steps(main, self.edges, *shares, label=label)
            if ratio is not None:
                draw_steps(ratio, self.edges, *(shares / reference), color=color)
        highest = max(shares[0].max() for shares in (self.before, *self.after.values()))
        main.set(ylabel="Fraction of background", xlim=self.edges[[0, -1]])
        main.set_ylim(0, highest * (1.25 + 0.13 * len(self.after)))
        (ratio or main).set_xlabel(self.xlabel)
        if ratio is not None:
            ratio.axhline(1, color="0.5", linewidth=1)
            ratio.set(yscale="log", ylim=(0.1, 20))
            ratio.set_ylabel("Ratio to\nno cut", loc="center")
        legend(main, loc="upper right")
        self.ax_, self.ratio_ax_, self.figure_ = main, ratio, main.figure
        return self


def _shares(values: np.ndarray, weight: np.ndarray, edges: np.ndarray) -> np.ndarray:
    sums, squares = histogram(values, weight, edges)
    return np.stack([sums, np.sqrt(squares)]) / (sums.sum() or 1)
