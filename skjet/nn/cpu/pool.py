"""Buffers for the tiles that a training step keeps, handed on to the next step.

Left to the allocator, kept tiles lie between short-lived ones of the same size, and the holes
grow a process to twice the memory that it uses.
"""

from collections import defaultdict

import torch
from torch import Tensor

# By size, in powers of two.
_free: dict[int, list[Tensor]] = defaultdict(list)


class Loan:
    """Copies of tiles, whose buffers go back to the pool at :meth:`end`."""

    def __init__(self) -> None:
        self.buffers: list[Tensor] = []

    def keep(self, tile: Tensor, instead_of: int | None = None) -> Tensor:
        if instead_of is None:
            instead_of = len(self.buffers)
            self.buffers.append(_take(tile.numel()))
        else:
            _give_back(self.buffers[instead_of])
            self.buffers[instead_of] = _take(tile.numel())
        return self.buffers[instead_of][: tile.numel()].view(tile.shape).copy_(tile)

    def end(self) -> None:
        while self.buffers:
            _give_back(self.buffers.pop())


def _take(size: int) -> Tensor:
    capacity = 1 << (size - 1).bit_length()
    try:
        return _free[capacity].pop()
    except IndexError:
        return torch.empty(capacity)


def _give_back(buffer: Tensor) -> None:
    _free[len(buffer)].append(buffer)


def clear() -> None:
    _free.clear()
