"""Nearest neighbours by a kernel, or else by NumPy's SIMD sort. torch's topk is far slower."""

import torch
from torch import Tensor

from skjet._utils.limits import MAX_PARTICLES
from skjet.nn.ops.cpu import launch
from skjet.nn.ops.reference import graphs
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing, is_traced
from skjet.nn.padded import PaddedPacking

_MAX_INSERTED = 64  # for more neighbours, sorting is faster


@implements(graphs.nearest_neighbors, "cpu")
def nearest_neighbors(points: Tensor, packing: Packing, k: int) -> Tensor | None:
    if is_traced(points) or not points.is_cpu or isinstance(packing, PaddedPacking):
        return None
    fits = points.shape[:-1] == (packing.n_particles,) and points.numel()
    if not (fits and points.dtype == torch.float32 and 0 < k <= _MAX_INSERTED):
        return graphs.neighbors_by(_smallest, points, packing, k)
    from skjet.nn.ops.cpu.native import LANES

    found, dimensions = (
        torch.empty(len(points), k, dtype=torch.int64, device="cpu"),
        points.shape[1],
    )
    threads = launch.threads_for(points.numel() + found.numel() * LANES)
    work = points.new_empty(threads, (LANES + dimensions + 2 * k) * LANES)
    arguments = points, dimensions, packing.host_counts.numpy(), found.numpy(), work, work.shape[1]
    launch.call("neighbor_kernels.search", *arguments, threads=threads)
    return found


def _smallest(distances: Tensor, k: int) -> Tensor:
    # Positive floats order as their bits do. With the slot in the lowest bits, ties go to the
    # earlier particle whatever the padding. Several collections together may need more bits.
    slot_mask = max(MAX_PARTICLES, 1 << (distances.shape[-1] - 1).bit_length()) - 1
    keys = distances.clamp_(min=0).view(torch.int64).bitwise_or_(slot_mask)
    keys -= slot_mask - torch.arange(keys.shape[-1])
    keys.numpy().sort()
    return keys[..., :k] & slot_mask
