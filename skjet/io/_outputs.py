"""All that a fitted estimator says about each jet, as named columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from skjet._utils.chain import flatten_chain, transformed
from skjet.metrics._discriminant import class_scores

Columns = dict[str, np.ndarray]


def outputs_of(estimator: Any, X: Any) -> Columns:
    last = flatten_chain(estimator)[-1]
    tasks = _jet_tasks(last)
    quantiles = getattr(getattr(last, "task_", None), "quantiles", ())
    inputs = transformed(estimator, X) if tasks or len(quantiles) else None
    if (points := _working_points(estimator)) is not None:
        columns = _with_passes(estimator, points, X)
    elif hasattr(estimator, "classes_"):
        columns = _scores(estimator.classes_, estimator.predict_proba(X))
    elif len(quantiles):
        columns = _of_task(last.task_, last._decoded(inputs))
    else:
        columns = _numbered("value", estimator.predict(X))
    results = last.predict_tasks(inputs) if tasks else {}
    for name, task in tasks.items():
        columns |= {f"{name}_{key}": x for key, x in _of_task(task, results[name]).items()}
    return columns


def no_outputs(estimator: Any) -> Columns:
    """The same columns for no jets, as far as they are known without any."""
    last = flatten_chain(estimator)[-1]
    if hasattr(estimator, "classes_"):
        columns = _scores(estimator.classes_, np.empty((0, len(estimator.classes_))))
    else:
        columns = _of_task(last.task_, last.task_._no_results()) if hasattr(last, "task_") else {}
    if (points := _working_points(estimator)) is not None:
        columns |= {f"passes_{name}": np.empty(0, bool) for name in points.thresholds_}
    for name, task in _jet_tasks(last).items():
        columns |= {f"{name}_{k}": x for k, x in _of_task(task, task._no_results()).items()}
    return columns


def _working_points(estimator: Any) -> Any:
    return next((step for step in flatten_chain(estimator) if hasattr(step, "passes")), None)


def _with_passes(estimator: Any, points: Any, X: Any) -> Columns:
    steps, inputs = flatten_chain(estimator), X
    before = steps[: steps.index(points)]
    for step in before:
        inputs = inputs if hasattr(step, "estimator_") else step.transform(inputs)
    logits = class_scores(points, inputs)  # once for both, unless a wrapper changes the scores
    is_wrapped = any(hasattr(step, "estimator_") for step in before)
    probabilities = estimator.predict_proba(X) if is_wrapped else softmax(logits, axis=1)
    passes = {f"passes_{n}": np.asarray(x) for n, x in points._passes(inputs, logits).items()}
    return _scores(estimator.classes_, probabilities) | passes


def _jet_tasks(network: Any) -> dict[str, Any]:
    tasks = getattr(network, "tasks_", {})
    return {name: task for name, task in tasks.items() if hasattr(task, "_no_results")}


def _of_task(task: Any, results: Mapping[str, Any]) -> Columns:
    if hasattr(task, "classes_") and "probabilities" in results:
        return _scores(task.classes_, results["probabilities"])
    columns: Columns = {}
    for key, values in results.items():
        if key == "quantiles" and hasattr(task, "quantiles"):
            for i, share in enumerate(task.quantiles):
                columns |= _numbered(f"quantile_{100 * share:g}".replace(".", "p"), values[..., i])
        elif np.asarray(values).dtype.kind in "biuf":
            columns |= _numbered(key, values)
    return columns


def _scores(classes: Any, probabilities: np.ndarray) -> Columns:
    return {f"score_{name}": x for name, x in zip(classes, probabilities.T, strict=True)}


def _numbered(name: str, values: Any) -> Columns:
    values = np.asarray(values)
    if values.ndim == 1:
        return {name: values}
    return {
        "_".join(map(str, (name, *index))): values[:, *index]
        for index in np.ndindex(values.shape[1:])
    }
