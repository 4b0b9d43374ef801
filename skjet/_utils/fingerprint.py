"""A digest of data, parameters and functions that is the same in every process.

An object counts with all the state that pickling it would keep, and a user's own function or class
with its code and whatever that refers to. Installed libraries count by name.
"""

import copyreg
import dis
import hashlib
import io
import pickle
import sys
import sysconfig
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator

_PLAIN = (type(None), bool, int, float, complex, str)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), Path(__file__).parents[1])
_DEFINED_AT_RUN_TIME = 1 << 9  # CPython's flag for a heap type
_THIS_PROCESS = uuid.uuid4().hex
_known_by_identity: dict[int, Any] = {}  # kept alive, so that no other object gets their ids


def fingerprint(value: Any, *, strict: bool = True) -> str:
    """An object that hides its state is an error or, unless ``strict``, equals only itself."""
    try:
        return _Digests(strict).of(value).hex()[:32]
    except RecursionError:
        raise ValueError(
            "A callback, function or parameter holds objects nested too deeply to compare. Leave "
            "them out of its __getstate__."
        ) from None


class _Digests:
    def __init__(self, strict: bool) -> None:
        self.strict, self.depth = strict, 0
        self.seen: dict[int, tuple[bytes, Any]] = {}  # by id, which stays the object's while held

    def of(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) not in self.seen:
            self.seen[id(value)] = b"cycle to depth %d;" % self.depth, value
            self.depth += 1
            digest = hashlib.sha256(self.of(type(value).__name__))
            for part in self._parts(value):
                digest.update(part)
            self.depth -= 1
            self.seen[id(value)] = digest.digest(), value
        return self.seen[id(value)][0]

    def _parts(self, value: Any) -> list[Any]:
        if type(value) is bytes:
            return [value]
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return [self.of(f"{value.dtype}{value.shape}"), content]
        if type(value) in (set, frozenset):
            return sorted(self.of(item) for item in value)
        try:
            state = _state(value)
        except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
            if isinstance(error, RecursionError):
                raise
            state = self._identity(value, error)
        return [self.of(item) for item in state]

    def _identity(self, value: Any, error: Exception) -> list[Any]:
        if self.strict:
            raise ValueError(
                "A checkpoint must tell this fit from every other, but a callback, function or "
                f"parameter holds a {type(value).__name__!r}, whose state is hidden. Create it "
                "inside the function that uses it, or hold it in an object whose __getstate__ "
                "returns what defines it."
            ) from error
        _known_by_identity[id(value)] = value
        return [_THIS_PROCESS, id(value)]


def _state(value: Any) -> list[Any]:
    """What defines the value. Raises as pickle does if that cannot be seen."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) in (dict, MappingProxyType):
        return [item for pair in value.items() for item in pair]
    if isinstance(value, torch.Tensor):
        content = value.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
        return [str(value.dtype), tuple(value.shape), content.numpy()]
    if isinstance(value, type | FunctionType) and _is_in_library(value):
        return [value.__module__, value.__qualname__]
    for kind, describe in _CODE.items():
        if isinstance(value, kind):
            return describe(value)
    is_output = isinstance(value, io.IOBase) and (value.closed or not value.readable())
    if is_output or isinstance(value, _LOCKS):
        return []  # nothing comes out of them
    if type(value).__module__.startswith("sklearn.callback."):
        return []  # the id and start time that a pipeline gives its steps while it fits them
    if "__wrapped__" in getattr(value, "__dict__", ()) and _is_library(type(value).__module__):
        # Decorators such as cache, njit and vectorize, without what they have cached.
        options = {k: v for k, v in vars(value).items() if k[0] != "_" and type(v) in _PLAIN}
        return [value.__wrapped__, options]
    reduce = copyreg.dispatch_table.get(type(value))
    recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(recipe, str):  # a global's name, which pickle checks
        return [pickle.dumps(value, 4)]
    parts: list[Any] = [list(part) if isinstance(part, Iterator) else part for part in recipe]
    if isinstance(value, BaseEstimator) and len(parts) > 2 and isinstance(parts[2], dict):
        # A pipeline sets its attribute on a step before the fitted ones, but in a refit after them.
        parts[2] = dict(sorted(parts[2].items()))
    return parts


def _function(function: FunctionType) -> list[Any]:
    code, scope = function.__code__, function.__globals__
    used = {}
    if not _is_library(scope.get("__name__")):
        steps = list(_instructions(code))
        used = {x.argval: scope.get(x.argval) for x in steps if x.opname == "LOAD_GLOBAL"}
        names = {x.argval for x in steps if x.opcode in dis.hasname}
        for name, x in used.items():
            if isinstance(x, ModuleType) and not _is_library(x.__name__):
                used[name] = {k: v for k, v in vars(x).items() if k in names}
    defaults = function.__defaults__, function.__kwdefaults__
    return [code, defaults, function.__closure__, used, vars(function)]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _class(cls: type) -> list[Any]:
    members = {
        name: member
        for name, member in sorted(vars(cls).items())
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }
    return [cls.__name__, cls.__bases__, members]


def _module(module: ModuleType) -> list[Any]:
    if _is_library(module.__name__):
        return [module.__name__]
    return [{name: x for name, x in vars(module).items() if not name.startswith("__")}]


def _cell(cell: CellType) -> list[Any]:
    with suppress(ValueError):  # its variable has no value yet
        return [cell.cell_contents]
    return []


_CODE: dict[Any, Callable[[Any], list[Any]]] = {
    FunctionType: _function,
    type: _class,
    ModuleType: _module,
    CellType: _cell,
    CodeType: lambda x: [x.co_code, x.co_consts, x.co_names, x.co_varnames, x.co_exceptiontable],
    MethodType: lambda x: [x.__func__, x.__self__],
    property: lambda x: [x.fget, x.fset],
    staticmethod | classmethod: lambda x: [x.__func__],
}


def _is_in_library(value: Any) -> bool:
    """Whether its name identifies it, as that of a class or function made in a call does not."""
    if not _is_library(value.__module__):
        return False
    if isinstance(value, type) and not value.__flags__ & _DEFINED_AT_RUN_TIME:
        return True
    found: Any = sys.modules[value.__module__]
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _is_library(name: str | None) -> bool:
    if name in ("__main__", "__mp_main__") or (module := sys.modules.get(name or "")) is None:
        return False
    package = sys.modules.get(module.__name__.partition(".")[0], module)
    if (file := getattr(package, "__file__", None)) is None:
        return package.__name__ in sys.stdlib_module_names
    folders = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return bool(folders) or any(Path(file).is_relative_to(x) for x in _LIBRARY_FOLDERS)
