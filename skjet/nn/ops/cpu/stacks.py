"""Stacks on rows and on edges, a tile at a time."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from skjet.nn.ops.cpu import tiled
from skjet.nn.ops.cpu.matmul import routes_apply, weight_gradient, working_dtype
from skjet.nn.ops.reference import stacks
from skjet.nn.ops.reference.dense import ACTIVATIONS, linear
from skjet.nn.ops.reference.stacks import Stack
from skjet.nn.ops.registry import implements
from skjet.nn.packing import with_zero_row


@implements(stacks.apply_stack, "cpu")
def apply_stack(x: Tensor, stack: Stack) -> Tensor | None:
    if not (routes_apply(x) and x.ndim == 2 and tiled.applies(stack, len(x), x)):
        return None
    if stack.norms[0].training:
        return tiled.train(stack, _Rows(x.detach()), x)
    x = ACTIVATIONS[stack.activations[0]](stack.norms[0](x)).to(working_dtype())
    rest = tiled.folded(stack)
    return torch.cat([rest(x[rows]) for rows in tiled.tiles(stack, len(x), 1)]).float()


@implements(stacks.edge_messages, "cpu")
def edge_messages(
    x: Tensor, neighbors: Tensor, weight: Tensor, stack: Stack, edges: Tensor | None = None
) -> Tensor | None:
    if not (routes_apply(x) and tiled.applies(stack, neighbors.numel(), x, weight)):
        return None
    if stack.activations[0] != "relu" or (edges is not None and edges.requires_grad):
        return None
    for_centre, for_neighbor, for_edge = stacks.split_edge_weight(weight, x.shape[1])
    centre, other = linear(x, for_centre), with_zero_row(linear(x, for_neighbor))
    if stack.norms[0].training:
        entering = _Edges(centre.detach(), other.detach(), neighbors, edges, for_edge.detach())
        return tiled.train(stack, entering, centre, other, for_edge)
    (scale, shift), dtype = stack.norms[0].as_affine(), working_dtype()
    centre, other = torch.addcmul(shift, centre, scale).to(dtype), (other * scale).to(dtype)
    entering = _Edges(centre, other, neighbors, edges, (for_edge * scale[:, None]).to(dtype))
    rest = tiled.folded(stack)
    n_particles, k = neighbors.shape
    result = centre.new_empty(n_particles, len(stack.norms[-1].weight))
    for items in tiled.tiles(stack, n_particles, k):
        torch.sum(rest(entering.rows(items).relu_()).unflatten(0, (-1, k)), 1, out=result[items])
    return result.float().div_(k)


class _Rows:
    rows_per_item = 1

    def __init__(self, x: Tensor) -> None:
        self.x, self.n_items = x, len(x)

    def rows(self, items: slice) -> Tensor:
        return self.x[items].clone(memory_format=torch.contiguous_format)

    def add_gradient(self, items: slice, grad: Tensor) -> None:
        self.gradients[0][items] = grad

    @cached_property
    def gradients(self) -> Sequence[Tensor]:
        return (torch.empty_like(self.x),)


class _Edges:
    """``centre[i] + other[j] + weight @ edges[i, j]`` for each i and its neighbours j."""

    def __init__(
        self, centre: Tensor, other: Tensor, neighbors: Tensor, edges: Tensor | None, weight: Tensor
    ) -> None:
        self.edges, self.weight = edges, weight
        self.centre, self.other, self.neighbors = centre, other, neighbors
        self.n_items, self.rows_per_item = neighbors.shape

    def rows(self, items: slice) -> Tensor:
        z = self.other.index_select(0, self.neighbors[items].flatten())
        z.unflatten(0, (-1, self.rows_per_item)).add_(self.centre[items, None])
        if self.edges is not None:
            z.addmm_(self.edges[items].flatten(0, 1).to(z.dtype), self.weight.T)
        return z

    def add_gradient(self, items: slice, grad: Tensor) -> None:
        grad_centre, grad_other, grad_weight = self.gradients
        if self.edges is not None:
            grad_weight += weight_gradient(grad, self.edges[items].flatten(0, 1))
        torch.sum(grad.unflatten(0, (-1, self.rows_per_item)), 1, out=grad_centre[items])
        grad_other.index_add_(0, self.neighbors[items].flatten(), grad)

    @cached_property
    def gradients(self) -> Sequence[Tensor]:
        return (
            torch.empty_like(self.centre),
            torch.zeros_like(self.other),
            torch.zeros_like(self.weight),
        )
