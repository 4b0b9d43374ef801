"""Getting weights and a validation set to the last step of whatever is wrapped."""

from typing import Any

from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter


def last_step(estimator: Any) -> Any:
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def fit_with(estimator: Any, X: Any, y: Any, given: dict[str, Any]) -> None:
    """Whether or not the user has turned metadata routing on."""
    last = last_step(estimator)
    given = {} if isinstance(last, FrozenEstimator) else given
    # Only routing takes X_val through transformers, and anything into a search's pipeline.
    searches_pipeline = _is_search(last) and isinstance(last.estimator, Pipeline)
    routed = ("X_val" in given and last is not estimator) or (bool(given) and searches_pipeline)
    with config_context(enable_metadata_routing=routed):
        if routed:
            _request(estimator, list(given))
        prefix = "" if routed else _path_to_last(estimator)
        estimator.fit(X, y, **{prefix + name: value for name, value in given.items()})


def _is_search(estimator: Any) -> bool:
    return hasattr(estimator, "cv") and hasattr(estimator, "estimator")


def _path_to_last(estimator: Any) -> str:
    if not isinstance(estimator, Pipeline):
        return ""
    name, step = estimator.steps[-1]
    return f"{name}__{_path_to_last(step)}"


def _request(estimator: Any, names: list[str], wanted: bool = True) -> None:
    """The last step asks for these arguments, and the steps before it decline them."""
    if isinstance(estimator, Pipeline):
        if wanted and "X_val" in names:
            estimator.set_params(transform_input=["X_val"])
        for place, (_, step) in enumerate(estimator.steps, 1):
            _request(step, names, wanted and place == len(estimator.steps))
    elif _is_search(estimator):
        _request(estimator.estimator, names, wanted)
    elif hasattr(type(estimator), "set_fit_request"):
        known = [name for name in names if has_fit_parameter(estimator, name)]
        estimator.set_fit_request(**dict.fromkeys(known, wanted))
