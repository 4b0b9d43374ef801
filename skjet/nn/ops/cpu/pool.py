"""Buffers for what a training step keeps, handed on to the next step.

Their sizes vary a little with the batch. Left to the allocator, one that has outgrown its hole
goes to the end of the heap, and a process grows to twice the memory that it uses.
"""

import threading

import numpy as np
import torch
from torch import Tensor

_ROOM_TO_GROW = 1.25  # which costs no memory until it is written
_LINE = 16  # floats in a line of the cache

# By size. A buffer is either here or with one user, so threads share none.
_free: list[Tensor] = []
_LOCK = threading.Lock()


def take(size: int) -> Tensor:
    """At least that many floats, for :func:`give_back`."""
    with _LOCK:
        for place, buffer in enumerate(_free):
            if buffer.shape[0] >= size:
                return _free.pop(place)
        del _free[-1:]  # outgrown
    # NumPy asks for huge pages, which are faster to fault in and to stream through.
    memory = np.empty(int(size * _ROOM_TO_GROW) + _LINE, np.float32)
    return torch.from_numpy(memory[-memory.ctypes.data // 4 % _LINE :])


def give_back(buffer: Tensor) -> None:
    with _LOCK:
        _free.append(buffer)
        _free.sort(key=Tensor.numel)


def clear() -> None:
    """Let go of the buffers that no step is using."""
    with _LOCK:
        _free.clear()
