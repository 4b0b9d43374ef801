"""Checks on per-jet labels, targets and weights, and on parameters."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skjet._utils.chunks import thinned
from skjet._utils.sklearn_private import Interval

POSITIVE_INT = Interval(Integral, 1, None, closed="left")
_MISSING = ("nan", "<NA>")


def check_label_column(y: Any, name: str = "y") -> np.ndarray:
    """Labels as a NumPy array, none of them missing."""
    y = _unwrapped(y)
    missing = np.ma.getmaskarray(y) if np.ma.isMaskedArray(y) else np.False_
    y = np.asarray(y)
    if y.dtype.kind == "f":
        missing = missing | ~np.isfinite(y)
    elif y.dtype == object:
        absent = (label is None or str(label) in _MISSING for label in y.flat)
        missing = missing | np.fromiter(absent, bool, y.size)
    if missing.any():
        raise ValueError(
            f"{name} is NaN, inf or None for jet {missing.argmax()}. Drop or label it."
        )
    return y


def as_floats(values: Any) -> np.ndarray:
    """float64, with NaN for whatever is masked or None."""
    values = _unwrapped(values)
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(np.float64), np.nan)
    return np.asarray(values, np.float64)


def _unwrapped(values: Any) -> Any:
    """An awkward array as a NumPy one, in which None is masked."""
    return values.to_numpy() if hasattr(values, "to_list") and hasattr(values, "layout") else values


def check_weights(weight: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray:
    """Finite weights of either sign in float64; ones if there are none."""
    if weight is None:
        return np.ones(n_rows)
    weight = as_floats(weight)
    if weight.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weight.shape}, but there are {n_rows} jets.")
    if (bad := ~np.isfinite(weight)).any():
        raise ValueError(f"{name} is NaN or inf for jet {bad.argmax()}. Drop it or set it to 0.")
    return weight


def check_labels(y: Any, n_rows: int, names: tuple[str, str] = ("X", "y")) -> np.ndarray:
    _require(y, names)
    y = check_label_column(y, names[1])
    if y.ndim == 2 and y.shape[1] > 1:
        raise ValueError(
            f"{names[1]} has shape {y.shape}, but one label per jet is needed. For one-hot "
            f"labels, pass {names[1]}.argmax(axis=1)."
        )
    y = column_or_1d(y, warn=True)
    _check_length(y, n_rows, names, "labels")
    check_classification_targets(thinned(y))
    return y


def check_numbers(y: Any, n_rows: int, names: tuple[str, str] = ("X", "y")) -> np.ndarray:
    """One or several finite targets for each jet, in float64."""
    _require(y, names)
    try:
        y = as_floats(y)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{names[1]} must hold numbers; labels need a classifier.") from error
    if y.ndim not in (1, 2) or y.shape[1:] == (0,):
        raise ValueError(f"{names[1]} has shape {y.shape}, not (jets,) or (jets, targets).")
    _check_length(y, n_rows, names, "targets")
    if len(bad := np.argwhere(~np.isfinite(y))):
        raise ValueError(f"{names[1]} is NaN, infinity or None for jet {bad[0, 0]}. Drop that jet.")
    return y


def _require(y: Any, names: tuple[str, str]) -> None:
    if y is None:
        raise ValueError(f"fit requires {names[1]} to be passed, but the target y is None.")


def _check_length(y: np.ndarray, n_rows: int, names: tuple[str, str], what: str) -> None:
    if len(y) != n_rows:
        raise ValueError(
            f"{names[0]} has {n_rows} jets but {names[1]} has {len(y)} {what}: inconsistent "
            "numbers of samples. Apply the same selection to both."
        )


def positive_ints(values: Any, name: str, at_least: int = 0) -> tuple[int, ...]:
    """A number, or a flat sequence of numbers, as a tuple."""
    items = tuple(values) if isinstance(values, Sequence | np.ndarray) else (values,)
    if len(items) < at_least or not all(
        isinstance(item, Integral) and int(item) > 0 for item in items
    ):
        raise ValueError(f"{name} must hold positive integers; got {values!r}.")
    return tuple(map(int, items))
