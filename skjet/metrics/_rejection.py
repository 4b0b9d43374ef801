"""Background rejection at a fixed signal efficiency."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from skjet._validation import as_floats, check_label_column, check_weights
from skjet.metrics._labels import resolve_classes

_ROUNDING = 1e-12  # of a cumulative sum of weights, relative to their total


def background_rejection(
    y_true: Any,
    y_score: Any,
    signal_efficiency: float = 0.5,
    sample_weight: Any = None,
    *,
    signal: Any = None,
    background: Any = None,
) -> float:
    """1/ε_B where a cut on the score keeps a given fraction of the signal.

    The ROC curve is interpolated linearly, so jets with equal scores pass in equal proportion.
    If no background passes, the result is the effective number of background jets,
    (Σw)²/Σw², with a warning: the sample cannot show a larger rejection.

    Parameters
    ----------
    y_true : array-like of shape (n_jets,)
    y_score : array-like of shape (n_jets,)
        Higher for signal. Prefer ``decision_function`` to probabilities, which can tie at 1.
    signal_efficiency : float in (0, 1], default=0.5
    sample_weight : array-like of shape (n_jets,), optional
        May be negative.
    signal : label or list of labels, optional
        Required unless the labels are 0 and 1, or booleans.
    background : label or list of labels, optional
        By default, all the others. Jets of neither kind are ignored.

    Examples
    --------
    >>> from skjet.metrics import background_rejection
    >>> background_rejection([0, 1, 0, 1, 0, 0], [0.9, 0.8, 0.7, 0.6, 0.2, 0.1])
    4.0
    """
    check_efficiency(signal_efficiency)
    y_true, score = check_label_column(y_true, "y_true"), as_floats(y_score)
    if y_true.ndim != 1 or score.shape != y_true.shape:
        raise ValueError(
            f"y_true and y_score need one value per jet, but have shapes {y_true.shape} and "
            f"{score.shape}. From predict_proba, pass the signal's column."
        )
    if (bad := np.isnan(score)).any():
        raise ValueError(f"y_score is NaN for jet {bad.argmax()}. Drop the jet or mend its score.")
    weight = check_weights(sample_weight, len(score))
    is_signal, is_background = (
        np.isin(y_true, labels) for labels in resolve_classes(np.unique(y_true), signal, background)
    )
    for role, members in (("signal", is_signal), ("background", is_background)):
        if weight[members].sum() <= 0:
            raise ValueError(f"The {role} weights must have a positive sum. Check sample_weight.")
    cut, share = _threshold(score[is_signal], weight[is_signal], signal_efficiency)
    score, weight = score[is_background], weight[is_background]
    passing = weight[score > cut].sum() + share * weight[score == cut].sum()
    if passing > _ROUNDING * weight.sum():
        return float(weight.sum() / passing)
    bound = float(weight.sum() ** 2 / np.square(weight).sum())
    warnings.warn(
        f"No background is left at a signal efficiency of {signal_efficiency}, so the rejection "
        f"is given as its bound, the {bound:.0f} effective background jets. Use more jets or a "
        "higher efficiency.",
        UndefinedMetricWarning,
        stacklevel=2,
    )
    return bound


def check_efficiency(efficiency: Any) -> None:
    if not isinstance(efficiency, Real) or not 0 < float(efficiency) <= 1:
        raise ValueError(f"signal_efficiency must be a fraction in (0, 1]; got {efficiency!r}.")


def _threshold(score: np.ndarray, weight: np.ndarray, efficiency: float) -> tuple[float, float]:
    """The tightest cut that reaches the efficiency, and the share of jets at it that must pass."""
    order = np.argsort(score)[::-1]
    score, passed = score[order], np.cumsum(weight[order])
    ends = np.flatnonzero(np.append(score[1:] != score[:-1], True))
    reached = passed[ends] / passed[-1]
    # With negative weights the curve can cross more than once; the first crossing counts.
    first = int(np.argmax(reached >= efficiency * (1 - _ROUNDING)))
    before = reached[first - 1] if first else 0.0
    return score[ends[first]], min(1.0, (efficiency - before) / (reached[first] - before))
