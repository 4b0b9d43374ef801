"""Rejection against efficiency."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skjet.metrics._sample import ROUNDING, split
from skjet.metrics._uncertainty import ONE_SIGMA, mistag_interval
from skjet.plotting._common import axes_with_ratio, by_name, legend, scores_of, text, weighted

_MIN_PASSING = 3  # effective background jets; a curve ends where fewer are left


@dataclass(eq=False)
class RejectionCurveDisplay:
    """Background rejection against signal efficiency, with bands and ratios to the first tagger.

    Bands are those of :func:`skjet.metrics.rejection_interval`. In the ratio panel each band is
    that tagger's own; to test a difference, use :func:`skjet.metrics.compare_rejections`.

    Attributes
    ----------
    efficiency : ndarray
    curves : dict
        By name, the rejection and its lower and upper bound: ``(3, len(efficiency))``.
    ax_, ratio_ax_, figure_ : matplotlib objects
    """

    efficiency: np.ndarray
    curves: dict[Any, np.ndarray]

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
        """Plot a fitted classifier, or a dict of them by name. See :meth:`from_predictions`."""
        scores = scores_of(estimator, X, signal, background)
        return cls.from_predictions(
            y, scores, signal=signal, background=background, **weighted(X, options)
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_score: Any,
        *,
        sample_weight: Any = None,
        signal: Any = None,
        background: Any = None,
        confidence: float = ONE_SIGMA,
        ax: Any = None,
    ) -> Self:
        """Plot scores, or a dict of them by name. ``ax`` is one Axes, or a pair for the ratio."""
        efficiency, curves = np.linspace(0.02, 1, 197), {}
        for name, score in by_name(y_score).items():
            signals, backgrounds = split(y_true, score, sample_weight, signal, background)
            mistag, low, high = mistag_interval(signals, backgrounds, efficiency, confidence)
            known = mistag * backgrounds.trials(signals.cut(efficiency)) >= _MIN_PASSING
            known &= mistag >= backgrounds.resolution
            curves[name] = np.where(known, 1 / np.maximum([mistag, high, low], ROUNDING), np.nan)
        return cls(efficiency, curves).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves, again if need be."""
        main, ratio = axes_with_ratio(ax, len(self.curves) > 1)
        reference = next(iter(self.curves.values()))
        for name, curve in self.curves.items():
            color = self._draw(main, curve, label=text(name))
            if ratio is not None:
                self._draw(ratio, curve / reference[0], color=color)
        values = np.array([curve[0] for curve in self.curves.values()])
        shown = self.efficiency[np.isfinite(values).any(axis=0)]
        main.set(yscale="log", ylabel=r"Background rejection $1/\varepsilon_\mathrm{B}$")
        main.set(
            xlim=(np.floor(10 * shown.min(initial=0.9)) / 10, 1),
            ylim=(1, 3 * np.nanmax(values, initial=1)),
        )
        (ratio or main).set_xlabel(r"Signal efficiency $\varepsilon_\mathrm{S}$")
        if ratio is not None:
            ratios = values / reference[0]
            ratio.set(ylim=(0.7 * np.nanmin(ratios, initial=1), 1.5 * np.nanmax(ratios, initial=1)))
            ratio.set_ylabel("Ratio", loc="center")
        legend(main)
        self.ax_, self.ratio_ax_, self.figure_ = main, ratio, main.figure
        return self

    def _draw(self, ax: Any, curve: np.ndarray, **style: Any) -> Any:
        color = ax.plot(self.efficiency, curve[0], **style)[0].get_color()
        ax.fill_between(self.efficiency, *curve[1:], color=color, alpha=0.2, linewidth=0)
        return color
