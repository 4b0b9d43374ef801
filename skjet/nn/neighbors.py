"""Nearest neighbours within each jet."""

import torch
from torch import Tensor
from torch.nn import functional as F

from skjet._utils.limits import MAX_PARTICLES
from skjet.nn.packing import Packing, full_precision, without_autocast
from skjet.nn.padded import PaddedPacking

_FAR = 1e30


def nearest_neighbors(points: Tensor, packing: Packing, k: int) -> Tensor:
    """Rows of the ``k`` particles nearest to each, itself excluded: ``(particles, k)``.

    Where a jet has too few, the rest are ``n_particles``.
    """
    points = points.detach().double() if points.is_cpu else full_precision(points.detach())
    if isinstance(packing, PaddedPacking):
        return _in_graph(packing.pad(points)[0], packing, k)
    groups = zip(packing.pad(points), packing.masks, packing.split(packing.rows), strict=True)
    with without_autocast(points):
        nearest = packing.unpad([_in_group(x, mask, rows, k) for x, mask, rows in groups])
    others = packing.counts[packing.jet_index, None] - 1
    return nearest.where(torch.arange(k, device=points.device) < others, packing.n_particles)


def _distances(x: Tensor, mask: Tensor) -> Tensor:
    norm = (x * x).sum(-1)
    offset = norm[:, :, None] + norm.where(mask, _FAR)[:, None, :]
    return offset.baddbmm_(x, x.transpose(1, 2), alpha=-2)


def _in_graph(x: Tensor, packing: PaddedPacking, k: int) -> Tensor:
    """An export cannot ask whether there are k slots, so it adds k far ones."""
    slot = torch.arange(x.shape[1])
    itself = (slot[:, None] == slot) * _FAR
    distance = F.pad((_distances(x, packing.masks[0]).float() + itself), (0, k), value=_FAR)
    found, slots = distance.topk(k, largest=False, sorted=False)
    rows = slots + packing.first_slots[:, None, None]
    return rows.where(found < _FAR / 2, packing.n_particles).flatten(0, 1)


def _in_group(x: Tensor, mask: Tensor, rows: Tensor, k: int) -> Tensor:
    distance = _distances(x, mask)
    distance.diagonal(dim1=1, dim2=2).fill_(_FAR)
    found = min(k, x.shape[1])
    slots = _smallest(distance, found)
    return F.pad(rows.gather(1, slots.flatten(1)).view_as(slots), (0, k - found))


def _smallest(distance: Tensor, k: int) -> Tensor:
    if not distance.is_cpu or torch.compiler.is_compiling():
        return distance.topk(k, largest=False).indices
    # Positive floats order as their bits do. With the slot in the lowest bits, ties go to the
    # harder particle whatever the padding, and NumPy's SIMD sort is far faster than topk.
    slot_mask = MAX_PARTICLES - 1
    keys = distance.clamp_(min=0).view(torch.int64).bitwise_or_(slot_mask)
    keys -= slot_mask - torch.arange(keys.shape[-1])
    keys.numpy().sort()
    return keys[..., :k] & slot_mask
