"""Nearest neighbours by NumPy's SIMD sort, which is far faster than torch's topk."""

import torch
from torch import Tensor

from skjet._utils.limits import MAX_PARTICLES
from skjet.nn.ops.reference import graphs
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing, is_traced
from skjet.nn.padded import PaddedPacking


@implements(graphs.nearest_neighbors, "cpu")
def nearest_neighbors(points: Tensor, packing: Packing, k: int) -> Tensor | None:
    if is_traced(points) or not points.is_cpu or isinstance(packing, PaddedPacking):
        return None
    return graphs.neighbors_by(_smallest, points, packing, k)


def _smallest(distances: Tensor, k: int) -> Tensor:
    # Positive floats order as their bits do. With the slot in the lowest bits, ties go to the
    # earlier particle whatever the padding. Several collections together may need more bits.
    slot_mask = max(MAX_PARTICLES, 1 << (distances.shape[-1] - 1).bit_length()) - 1
    keys = distances.clamp_(min=0).view(torch.int64).bitwise_or_(slot_mask)
    keys -= slot_mask - torch.arange(keys.shape[-1])
    keys.numpy().sort()
    return keys[..., :k] & slot_mask
