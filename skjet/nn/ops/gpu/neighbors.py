"""Nearest neighbours, nearest first. As on a CPU, ties go to the earlier particle."""

from operator import index

import torch
from torch import Tensor

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.gpu.trial import Trial, passes
from skjet.nn.ops.reference import graphs
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing

TILE, TILE_OTHERS = 16, 64
_MAX_K = 64


@implements(graphs.nearest_neighbors, "triton")
def nearest_neighbors(points: Tensor, packing: Packing, k: int) -> Tensor | None:
    if not launch.applies(points, packing) or points.shape[0] != packing.n_particles:
        return None
    width, k = index(points.shape[1]), index(k)
    if not 0 < k <= _MAX_K or not passes(_check_neighbors, points.device, points.dtype, width, k):
        return None
    return nearest(points.detach(), packing.starts, packing.counts, k)


@launch.operator
def nearest(points: Tensor, starts: Tensor, counts: Tensor, k: int) -> Tensor:
    (n, width), n_jets = points.shape, starts.shape[0]
    neighbors = starts.new_empty(n, k)
    launch.run(
        "neighbors.nearest",
        (n_jets, launch.shares(n, n_jets, TILE)),
        points,
        starts,
        counts,
        neighbors,
        n,
        D=width,
        K=k,
        TILE=TILE,
        TILE_OTHERS=TILE_OTHERS,
        TILE_D=launch.tile_for(width, most=8),
        TILE_K=launch.tile_for(k),
        num_warps=8,
    )
    return neighbors


def _check_neighbors(trial: Trial, width: int, k: int) -> None:
    packing = trial.packing
    # Whole numbers have exact distances, so that both must break their ties alike.
    points = (4 * trial.random(packing.n_particles, width)).round()
    found = nearest(points.to(trial.device), packing.starts, packing.counts, k)
    expected = graphs.nearest_neighbors(points.double(), trial.host_packing, k)
    if not torch.equal(found.cpu(), expected):
        raise ArithmeticError("it finds other neighbours than its reference")
