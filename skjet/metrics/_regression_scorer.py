"""Scorers of regressors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skjet._utils.validation import check_weights
from skjet.metrics._regression import check_target, one_target, resolution, response
from skjet.metrics._scorer import WeightRouting, stopping_searches


def make_response_scorer(target: int | str | None = None) -> "RegressionScorer":
    """A ``scoring=`` argument that gives *minus* the distance of :func:`response` from 1.

    It works with any scikit-learn regressor. Jets are weighted by their field ``weight``; with
    metadata routing it asks for ``sample_weight``.

    Parameters
    ----------
    target : int or str, optional
        Among several targets, the position or the column name of the one to score. By default the
        score is the mean over them.
    """
    return RegressionScorer(_distance_from_one, target)


def make_resolution_scorer(target: int | str | None = None) -> "RegressionScorer":
    """As :func:`make_response_scorer`, for *minus* :func:`resolution`, so that more is better."""
    return RegressionScorer(resolution, target)


def _distance_from_one(y_true: Any, y_pred: Any, sample_weight: Any) -> Any:
    return abs(response(y_true, y_pred, sample_weight) - 1)


@dataclass(eq=False)
class RegressionScorer(WeightRouting):
    """Minus a loss of true and predicted values, as a function of an estimator and jets."""

    loss: Callable[..., Any]
    target: int | str | None = None
    weight_request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        with stopping_searches():
            true = check_target(one_target(y_true, self.target, y_true))
            weight = check_weights(self._weights(X, sample_weight), len(true))
        # Failures from here on are the candidate's own, and leave the others to compete.
        predicted = one_target(estimator.predict(X), self.target, y_true)
        return -float(
            np.mean(self.loss(y_true if self.target is None else true, predicted, weight))
        )
