"""Reuse of freed memory between steps.

glibc hands large blocks back to the kernel as soon as they are freed, so every step would fault
its tensors in page by page again. That can take longer than the arithmetic.
"""

import ctypes
import os
import platform
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from skjet.nn.ops.cpu import pool

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # mallopt's numbers
_NEVER, _MAX_INT = -1, 2**31 - 1
_KEEP = {_MMAP_MAX: 0, _TRIM_THRESHOLD: _NEVER}

_lock = threading.Lock()
_n_users = 0  # the fits and predictions that are running, in any thread


@contextmanager
def reusing_memory(release: bool = False) -> Iterator[None]:
    """With ``release``, hand all that is free back to the system afterwards."""
    global _n_users
    with _lock:
        _n_users += 1
        _configure(_KEEP)
    try:
        yield
    finally:
        with _lock:
            _n_users -= 1
            if not _n_users:
                _configure(_USUAL)
        if release:
            pool.clear()
            if _LIBC:
                _LIBC.malloc_trim(0)


def _configure(options: dict[int, int]) -> None:
    if _LIBC:
        for option, value in options.items():
            _LIBC.mallopt(option, value)


def _usual_options(environment: Mapping[str, str]) -> dict[int, int]:
    """What glibc started with. It has no call that tells, so this reads what it read."""
    tunables = dict(
        re.findall(r"glibc\.malloc\.(\w+)=(\w*)", environment.get("GLIBC_TUNABLES", ""))
    )
    chosen = {}
    for name in ("mmap_max", "mmap_threshold", "top_pad", "trim_threshold"):
        text = tunables.get(name, environment.get(f"MALLOC_{name.upper()}_", ""))
        if (value := _c_integer(text)) is not None:
            chosen[name] = value
    if not chosen:  # where glibc's own adjustment of the thresholds settles
        return {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}
    # Any of the four turns that adjustment off, and leaves the others at their defaults.
    trim = chosen.get("trim_threshold", 128 << 10)
    return {
        _MMAP_MAX: min(chosen.get("mmap_max", 65536), _MAX_INT),
        _TRIM_THRESHOLD: _NEVER if trim < 0 else min(trim, _MAX_INT),
    }


def _c_integer(text: str) -> int | None:
    try:
        return int(text, 8 if re.fullmatch(r"0\d+", text) else 0)
    except ValueError:
        return None


_USUAL = _usual_options(os.environ)
