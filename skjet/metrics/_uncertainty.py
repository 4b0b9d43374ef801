"""Statistical uncertainties of rejections."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from skjet.metrics._rejection import rejection_at
from skjet.metrics._sample import ROUNDING, Cut, Sample, check_efficiency, split

ONE_SIGMA = 0.6827
_MIN_COMPARED_JETS = 5  # that pass each tagger; below this the normal approximation fails


class Interval(NamedTuple):
    """A value and the bounds of its confidence interval."""

    value: float
    low: float
    high: float


class Comparison(NamedTuple):
    """The ratio of two rejections, its interval, and the two-sided p-value of a ratio of one."""

    ratio: float
    low: float
    high: float
    p_value: float


def rejection_interval(
    y_true: Any,
    y_score: Any,
    signal_efficiency: float = 0.5,
    sample_weight: Any = None,
    *,
    signal: Any = None,
    background: Any = None,
    confidence: float = ONE_SIGMA,
) -> Interval:
    """:func:`background_rejection` with the uncertainty that comes from the size of the test set.

    It joins two Wilson intervals on effective numbers of jets: of the background that passes, and
    of the signal that places the cut. With no background left, ``high`` is infinite. Like the
    value, ``low`` never rises when another jet of positive weight passes.

    Examples
    --------
    With 156 background jets left, the rejection is known to 8%:

    >>> import numpy as np
    >>> from skjet.metrics import rejection_interval
    >>> y = np.repeat([1, 0, 0], [1000, 156, 15444])
    >>> [round(x) for x in rejection_interval(y, np.repeat([1, 2, 0], [1000, 156, 15444]))]
    [100, 92, 108]
    """
    check_efficiency(signal_efficiency)
    signals, backgrounds = split(y_true, y_score, sample_weight, signal, background)
    _, low, high = mistag_interval(signals, backgrounds, signal_efficiency, confidence)
    value = rejection_at(backgrounds, signals.cut(signal_efficiency), signal_efficiency)
    return Interval(
        value, min(1 / float(high), value), 1 / float(low) if low > ROUNDING else np.inf
    )


def compare_rejections(
    y_true: Any,
    y_score: Any,
    y_score_reference: Any,
    signal_efficiency: float = 0.5,
    sample_weight: Any = None,
    *,
    signal: Any = None,
    background: Any = None,
    confidence: float = ONE_SIGMA,
) -> Comparison:
    """The rejection of one tagger over that of a reference, on the same jets.

    Jets that fool both taggers cancel, so this can resolve a gain that separate intervals cannot.
    The variance of the ratio's logarithm is summed from each jet's influence on it. It covers the
    test set only; for the spread among trainings, see :func:`median_and_spread`.
    """
    check_efficiency(signal_efficiency)
    z = z_score(confidence)
    taggers = [
        split(y_true, score, sample_weight, signal, background)
        for score in (y_score, y_score_reference)
    ]
    for signals, backgrounds in taggers:
        _check_comparable(backgrounds, signals.cut(signal_efficiency))
    (mistag, ours), (reference, theirs) = (_influences(*t, signal_efficiency) for t in taggers)
    error = float(np.linalg.norm(ours / mistag - theirs / reference))
    ratio = reference / mistag
    p_value = 2 * ndtr(-abs(np.log(ratio)) / max(error, ROUNDING))
    return Comparison(
        *map(float, (ratio, ratio * np.exp(-z * error), ratio * np.exp(z * error), p_value))
    )


def mistag_change(
    before: tuple[Sample, Sample], after: tuple[Sample, Sample], efficiency: float
) -> tuple[float, float, float]:
    """ε_B under two scores of the same signal and background, and the error of the difference."""
    (old, first), (new, second) = (_influences(*jets, efficiency) for jets in (before, after))
    return old, new, float(np.linalg.norm(second - first))


def mistag_interval(
    signals: Sample, backgrounds: Sample, efficiency: Any, confidence: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ε_B and its bounds at each signal efficiency."""
    z, cut = z_score(confidence), signals.cut(efficiency)
    mistag = backgrounds.efficiency(cut)
    counted = wilson(mistag, backgrounds.trials(cut), z)[0], _upper_limit(backgrounds, cut, z)
    moved = [
        backgrounds.efficiency(signals.cut(np.maximum(bound, ROUNDING)))
        for bound in wilson(efficiency, signals.trials(cut), z)
    ]
    down, up = (np.hypot(a - mistag, b - mistag) for a, b in zip(counted, moved, strict=True))
    return mistag, np.maximum(mistag - down, 0), np.minimum(mistag + up, np.maximum(mistag, 1))


def wilson(p: Any, trials: Any, z: float) -> tuple[np.ndarray, np.ndarray]:
    p, k = np.clip(p, 0, 1), z**2 / trials
    centre, half = (p + k / 2) / (1 + k), np.sqrt(k * p * (1 - p) + k**2 / 4) / (1 + k)
    return centre - half, centre + half


def z_score(confidence: float) -> float:
    if not isinstance(confidence, Real) or not 0 < float(confidence) < 1:
        raise ValueError(f"confidence must be a fraction in (0, 1); got {confidence!r}.")
    return float(ndtri(0.5 + float(confidence) / 2))


def _upper_limit(sample: Sample, cut: Cut, z: float) -> np.ndarray:
    """Wilson's upper bound, if the jets that might also have passed are like the whole sample.

    Were they taken to be like those that did pass, one light jet would exclude more than none does.
    """
    p = np.clip(sample.efficiency(cut), 0, 1)
    passing, everything = sample.squares(cut) / sample.total**2, 1 / sample.effective_size
    # At a rate of p + d, the variance is variance + slope·d − everything·d². Solve d² = z² of that.
    variance = passing * (1 - p) ** 2 + np.maximum(everything - passing, 0) * p**2
    half_slope, curvature = (everything - 2 * passing) / 2, everything + z**-2
    return p + (half_slope + np.sqrt(half_slope**2 + curvature * variance)) / curvature


def _check_comparable(backgrounds: Sample, cut: Cut) -> None:
    mistag = backgrounds.efficiency(cut)
    passing = mistag * backgrounds.trials(cut)
    if passing < _MIN_COMPARED_JETS or mistag < backgrounds.resolution:
        raise ValueError(
            f"Only {passing:.1f} effective background jets pass, too few to compare taggers. Use "
            "more jets or a higher signal_efficiency."
        )


def _influences(
    signals: Sample, backgrounds: Sample, efficiency: float
) -> tuple[float, np.ndarray]:
    """ε_B, and what each signal and then each background jet adds to it."""
    cut = signals.cut(efficiency)
    mistag = float(backgrounds.efficiency(cut))
    window = np.clip(wilson(efficiency, signals.trials(cut), 3.0), ROUNDING, 1)
    slope = np.diff(backgrounds.efficiency(signals.cut(window)))[0] / np.diff(window)[0]
    of_signal, of_background = (
        sample.weight * (sample.passes(cut) - rate) / sample.total
        for sample, rate in ((signals, efficiency), (backgrounds, mistag))
    )
    return mistag, np.append(-slope * of_signal, of_background)
