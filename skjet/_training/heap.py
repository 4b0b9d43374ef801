"""Reuse of freed memory between steps.

glibc hands large blocks back to the kernel as soon as they are freed, so every step would fault
its tensors in page by page again. That can take longer than the arithmetic.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from skjet.nn.cpu import pool

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEP = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
# Where glibc's own adjustment of the thresholds settles.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}


@contextmanager
def reusing_memory(release: bool = False) -> Iterator[None]:
    """With ``release``, hand all that is free back to the system afterwards."""
    _configure(_KEEP)
    try:
        yield
    finally:
        _configure(_USUAL)
        if release:
            pool.clear()
            if _LIBC:
                _LIBC.malloc_trim(0)


def _configure(options: dict[int, int]) -> None:
    if _LIBC:
        for option, value in options.items():
            _LIBC.mallopt(option, value)
