"""Pipelines, searches and wrappers as the plain sequence of what they apply."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def flatten_chain(estimator: Any) -> list[Any]:
    """The fitted steps in the order that jets meet them. A wrapper comes before its contents."""
    if isinstance(estimator, FrozenEstimator):
        return flatten_chain(estimator.estimator)
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        return [inner for step in steps for inner in flatten_chain(step)]
    if hasattr(estimator, "best_estimator_"):
        return flatten_chain(winner_of(estimator))
    return [
        estimator,
        *(flatten_chain(estimator.estimator_) if hasattr(estimator, "estimator_") else []),
    ]


def winner_of(search: Any) -> Any:
    """A search's best estimator. Without any scores, that is merely its first candidate."""
    means = [x for name, x in search.cv_results_.items() if name.startswith("mean_test_")]
    # A search whose refit is a function has no best_score_.
    if np.isnan(getattr(search, "best_score_", [x[search.best_index_] for x in means])).all():
        raise ValueError(
            "The search's best score is NaN, so its best_estimator_ was never compared with the "
            "other candidates. Run it again with error_score='raise' to see what failed."
        )
    return search.best_estimator_


def network_of(estimator: Any) -> Any:
    network = flatten_chain(estimator)[-1]
    if not hasattr(network, "module_"):
        raise TypeError(
            f"This needs one of skjet's fitted networks, not a {type(network).__name__}."
        )
    return network


def computed_jet_fields(steps: list[Any]) -> set[str]:
    """The per-jet fields that these steps add, and which the jets therefore need not bring."""
    return {name for step in steps for name in getattr(step, "_jet_fields_out", list)()}


def transformed(estimator: Any, X: Any) -> Any:
    """The jets as they reach the last step."""
    for step in flatten_chain(estimator)[:-1]:
        X = X if hasattr(step, "estimator_") else step.transform(X)
    return X
