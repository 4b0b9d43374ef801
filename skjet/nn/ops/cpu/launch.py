"""Calling the Numba kernels.

Numba is imported on first use. It compiles each kernel once, in a few seconds, and caches it.
"""

import math
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Numba's workqueue thread pool ends the process if two threads enter it at once.
_THREAD_POOL = threading.Lock()
#: In place of an array that a kernel may do without.
ABSENT = torch.empty(0, 1, dtype=torch.float32, device="cpu")


def thread_count() -> int:
    import numba

    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def lanes(n: int) -> np.ndarray:
    """A vector length as a kernel's argument. It is in the dtype, so Numba compiles for it."""
    return np.zeros(1, f"S{n}")


def row_lanes(x: Tensor) -> np.ndarray:
    """A vector length that divides the rows of ``x``."""
    return lanes(math.gcd(x.shape[-1], 32))


def dropout_seed(p: float) -> int:
    return int(torch.randint(1 << 32, ())) if p else 0


def run(name: str, *arguments: Any, threads: int | None = None) -> None:
    """The kernel of that name, which checks no bounds: tensors must be contiguous."""
    import numba

    from skjet.nn.ops.cpu import kernels

    kernel, threads = getattr(kernels, name), threads or thread_count()
    arrays = tuple(x.detach().numpy() if isinstance(x, Tensor) else x for x in arguments)
    if threads == 1:
        kernel(0, 1, arrays)
        return
    with _THREAD_POOL:
        for_torch, for_numba = torch.get_num_threads(), numba.get_num_threads()
        numba.set_num_threads(threads)
        kernels.ON_ALL_THREADS[kernel](threads, arrays)
        numba.set_num_threads(for_numba)
        if torch.get_num_threads() != for_torch:  # the two share OpenMP's setting
            torch.set_num_threads(for_torch)
