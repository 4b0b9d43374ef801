"""A regressor's response and resolution against a variable."""

from dataclasses import dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd

from skjet._jets.variables import jet_variable
from skjet.metrics._regression import one_target, response_in_bins
from skjet.plotting._common import axis_label, by_name, legend, pyplot, text, weighted


@dataclass(eq=False)
class ResponseDisplay:
    """The response, above, and the resolution, below, in bins of a variable.

    Attributes
    ----------
    tables : dict
        By legend entry, the result of :func:`skjet.metrics.response_in_bins`.
    ax_, resolution_ax_, figure_ : matplotlib objects
    """

    tables: dict[Any, pd.DataFrame]
    xlabel: str = "Variable"

    @classmethod
    def from_estimator(
        cls, estimators: Any, X: Any, y: Any, *, variable: Any = "pt", **options: Any
    ) -> Self:
        """Plot a fitted regressor, or a dict of them by name. See :meth:`from_predictions`.

        In a dict, predictions may stand for a regressor: if ``y`` is a correction such as
        ``gen_pt / jet_pt``, add ``"uncorrected": 1``. ``variable`` is as in
        :func:`skjet.jet_variable`.
        """
        predictions = {
            name: entry.predict(X) if hasattr(entry, "predict") else entry
            for name, entry in by_name(estimators).items()
        }
        options = weighted(X, {"xlabel": axis_label(variable)} | options)
        return cls.from_predictions(y, predictions, jet_variable(X, variable), **options)

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_pred: Any,
        values: Any,
        *,
        sample_weight: Any = None,
        bins: Any = 8,
        target: int | str | None = None,
        xlabel: str = "Variable",
        ax: Any = None,
    ) -> Self:
        """Plot predictions, or a dict of them by name, in bins of ``values``.

        ``target`` is the position or the column name of one among several targets. ``ax`` is a
        pair of axes.
        """
        true = one_target(y_true, target, y_true)
        if np.ndim(true) == 2 and np.shape(true)[1] > 1:
            raise ValueError("There are several targets. Choose one with target=.")
        tables = {
            name: response_in_bins(
                true, one_target(predicted, target, y_true), values, sample_weight, bins=bins
            )
            for name, predicted in by_name(y_pred).items()
        }
        return cls(tables, xlabel).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the points, again if need be."""
        if ax is None:
            figure, ax = pyplot().subplots(2, sharex=True, layout="constrained")
            figure.align_ylabels()
        if np.size(ax) != 2:
            raise ValueError("ax must be two axes, for the response and for the resolution.")
        above, below = ax
        for (name, table), marker in zip(self.tables.items(), cycle("osD^v")):
            half = (table["high"] - table["low"]) / 2
            for axes, column in ((above, "response"), (below, "resolution")):
                points = table["low"] + half, table[column], table[f"{column}_error"], half
                axes.errorbar(*points, fmt=marker, label=text(name))
        above.axhline(1, color="0.5", linestyle=":", zorder=0)
        above.set(ylabel="Response")
        below.set(xlabel=self.xlabel, ylabel="Resolution", ylim=(0, 1.1 * below.get_ylim()[1]))
        legend(above, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        self.ax_, self.resolution_ax_, self.figure_ = above, below, above.figure
        return self
