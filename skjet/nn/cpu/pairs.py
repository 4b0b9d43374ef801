"""The pair embedding as a tiled stack."""

from collections.abc import Sequence

import torch
from torch import Tensor

from skjet.nn.cpu.matmul import working_dtype
from skjet.nn.cpu.tiled import Stack


def embed(x: Tensor, stack: Stack) -> Tensor:
    """The stack on each row of ``x``, which is data and gets no gradient."""
    if stack.norms[0].training:
        return stack.train(_Rows(x))
    x, rest = stack.norms[0](x).to(working_dtype()), stack.folded()
    return torch.cat([rest(x[rows]) for rows in stack.tiles(len(x), 1)]).float()


class _Rows:
    rows_per_item = 1

    def __init__(self, x: Tensor) -> None:
        self.x, self.n_items = x, len(x)

    def source(self, items: slice) -> Tensor:
        return self.x[items].clone()

    def add_source_gradient(self, items: slice, grad: Tensor) -> None:
        pass

    def gradients(self) -> Sequence[Tensor]:
        return ()
