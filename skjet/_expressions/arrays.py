"""What evaluation needs of NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skjet._utils.validation import as_floats


def convert(given: Any, name: str) -> tuple[np.ndarray, str]:
    """The array as bool, float32, float64 or text, and NumPy's letter for the kind it had."""
    x = np.asanyarray(given.to_numpy() if hasattr(given, "to_numpy") else given)
    if np.ma.is_masked(x):
        if x.dtype.kind not in "biuf":
            raise ValueError(f"{name} has missing values. Fill them in or drop them.")
        x = x.filled(np.nan) if x.dtype.kind == "f" else as_floats(x)
    x = np.asarray(x)
    if x.dtype.kind in "OT":
        items = x.ravel().tolist()
        if len({isinstance(item, str | bytes) for item in items}) > 1:
            raise ValueError(f"{name} mixes text with other values. Fill them in or drop them.")
        x = np.array(items).reshape(x.shape) if items else x.astype("U1")
    match x.dtype.kind:
        case "b" | "U":
            return x, x.dtype.kind
        case "i" | "u":
            return x.astype(np.float64), "i"
        case "f":
            return cast(x, "float32" if x.itemsize <= 4 else "float64"), "f"
        case "S":
            return np.strings.decode(x, "utf-8"), "U"
    raise ValueError(f"{name} must hold numbers, booleans or text; its type is {x.dtype}.")


def check_shapes(variables: dict[str, np.ndarray]) -> None:
    """One variable must have the shape of the result, or (n,) and (n, 1) would make (n, n)."""
    shapes = {name: x.shape for name, x in variables.items() if x.ndim}
    if len(set(shapes.values())) < 2:
        return
    full = max(shapes.values(), key=lambda shape: sum(n != 1 for n in shape))
    for shape in shapes.values():
        if len(shape) != len(full) or any(
            n not in (1, m) for n, m in zip(shape, full, strict=True)
        ):
            raise ValueError(f"the shapes of the variables do not match: {shapes}.")


def cast(x: Any, dtype: str) -> np.ndarray:
    return np.asarray(x, dtype)


def constant(value: float, dtype: str, example: Any) -> np.ndarray:
    return np.asarray(value, dtype)


def any_known(condition: Any) -> bool:
    return bool(np.any(condition))


def function(name: str) -> Callable[..., Any]:
    return _clip if name == "clip" else getattr(np, name)


def _clip(x: np.ndarray, a_min: Any = None, a_max: Any = None) -> np.ndarray:
    return np.clip(x, a_min, a_max)
