"""Checks on per-jet labels and weights, shared by classifiers and metrics."""

from typing import Any

import numpy as np

_MISSING = ("nan", "<NA>")


def check_label_column(y: Any, name: str = "y") -> np.ndarray:
    """Labels as a NumPy array, none of them missing."""
    y = _unwrapped(y)
    missing = np.ma.getmaskarray(y) if np.ma.isMaskedArray(y) else np.False_
    y = np.asarray(y)
    if y.dtype.kind == "f":
        missing = missing | ~np.isfinite(y)
    elif y.dtype == object:
        missing = missing | np.array([label is None or str(label) in _MISSING for label in y.flat])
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
