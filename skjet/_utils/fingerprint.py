"""A digest of data, parameters and functions that is the same in every process."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

_MAX_DEPTH = 12  # ends cycles among a callback's attributes


def fingerprint(value: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(value, 0):
        digest.update(part.encode() + b"\0" if isinstance(part, str) else part)
    return digest.hexdigest()[:32]


def _parts(value: Any, depth: int) -> Iterator[Any]:
    yield type(value).__name__
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}"
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    elif value is None or isinstance(value, int | float | str | bytes | type | np.generic):
        yield repr(value)
    elif depth < _MAX_DEPTH:
        children = _children(value)
        yield str(len(children))
        for child in children:
            yield from _parts(child, depth + 1)


def _children(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [item for pair in value.items() for item in pair]
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, FunctionType):
        # By its code and what that refers to, since lambdas all share one name.
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        named = [value.__globals__.get(name) for name in _names(value.__code__)]
        # A library's functions are known by name; the user's own helpers by their code.
        used = [
            x.__name__ if isinstance(x, FunctionType) and x.__module__ != value.__module__ else x
            for x in named
            if x is not value
        ]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, np.random.RandomState):
        return list(value.get_state())
    if hasattr(value, "__name__"):  # modules and built-in functions
        return [value.__name__]
    return [getattr(value, "__dict__", None)]


def _names(code: CodeType) -> list[str]:
    inner = [name for x in code.co_consts if isinstance(x, CodeType) for name in _names(x)]
    return [*code.co_names, *inner]
