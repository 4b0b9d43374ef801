"""What evaluation needs of torch tensors.

ONNX lacks several functions, ONNX Runtime lacks more in float64, and some that they have treat
NaN or small numbers differently from NumPy. Those are written here in terms of the others.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, where

from skjet._expressions import arrays


def convert(x: Tensor, name: str) -> tuple[Tensor, str]:
    """The tensor as bool, float32 or float64, and NumPy's letter for the kind it had."""
    if x.is_complex():
        raise ValueError(f"{name} must hold real numbers or booleans; its type is {x.dtype}.")
    if x.dtype == torch.bool:
        return x, "b"
    if x.is_floating_point():
        return x if x.dtype == torch.float64 else x.float(), "f"
    return x.double(), "i"


def check_shapes(variables: dict[str, Any]) -> None:
    if not torch.compiler.is_compiling():
        arrays.check_shapes(variables)


def cast(x: Tensor, dtype: str) -> Tensor:
    return x.to(getattr(torch, dtype))


def constant(value: float, dtype: str, example: Tensor) -> Tensor:
    """With as many elements as the example: optimisers of graphs take a scalar 1e-9 for 0."""
    scalar = torch.tensor(value, dtype=getattr(torch, dtype), device=example.device)
    return scalar.expand(example.shape)


def any_known(condition: Tensor) -> bool:
    """The values in a graph that is being traced are not known."""
    return not torch.compiler.is_compiling() and bool(condition.any())


def function(name: str) -> Callable[..., Any]:
    return _WRITTEN_OUT.get(name) or getattr(torch, name)


def _like(value: float, x: Tensor) -> Tensor:
    """The exporter would round a Python number to float32."""
    return torch.tensor(value, dtype=x.dtype, device=x.device)


def _isnan(x: Tensor) -> Tensor:
    return x != x


def _isinf(x: Tensor) -> Tensor:
    return x.abs() == math.inf


def _is_negative(x: Tensor) -> Tensor:
    """Also true of -0."""
    return (x < 0) | (1 / x < 0)


def _minimum(a: Tensor, b: Tensor) -> Tensor:
    return where((a < b) | _isnan(a), a, b)


def _maximum(a: Tensor, b: Tensor) -> Tensor:
    return where((a > b) | _isnan(a), a, b)


def _clip(x: Tensor, a_min: Tensor | None = None, a_max: Tensor | None = None) -> Tensor:
    x = x if a_min is None else _maximum(x, a_min)
    return x if a_max is None else _minimum(x, a_max)


def _nan_to_num(
    x: Tensor, nan: Tensor | None = None, posinf: Tensor | None = None, neginf: Tensor | None = None
) -> Tensor:
    largest = _like(torch.finfo(x.dtype).max, x)
    result = where(_isnan(x), _like(0, x) if nan is None else nan, x)
    result = where(x == math.inf, largest if posinf is None else posinf, result)
    return where(x == -math.inf, -largest if neginf is None else neginf, result)


def _divmod(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    rest = torch.fmod(a, b)
    quotient = torch.round((a - rest) / b)
    overshot = (rest != 0) & ((rest < 0) ^ (b < 0))
    quotient = where(b == 0, a / b, where(overshot, quotient - 1, quotient))
    return quotient, where(overshot, rest + b, rest)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = _maximum(a.abs(), b.abs()), _minimum(a.abs(), b.abs())
    ratio = small / where(large == 0, _like(1, a), large)
    return where(_isinf(a) | _isinf(b), _like(math.inf, a), large * torch.sqrt(1 + ratio * ratio))


def _log1p(x: Tensor) -> Tensor:
    """The last factor undoes the rounding of 1 + x."""
    rounded = 1 + x
    return where((rounded == 1) | (x == math.inf), x, torch.log(rounded) * (x / (rounded - 1)))


def _expm1(x: Tensor) -> Tensor:
    half = torch.tanh(x / 2)
    return where(x.abs() < 1, 2 * half / (1 - half), torch.exp(x) - 1)


def _arcsinh(x: Tensor) -> Tensor:
    a = x.abs()
    small = _log1p(a + a * a / (1 + torch.sqrt(1 + a * a)))
    size = where(a > 2**30, torch.log(a) + _like(math.log(2), x), small)
    return where(x < 0, -size, size)


def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    # Scaled into the unit square, so that infinite and tiny sides need no care.
    size = _maximum(x.abs(), y.abs())
    one = _like(1, x)
    height = where(size == 0, size, where(y.abs() == size, one, y.abs() / size))
    width = where(x.abs() == size, one, x.abs() / size)
    angle = torch.atan2(height, where(_is_negative(x), -width, width))
    return where(_is_negative(y), -angle, angle)


def _cosine_of(sine: Tensor) -> Tensor:
    return torch.sqrt((1 - sine) * (1 + sine))


_WRITTEN_OUT: dict[str, Callable[..., Any]] = {
    "arccos": lambda x: _arctan2(_cosine_of(x), x),
    "arcsin": lambda x: _arctan2(x, _cosine_of(x)),
    "arcsinh": _arcsinh,
    "arctan": lambda x: _arctan2(x, torch.ones_like(x)),
    "arctan2": _arctan2,
    "arctanh": lambda x: (_log1p(x) - _log1p(-x)) / 2,
    "clip": _clip,
    "cosh": lambda x: (torch.exp(x) + torch.exp(-x)) / 2,
    "equal": torch.eq,
    "expm1": _expm1,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "greater": torch.gt,
    "greater_equal": torch.ge,
    "hypot": _hypot,
    "isfinite": lambda x: x.abs() < math.inf,
    "isinf": _isinf,
    "isnan": _isnan,
    "less": torch.lt,
    "less_equal": torch.le,
    "log10": lambda x: torch.log(x) / _like(math.log(10), x),
    "log1p": _log1p,
    "log2": lambda x: torch.log(x) / _like(math.log(2), x),
    "maximum": _maximum,
    "minimum": _minimum,
    "mod": lambda a, b: _divmod(a, b)[1],
    "nan_to_num": _nan_to_num,
    "not_equal": torch.ne,
    "power": torch.pow,
    "rint": torch.round,
    "sign": lambda x: where(_isnan(x), x, torch.sign(x)),
    "sinh": lambda x: (_expm1(x) - _expm1(-x)) / 2,
    "square": lambda x: x * x,
    "tan": lambda x: torch.sin(x) / torch.cos(x),
}
