"""Calling the Numba kernels.

Numba is imported on first use. It compiles each kernel once, in a few seconds, and caches it.
"""

import threading
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Numba's workqueue thread pool ends the process if two threads enter it at once.
_THREAD_POOL = threading.Lock()
#: Floats that a thread needs for a matrix product.
SCRATCH = 80 << 10
PANEL_DEPTH = 128
NO_NORM, RMS, LAYER = range(3)
#: Queries that attend together. Tiles of products and vectors both divide it.
QUERIES = 96
_VALUES_PER_THREAD = 1 << 15
_NUMBERS = int, float, bool
_own = threading.local()


def thread_count() -> int:
    if (wanted := torch.get_num_threads()) == 1:
        return 1
    import numba

    return min(wanted, numba.config.NUMBA_NUM_THREADS)


def lanes(n: int) -> np.ndarray:
    """A vector length as a kernel's argument. It is in the dtype, so Numba compiles for it."""
    return np.zeros(1, f"S{n}")


def dropout_seed(p: float) -> int:
    return int(torch.randint(1 << 32, ())) if p else 0


def threads_for(values: int) -> int:
    """As many as pay for being woken, for a pass over this many values."""
    return max(1, min(thread_count(), values // _VALUES_PER_THREAD))


def address(x: Tensor) -> int:
    """Counted in floats. It does not keep ``x`` alive."""
    if x.dtype != torch.float32 or not x.is_cpu:
        raise RuntimeError(f"Expected float32 on the CPU, but got {x.dtype} on {x.device}.")
    return x.data_ptr() >> 2


def are_below(indices: Tensor, limit: int) -> bool:
    """Whether a kernel can follow these indices unchecked."""
    if indices.dtype != torch.int64 or not indices.is_cpu:
        return False
    return bool(indices.numpy().view(np.uint64).max(initial=0) < limit)


def scratch(threads: int) -> int:
    """The address of ``SCRATCH`` floats for each of the calling thread's helpers."""
    if getattr(_own, "threads", 0) < threads:
        _own.scratch = torch.empty(threads, SCRATCH, dtype=torch.float32, device="cpu")
        _own.threads = threads
    return address(_own.scratch)


def packed_size(depth: int, columns: int) -> int:
    """The floats that ``product_kernels.packed`` needs."""
    return (depth + -depth % PANEL_DEPTH) * (columns + -columns % 16)


def run(name: str, *arguments: Any, threads: int | None = None) -> None:
    """The kernel ``"module.name"`` on arrays. It checks no bounds: tensors must be contiguous."""
    arrays = tuple(x.detach().numpy() if isinstance(x, Tensor) else x for x in arguments)
    _launch(name, arrays, threads or thread_count())


def call(name: str, *arguments: Any, threads: int) -> None:
    """The kernel ``"module.name"`` on addresses, with 0 for None. Results must be contiguous."""
    held, plain = [], list(arguments)
    for i, x in enumerate(arguments):
        if x is None:
            plain[i] = 0
        elif type(x) not in _NUMBERS and isinstance(x, Tensor):  # which is slow to deny
            held.append(x.contiguous())
            plain[i] = address(held[-1])
    _launch(name, tuple(plain), threads)


@cache
def _kernel(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(import_module(f"{__package__}.{module or 'kernels'}"), function)


def _launch(name: str, arguments: tuple, threads: int) -> None:
    if threads == 1:
        _kernel(name)(0, 1, arguments)
        return
    import numba

    from skjet.nn.ops.cpu.compiling import on_all_threads

    with _THREAD_POOL:
        for_torch, for_numba = torch.get_num_threads(), numba.get_num_threads()
        numba.set_num_threads(threads)
        on_all_threads(_kernel(name))(threads, arguments)
        numba.set_num_threads(for_numba)
        if torch.get_num_threads() != for_torch:  # the two share OpenMP's setting
            torch.set_num_threads(for_torch)
