"""EdgeConv's per-edge layers as a tiled stack."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from skjet.nn.cpu.matmul import working_dtype
from skjet.nn.cpu.tiled import Stack


def mean_message(centre: Tensor, other: Tensor, neighbors: Tensor, stack: Stack) -> Tensor:
    """The mean over j of the stack applied to ``centre[i] + other[j]``."""
    if stack.norms[0].training:
        return stack.train(_Edges(centre.detach(), other.detach(), neighbors), centre, other)
    scale, shift = stack.norms[0].as_affine()
    dtype = working_dtype()
    edges = _Edges(
        torch.addcmul(shift, centre, scale).to(dtype), (other * scale).to(dtype), neighbors
    )
    n_particles, k = neighbors.shape
    result, rest = edges.centre.new_empty(n_particles, len(stack.norms[-1].weight)), stack.folded()
    for rows in stack.tiles(n_particles, k):
        torch.sum(rest(edges.source(rows).relu_()).unflatten(0, (-1, k)), 1, out=result[rows])
    return result.float().div_(k)


class _Edges:
    def __init__(self, centre: Tensor, other: Tensor, neighbors: Tensor) -> None:
        self.centre, self.other, self.neighbors = centre, other, neighbors
        self.n_items, self.rows_per_item = neighbors.shape

    def source(self, items: slice) -> Tensor:
        z = self.other.index_select(0, self.neighbors[items].flatten())
        z.unflatten(0, (-1, self.rows_per_item)).add_(self.centre[items, None])
        return z

    def add_source_gradient(self, items: slice, grad: Tensor) -> None:
        grad_centre, grad_other = self._gradients
        torch.sum(grad.unflatten(0, (-1, self.rows_per_item)), 1, out=grad_centre[items])
        grad_other.index_add_(0, self.neighbors[items].flatten(), grad)

    def gradients(self) -> Sequence[Tensor]:
        return self._gradients

    @cached_property
    def _gradients(self) -> tuple[Tensor, Tensor]:
        return torch.empty_like(self.centre), torch.zeros_like(self.other)
