"""Pairs in tiles, on any device. A jet of 4,096 particles has eight million of them."""

from collections.abc import Callable

import torch
from torch import Tensor

from skjet.nn.ops.reference import stacks
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing, is_traced
from skjet.nn.padded import PaddedPacking

_CPU_TILE_PAIRS = 1 << 18
_ACCELERATOR_TILE_PAIRS = 1 << 22


@implements(stacks.embed_pairs, "large_jets")
def embed_pairs(
    features: Callable[[Tensor, Tensor], Tensor], packing: Packing, stack: stacks.Stack
) -> Tensor | None:
    if is_traced(packing.counts) or isinstance(packing, PaddedPacking):
        return None
    size = _CPU_TILE_PAIRS if packing.counts.is_cpu else _ACCELERATOR_TILE_PAIRS
    if packing.n_pairs <= size:
        return None
    first, second = packing.pairs
    tiles = map(features, first.split(size), second.split(size))
    if any(norm.training for norm in stack.norms):  # their statistics are those of all pairs
        return stacks.apply_stack(torch.cat(list(tiles)), stack)
    return torch.cat([stacks.apply_stack(tile, stack) for tile in tiles])
