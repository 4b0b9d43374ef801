"""The outputs for which scikit-learn's pipelines and searches have no method."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from skjet._utils.chain import network_of, transformed


def predict_tasks(estimator: Any, X: Any) -> dict[str, Bunch]:
    """The results of a network's ``tasks``, through the pipeline, search or wrapper around it.

    Returns
    -------
    results : dict
        By the task's name, a Bunch of what :mod:`skjet.tasks` lists for it. Results for particles
        are jagged arrays in the order of ``X``, with None for padding and those cut away.
    """
    check_is_fitted(estimator)
    return network_of(estimator).predict_tasks(transformed(estimator, X))


def predict_quantiles(estimator: Any, X: Any) -> np.ndarray:
    """A regressor's ``quantiles`` along the last axis, through the pipeline or search around it."""
    check_is_fitted(estimator)
    if not hasattr(network := network_of(estimator), "predict_quantiles"):
        raise TypeError("A classifier has quantiles only in its tasks. Use skjet.predict_tasks.")
    return network.predict_quantiles(transformed(estimator, X))
