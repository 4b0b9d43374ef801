"""Stacks on rows and on edges, a tile at a time."""

import torch
from torch import Tensor

from skjet.nn.ops.cpu import launch, tiled
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.ops.reference import stacks
from skjet.nn.ops.reference.dense import linear
from skjet.nn.ops.reference.stacks import Stack
from skjet.nn.ops.registry import implements


@implements(stacks.apply_stack, "cpu")
def apply_stack(x: Tensor, stack: Stack) -> Tensor | None:
    # For a lone norm there is nothing to fuse.
    if not (routes_apply(x) and x.ndim == 2 and stack.linears and tiled.applies(stack, *x.shape)):
        return None
    return tiled.run(stack, x)


@implements(stacks.edge_messages, "cpu")
def edge_messages(
    x: Tensor, neighbors: Tensor, weight: Tensor, stack: Stack, edges: Tensor | None = None
) -> Tensor | None:
    if not (routes_apply(x) and x.ndim == 2 and weight.dtype == x.dtype):
        return None
    if not tiled.applies(stack, neighbors.numel(), weight.shape[0]):
        return None
    if neighbors.shape[:-1] != x.shape[:1] or not launch.are_below(neighbors, x.shape[0] + 1):
        return None
    *for_ends, for_edge = stacks.split_edge_weight(weight, x.shape[1])
    if edges is not None and (
        edges.requires_grad
        or edges.dtype != x.dtype
        or edges.shape != (*neighbors.shape, for_edge.shape[1])
    ):
        return None
    ends = linear(x, torch.cat(for_ends)).float()
    return tiled.run(stack, ends, neighbors, edges, None if edges is None else for_edge)
