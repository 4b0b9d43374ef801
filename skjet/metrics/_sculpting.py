"""How much a cut reshapes the background's mass."""

import warnings
from typing import Any

import numpy as np
from scipy.spatial.distance import jensenshannon
from sklearn.exceptions import UndefinedMetricWarning

from skjet.metrics._binning import bin_index, make_edges
from skjet.metrics._sample import Cut, Sample, check_efficiency, check_values, split

_DEFAULT_MISTAG_RATE = 0.05


def mass_sculpting(
    y_true: Any,
    y_score: Any,
    mass: Any,
    sample_weight: Any = None,
    *,
    mistag_rate: float | None = None,
    signal_efficiency: float | None = None,
    bins: Any = 10,
    signal: Any = None,
    background: Any = None,
) -> float:
    """The Jensen–Shannon divergence, in bits, of the background's mass before and after a cut.

    It is 0 for an unchanged shape and at most 1. With n jets passing, chance alone gives about
    0.18 (bins − 1)/n, so compare taggers at the same mistag rate.

    Parameters
    ----------
    y_true, y_score, sample_weight, signal, background
        As in :func:`background_rejection`.
    mass : array-like of shape (n_jets,)
        Or any other variable.
    mistag_rate, signal_efficiency : float, optional
        One of them places the cut. By default it keeps 5% of the background.
    bins : int or array of edges, default=10
        A number gives bins with equal shares of the background.

    Examples
    --------
    >>> from skjet.metrics import mass_sculpting
    >>> round(mass_sculpting([0, 0, 1], [0, 1, 2], [20, 170, 170], mistag_rate=0.5, bins=2), 4)
    0.3113
    """
    signals, backgrounds = split(y_true, y_score, sample_weight, signal, background)
    masses = split_variable(y_true, mass, sample_weight, signal, background)[1]
    cut = place_cut(signals, backgrounds, mistag_rate, signal_efficiency)
    index = bin_index(masses.score, make_edges(masses, bins))
    before, after = (
        np.bincount(index, masses.weight * kept).clip(min=0)
        for kept in (1, backgrounds.passes(cut))
    )
    if not after.any():
        message = "No background passes, so the sculpting is given as its bound, 1. Loosen the cut."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
        return 1.0
    return float(np.nan_to_num(jensenshannon(before, after, base=2)) ** 2)  # NaN: rounded below 0


def split_variable(
    y_true: Any, values: Any, sample_weight: Any, signal: Any, background: Any
) -> tuple[Sample, Sample]:
    values = check_values(values, np.asarray(y_true), "the variable")
    return split(y_true, values, sample_weight, signal, background)


def place_cut(
    signals: Sample, backgrounds: Sample, mistag_rate: float | None, signal_efficiency: float | None
) -> Cut:
    if signal_efficiency is None:
        mistag_rate = _DEFAULT_MISTAG_RATE if mistag_rate is None else mistag_rate
        check_efficiency(mistag_rate, "mistag_rate")
        return backgrounds.cut(mistag_rate, loosest=True)
    if mistag_rate is not None:
        raise ValueError("mistag_rate and signal_efficiency both place the cut. Pass only one.")
    check_efficiency(signal_efficiency)
    return signals.cut(signal_efficiency)
