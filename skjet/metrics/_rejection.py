"""Single numbers from the ROC curve."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from skjet.metrics._sample import ROUNDING, Cut, Sample, check_efficiency, split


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
    The result is finite, and never rises as more background weight passes. If less than one jet
    passes, it is that of one jet, the lightest, with a warning: the sample cannot show more.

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
    signals, backgrounds = split(y_true, y_score, sample_weight, signal, background)
    cut = signals.near_efficiency(signal_efficiency).cut(signal_efficiency)
    return rejection_at(backgrounds, cut, signal_efficiency)


def efficiency_at_mistag(
    y_true: Any,
    y_score: Any,
    mistag_rate: float = 0.01,
    sample_weight: Any = None,
    *,
    signal: Any = None,
    background: Any = None,
) -> float:
    """ε_S where a cut on the score keeps a given fraction of the background.

    The other parameters, and the interpolation, are those of :func:`background_rejection`.

    Examples
    --------
    >>> from skjet.metrics import efficiency_at_mistag
    >>> efficiency_at_mistag([0, 1, 0, 1, 0, 0], [0.9, 0.8, 0.7, 0.6, 0.2, 0.1], 0.25)
    0.5
    """
    check_efficiency(mistag_rate, "mistag_rate")
    signals, backgrounds = split(y_true, y_score, sample_weight, signal, background)
    if mistag_rate == 1:
        return 1.0
    if mistag_rate * backgrounds.effective_size < 1 - ROUNDING:
        warnings.warn(
            f"{backgrounds.effective_size:.0f} effective background jets cannot resolve a mistag "
            f"rate of {mistag_rate}. Use more jets or a higher rate.",
            UndefinedMetricWarning,
            stacklevel=2,
        )
    cut = backgrounds.near_efficiency(mistag_rate).cut(mistag_rate, loosest=True)
    return float(signals.between(cut.value, cut.value).efficiency(cut))


def weighted_auc(
    y_true: Any,
    y_score: Any,
    sample_weight: Any = None,
    *,
    signal: Any = None,
    background: Any = None,
) -> float:
    """The area under the ROC curve, for weights of either sign.

    It is the weighted share of signal–background pairs that are ranked correctly, with ties
    counting half. The parameters are those of :func:`background_rejection`.

    Examples
    --------
    >>> from skjet.metrics import weighted_auc
    >>> weighted_auc([0, 0, 0, 1], [0.9, 0.9, 0.1, 0.5], sample_weight=[2, -1, 3, 1])
    0.75
    """
    signals, backgrounds = split(y_true, y_score, sample_weight, signal, background)
    signals = signals.take(np.argsort(signals.score))  # sorted queries search far faster
    outranked = backgrounds.efficiency(Cut(signals.score, 0.5))
    return float(1 - signals.weight @ outranked / signals.total)


def significance_improvement(
    y_true: Any,
    y_score: Any,
    signal_efficiency: float | None = None,
    sample_weight: Any = None,
    *,
    signal: Any = None,
    background: Any = None,
    max_relative_error: float = 0.2,
) -> float:
    """ε_S/√ε_B, the factor by which a cut raises S/√B.

    Without a ``signal_efficiency`` it is the largest over all cuts. ε_B then counts as no less than
    the rate that the sample measures to ``max_relative_error``, by default that of 25 effective
    jets; below it, the largest would be a fluctuation. The other parameters are those of
    :func:`background_rejection`.
    """
    if signal_efficiency is not None:
        classes = {"signal": signal, "background": background}
        rejection = background_rejection(
            y_true, y_score, signal_efficiency, sample_weight, **classes
        )
        return signal_efficiency * rejection**0.5
    check_efficiency(max_relative_error, "max_relative_error")
    signals, backgrounds = split(y_true, y_score, sample_weight, signal, background)
    cuts = Cut(np.unique(signals.score), 1.0)
    measurable = min(1 / (backgrounds.effective_size * max_relative_error**2), 1)
    mistag = np.maximum(backgrounds.efficiency(cuts), measurable)
    return float(np.max(signals.efficiency(cuts) / np.sqrt(mistag), initial=1.0))


def rejection_at(backgrounds: Sample, cut: Cut, signal_efficiency: float) -> float:
    mistag = float(backgrounds.between(cut.value, cut.value).efficiency(cut))
    if mistag * backgrounds.effective_size >= 1:  # above any resolution, and quicker to tell
        return 1 / mistag
    if mistag >= backgrounds.resolution * (1 - ROUNDING):
        return 1 / max(mistag, backgrounds.resolution)
    warnings.warn(
        f"No background is left at a signal efficiency of {signal_efficiency}, or less than one "
        f"jet's worth, so the rejection is given as {1 / backgrounds.resolution:.0f}, the largest "
        "that these jets can show. Use more jets or a higher efficiency.",
        UndefinedMetricWarning,
        stacklevel=3,
    )
    return 1 / backgrounds.resolution
