"""Buffers for the tiles that a training step keeps, handed on to the next step.

Left to the allocator, kept tiles lie between short-lived ones of the same size, and the holes
grow a process to twice the memory that it uses.
"""

import threading
from collections import defaultdict

import torch
from torch import Tensor

# By size, in powers of two. A buffer is either here or with one KeptTiles, so threads share none.
_free: dict[int, list[Tensor]] = defaultdict(list)
_LOCK = threading.Lock()


class KeptTiles:
    """Copies of tiles by number, in buffers that go back to the pool at :meth:`release`."""

    def __init__(self) -> None:
        self._tiles: dict[int, tuple[Tensor, Tensor]] = {}  # the copy, and its whole buffer

    def __getitem__(self, number: int) -> Tensor:
        return self._tiles[number][0]

    def __setitem__(self, number: int, tile: Tensor) -> None:
        if number in self._tiles:
            _give_back(self._tiles.pop(number)[1])
        buffer = _take(tile.numel())
        self._tiles[number] = buffer[: tile.numel()].view(tile.shape).copy_(tile), buffer

    def release(self) -> None:
        while self._tiles:
            _give_back(self._tiles.popitem()[1][1])


def _take(size: int) -> Tensor:
    capacity = 1 << (size - 1).bit_length()
    with _LOCK:
        if _free[capacity]:
            return _free[capacity].pop()
    return torch.empty(capacity, dtype=torch.float32, device="cpu")


def _give_back(buffer: Tensor) -> None:
    with _LOCK:
        _free[len(buffer)].append(buffer)


def clear() -> None:
    """Let go of the buffers that no step is using."""
    with _LOCK:
        _free.clear()
