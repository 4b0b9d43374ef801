"""Graphs in which a particle is the first of its own neighbours."""

from typing import NamedTuple

import torch
from torch import Tensor

from skjet.nn import ops
from skjet.nn.ops.reference.graphs import FAR
from skjet.nn.packing import Packing

_LEAST, _STEP = 2.0**-100, 2.0**-44


class Neighborhoods(NamedTuple):
    #: ``(particles, k)``: each particle's own row, and then those of its neighbours. Where its jet
    #: has too few, the own row comes again.
    rows: Tensor
    #: ``(particles, k)``: False for those repeats.
    present: Tensor


def with_self(others: Tensor) -> Tensor:
    """Each particle's own row ahead of its neighbours' rows."""
    own = torch.arange(others.shape[0], device=others.device)
    return torch.cat([own[:, None], others], dim=1)


def nearest(points: Tensor, packing: Packing, k: int) -> Neighborhoods:
    """Each particle and the ``k - 1`` nearest to it, these in no promised order."""
    rows = with_self(ops.nearest_neighbors(points, packing, k - 1))
    present = rows < packing.n_particles
    return Neighborhoods(rows.where(present, rows[:, :1]), present)


def at_neighbors(x: Tensor, rows: Tensor) -> Tensor:
    """From ``(particles, channels)`` to ``(particles, k, channels)``."""
    return x.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def by_distance(graph: Neighborhoods, points: Tensor) -> Neighborhoods:
    """Itself, and then the nearest first. Ties go to the earlier particle, on every back end."""
    points, rows = points.detach().double(), graph.rows[:, 1:]
    distances = (at_neighbors(points, rows) - points[:, None]).square().sum(2)
    # Rounding to float32 frees the lowest bits for the row.
    keys = (distances.float().double() + _LEAST) * (1 + (rows - graph.rows[:, :1]).double() * _STEP)
    order = keys.where(graph.present[:, 1:], FAR).topk(rows.shape[1], largest=False).indices
    rows = torch.cat([graph.rows[:, :1], rows.gather(1, order)], dim=1)
    place = torch.arange(rows.shape[1], device=rows.device)
    return Neighborhoods(rows, place < graph.present.sum(1, keepdim=True))
