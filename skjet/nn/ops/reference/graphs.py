"""Nearest neighbours and edges within each jet."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing, full_precision, without_autocast

FAR = 1e30


@operation
def nearest_neighbors(points: Tensor, packing: Packing, k: int) -> Tensor:
    """The rows of the ``k`` particles nearest to each in its jet, itself excluded.

    From ``(particles, dimensions)`` to ``(particles, k)``, in no promised order. Where a jet has
    too few, the rest are ``packing.n_particles``, the row that :func:`edge_messages` takes as zero.
    """
    return neighbors_by(lambda d, n: d.topk(n, largest=False).indices, points, packing, k)


@operation
def edge_ends(own: Tensor, other: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
    """``own[i]`` and ``other[j]`` for each (i, j) of ``packing.edges``.

    Each goes from ``(particles, channels)`` to ``(edges, channels)``.
    """
    i, j = packing.edges
    return own.index_select(0, i), other.index_select(0, j)


@operation
def sum_edges(x: Tensor, packing: Packing) -> Tensor:
    """The sum over j for each i of ``packing.edges``.

    From ``(edges, channels)`` to ``(particles, channels)``.
    """
    return x.new_zeros(packing.n_particles, x.shape[1]).index_add(0, packing.edges[0], x)


def neighbors_by(
    smallest: Callable[[Tensor, int], Tensor], points: Tensor, packing: Packing, k: int
) -> Tensor:
    """``smallest(distances, n)`` gives the places of the n least along the last axis, in order."""
    points = points.detach().double() if points.is_cpu else full_precision(points.detach())
    groups = zip(packing.pad(points), packing.masks, packing.split(packing.rows), strict=True)
    found = []
    with without_autocast(points):
        for x, mask, rows in groups:
            distances = squared_distances(x, mask)
            distances.diagonal(dim1=1, dim2=2).fill_(FAR)
            n = min(k, x.shape[1])
            slots = smallest(distances, n)
            found.append(F.pad(rows.gather(1, slots.flatten(1)).view_as(slots), (0, k - n)))
    others = packing.counts[packing.jet_index, None] - 1
    exists = torch.arange(k, device=points.device) < others
    return packing.unpad(found).where(exists, packing.n_particles)


def squared_distances(x: Tensor, mask: Tensor) -> Tensor:
    """``(jets, slots, dimensions)`` to ``(jets, slots, slots)``, with the empty slots far away."""
    norm = (x * x).sum(-1)
    offset = norm[:, :, None] + norm.where(mask, FAR)[:, None, :]
    return offset.baddbmm_(x, x.transpose(1, 2), alpha=-2)
