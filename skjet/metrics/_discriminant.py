"""One score from the probabilities of several classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp

from skjet.metrics._labels import resolve_classes

_TINY = np.finfo(np.float64).tiny


def discriminant(
    probabilities: Any,
    classes: Any,
    signal: Any = None,
    background: Any = None,
    *,
    log_odds: bool = False,
) -> np.ndarray:
    """p_S / (p_S + Σ f·p_B), with the classes chosen by name.

    Parameters
    ----------
    probabilities : array-like of shape (n_jets, n_classes)
    classes : array-like of shape (n_classes,)
        The label of each column: the classifier's ``classes_``.
    signal : label or list of labels, optional
        Required unless the labels are 0 and 1, or booleans.
    background : label, list of labels or dict, optional
        By default, all the others. A dict gives each one's factor f, which is otherwise 1.
    log_odds : bool, default=False
        Return ln(p_S / Σ f·p_B), which ranks jets alike but never ties at 1.

    Examples
    --------
    >>> from skjet.metrics import discriminant
    >>> discriminant([[0.2, 0.4, 0.4]], ["b", "c", "light"], "b", {"c": 0.2, "light": 0.8}).round(3)
    array([0.333])
    """
    classes = np.asarray(classes)
    score = log_ratio(logarithms(probabilities, classes), classes, signal, background)
    return score if log_odds else expit(score)


def logarithms(probabilities: Any, classes: np.ndarray) -> np.ndarray:
    probabilities = np.asarray(probabilities, np.float64)
    if probabilities.shape[1:] != classes.shape or not (probabilities >= 0).all():
        raise ValueError(
            f"Probabilities are needed, with a column for each of {classes.tolist()}; got shape "
            f"{probabilities.shape} and a minimum of {probabilities.min(initial=0)}."
        )
    return np.log(probabilities + _TINY)


def class_scores(estimator: Any, X: Any) -> np.ndarray:
    """Each class's log-probability, up to a shift for each jet. Unlike p, it does not saturate."""
    classes = np.asarray(estimator.classes_)
    if len(classes) == 2 and hasattr(estimator, "decision_function"):
        decision = np.asarray(estimator.decision_function(X), np.float64)
        return np.stack([np.zeros_like(decision), decision], axis=1)
    if not hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.decision_function(X), np.float64)
    return logarithms(estimator.predict_proba(X), classes)


def log_ratio(scores: np.ndarray, classes: np.ndarray, signal: Any, background: Any) -> np.ndarray:
    """ln(p_S / Σ f·p_B) from :func:`class_scores`."""
    above, below = (_log_sum(scores, f) for f in class_factors(classes, signal, background))
    return above - below


def _log_sum(scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
    terms = scores[:, factors > 0] + np.log(factors[factors > 0])
    return terms[:, 0] if terms.shape[1] == 1 else logsumexp(terms, axis=1)


def log_odds(estimator: Any, X: Any, signal: Any, background: Any) -> np.ndarray:
    return log_ratio(class_scores(estimator, X), np.asarray(estimator.classes_), signal, background)


def class_factors(classes: np.ndarray, signal: Any, background: Any) -> list[np.ndarray]:
    """The factor on each class's probability in the numerator, and in the denominator."""
    factors = []
    for given, labels in zip(
        (signal, background), resolve_classes(classes, signal, background), strict=True
    ):
        by_label = given if isinstance(given, Mapping) else dict.fromkeys(labels, 1.0)
        if not all(0 < factor < np.inf for factor in by_label.values()):
            raise ValueError(
                f"The factors must be positive; got {given}. Leave out unwanted classes."
            )
        factors.append(np.array([by_label.get(label, 0.0) for label in classes.tolist()], float))
    return factors
