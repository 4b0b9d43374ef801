"""Compiling with Numba. Import a module of kernels where it is first needed: Numba loads slowly.

Numba's cache follows a kernel's own file alone: after editing what it calls, touch that file too.
"""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(function: Callable, **options: Any) -> Any:
    """A cached kernel that releases the GIL."""
    try:
        return njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # no folder for the cache can be written, so each process compiles anew
        return njit(function, nogil=True, **options)
