"""Decorators for the modules of kernels that ``launch`` runs."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

from numba import prange
from numba.extending import register_jitable

from skjet._utils.jit import compiled

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
#: A function for kernels to call.
subroutine = register_jitable(**_OPTIONS)
#: A small one, for their inner loops.
inlined = register_jitable(forceinline=True, **_OPTIONS)


def kernel(function: Callable[[int, int, Any], None]) -> Any:
    """``function(thread, threads, arguments)`` does a thread's share. The arguments are flat."""
    return compiled(function, error_model="numpy")


@inlined
def share(n: int, thread: int, threads: int) -> tuple[int, int]:
    """The start and the end of a thread's part of ``range(n)``."""
    return n * thread // threads, n * (thread + 1) // threads


_one_share: Any = None  # each copy of the function below has its own


def _all_shares(threads: int, arguments: Any) -> None:
    for thread in prange(threads):
        _one_share(thread, threads, arguments)


@cache
def on_all_threads(one_share: Any) -> Any:
    """Numba cannot cache a closure over a kernel, so this is a copy that seems to lie beside it."""
    original = one_share.py_func
    code = _all_shares.__code__.replace(co_filename=original.__code__.co_filename)
    names = {"__name__": original.__module__, "prange": prange, "_one_share": one_share}
    function = FunctionType(code, names)
    function.__qualname__ = f"all_{original.__name__}"
    return compiled(function, parallel=True)
