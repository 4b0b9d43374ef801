"""How well a regressor measures a positive quantity, such as a jet's pT or mass."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from skjet._utils.validation import as_floats, check_weights
from skjet.metrics._binning import bin_index, make_edges
from skjet.metrics._sample import Sample, effective_trials
from skjet.metrics._uncertainty import ONE_SIGMA, Interval, wilson, z_score

_LEVELS = np.array([0.16, 0.5, 0.84])
_MIN_JETS_IN_BIN = 10  # effective; with fewer, the 16% and 84% points are just the extremes
_FIGURES = ["response", "response_error", "resolution", "resolution_error"]


def response(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
    """The median of predicted over true. It is 1 if there is no bias.

    If the target is a correction such as ``gen_pt / jet_pt``, this is the response of the
    corrected jets, and ``y_pred=1`` gives that of the uncorrected ones.

    Parameters
    ----------
    y_true : array-like of shape (n_jets,) or (n_jets, n_targets)
        Positive values.
    y_pred : array-like of the same shape, or one number for all jets
    sample_weight : array-like of shape (n_jets,), optional
        Weights may be negative.

    Returns
    -------
    float, or ndarray of shape (n_targets,) if there are several

    Examples
    --------
    >>> from skjet.metrics import response
    >>> response([100, 50, 20], [90, 55, 10])
    0.9
    """
    return _per_target([_quantiles(r)[1] for r in _ratios(y_true, y_pred, sample_weight)])


def resolution(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
    """Half the distance from the 16% to the 84% point of predicted over true, over its median.

    Scaling all predictions leaves it unchanged. It is infinite if the median is not positive. The
    arguments are those of :func:`response`.
    """
    ratios = _ratios(y_true, y_pred, sample_weight)
    return _per_target([_relative_width(*_quantiles(ratio)) for ratio in ratios])


def response_in_bins(
    y_true: Any, y_pred: Any, values: Any, sample_weight: Any = None, *, bins: Any = 8
) -> pd.DataFrame:
    """:func:`response` and :func:`resolution` of one target, in bins of a variable.

    Parameters
    ----------
    y_true, y_pred, values : array-like of shape (n_jets,)
        ``values`` is the variable.
    sample_weight : array-like of shape (n_jets,), optional
    bins : int or array-like, default=8
        A number of bins of equal weight, or their edges. The outer bins hold the overflow.

    Returns
    -------
    table : DataFrame
        For each bin its edges ``low`` and ``high``, and ``response`` and ``resolution`` with their
        statistical uncertainties ``response_error`` and ``resolution_error``. These are NaN in a
        bin of fewer than 10 effective jets.
    """
    ratio, *others = _ratios(y_true, y_pred, sample_weight)
    if others:
        raise ValueError("y_true has several targets. Pass one column of it and of y_pred.")
    values = _columns(values, "values")
    if values.shape != (len(ratio.score), 1):
        raise ValueError(f"values must be one number for each of the {len(ratio.score)} jets.")
    edges = make_edges(Sample(values[:, 0], ratio.weight), bins)
    index = bin_index(values[:, 0], edges)
    ends = np.cumsum(np.bincount(index, minlength=len(edges) - 1))
    rows = [_with_errors(ratio.take(jets)) for jets in np.split(np.argsort(index), ends[:-1])]
    table = pd.DataFrame({"low": edges[:-1], "high": edges[1:]})
    return table.join(pd.DataFrame(rows, columns=_FIGURES))


def interval_coverage(
    y_true: Any, low: Any, high: Any, sample_weight: Any = None, *, confidence: float = ONE_SIGMA
) -> Interval:
    """The share of jets whose true value lies from ``low`` to ``high``, with its Wilson interval.

    Predicted 16% and 84% quantiles should cover 0.68. For several targets, all three arguments have
    a column for each, and the result holds arrays.

    Examples
    --------
    >>> from skjet.metrics import interval_coverage
    >>> [round(x, 2) for x in interval_coverage([1, 2, 3, 9], [0, 1, 2, 3], [2, 3, 4, 5])]
    [0.75, 0.5, 0.9]
    """
    true = _columns(y_true, "y_true")
    low, high = _matching(y_true, low, "low"), _matching(y_true, high, "high")
    if (crossed := (low > high).any(axis=1)).any():
        raise ValueError(f"low is above high for jet {crossed.argmax()}. Are the two swapped?")
    weight, inside = _weights(sample_weight, len(true)), (low <= true) & (true <= high)
    share = weight @ inside / weight.sum()
    trials = effective_trials(share, weight**2 @ inside, weight @ weight, weight.sum())
    return Interval(*map(_per_target, (share, *wilson(share, trials, z_score(confidence)))))


def one_target(y: Any, target: Any, y_true: Any) -> Any:
    """The column of ``y`` at a position, or at that of a name among the columns of ``y_true``."""
    if target is None:
        return y
    names, n_targets = list(getattr(y_true, "columns", ())), _columns(y_true, "y_true").shape[1]
    position = names.index(target) if target in names else target
    if not isinstance(position, Integral) or position not in range(n_targets):
        raise ValueError(f"target must be one of {names or list(range(n_targets))}: {target!r}.")
    if np.ndim(y) < 2 and n_targets > 1:  # a stand-in for that target alone, such as 1
        return y
    return _matching(y_true, y, "y_pred")[:, int(position)]


def check_target(y_true: Any) -> np.ndarray:
    """With a column for each target."""
    true = _columns(y_true, "y_true")
    if (bad := (true <= 0).any(axis=1)).any():
        raise ValueError(
            f"y_true is not positive for jet {bad.argmax()}, so predicted over true means nothing. "
            "Drop jets without a true value, or undo any logarithm or shift of the target."
        )
    return true


def _ratios(y_true: Any, y_pred: Any, sample_weight: Any) -> list[Sample]:
    ratios = _matching(y_true, y_pred, "y_pred") / check_target(y_true)
    weight = _weights(sample_weight, len(ratios))
    return [Sample(ratio, weight) for ratio in ratios.T]


def _columns(given: Any, name: str) -> np.ndarray:
    values = as_floats(given)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(
            f"{name} must have the shape (jets,) or (jets, targets), with at least one jet; got "
            f"{values.shape}."
        )
    values = values.reshape(len(values), -1)
    if (bad := ~np.isfinite(values).all(axis=1)).any():
        raise ValueError(f"{name} is NaN or inf for jet {bad.argmax()}. Drop or mend it.")
    return values


def _matching(y_true: Any, given: Any, name: str) -> np.ndarray:
    shape = _columns(y_true, "y_true").shape
    if hasattr(y_true, "columns") and set(getattr(given, "columns", ())) == set(y_true.columns):
        given = given[y_true.columns]
    values = _columns(np.full(shape, given) if np.isscalar(given) else given, name)
    if values.shape != shape:
        raise ValueError(f"y_true has {shape} jets and targets, but {name} has {values.shape}.")
    return values


def _weights(sample_weight: Any, n_jets: int) -> np.ndarray:
    weight = check_weights(sample_weight, n_jets)
    if weight.sum() <= 0:
        raise ValueError("The weights must have a positive sum. Check sample_weight.")
    return weight


def _per_target(values: Any) -> Any:
    return float(values[0]) if len(values) == 1 else np.asarray(values)


def _quantiles(ratio: Sample, levels: np.ndarray = _LEVELS) -> np.ndarray:
    """Midway between two jets where a level falls between them, as a median is."""
    return (ratio.cut(1 - levels).value + ratio.cut(1 - levels, loosest=True).value) / 2


def _relative_width(low: float, median: float, high: float) -> float:
    return (high - low) / 2 / median if median > 0 else np.inf


def _with_errors(ratio: Sample) -> list[float]:
    if ratio.total <= 0 or ratio.effective_size < _MIN_JETS_IN_BIN * (1 - 1e-9):
        return [np.nan] * len(_FIGURES)
    low, median, high = _quantiles(ratio)
    width = _relative_width(low, median, high)
    # A quantile is as uncertain as the share of jets below it, which is binomial.
    shares = wilson(_LEVELS, ratio.trials(ratio.cut(1 - _LEVELS)), 1.0)
    errors = (_quantiles(ratio, shares[1]) - _quantiles(ratio, shares[0])) / 2
    if median <= 0:
        return [median, errors[1], width, np.nan]
    odds = np.sqrt(_LEVELS / (1 - _LEVELS))
    correlation = np.minimum.outer(odds, odds) / np.maximum.outer(odds, odds)
    shifts = errors * np.array([-0.5, -width, 0.5]) / median
    return [median, errors[1], width, np.sqrt(shifts @ correlation @ shifts)]
