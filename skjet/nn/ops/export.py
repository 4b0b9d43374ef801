"""Operations on a :class:`PaddedPacking`, in which no shape depends on the jets' sizes."""

import torch
from torch import Tensor
from torch.nn import functional as F

from skjet.nn.ops.reference import attention, graphs, moments, segments, trees
from skjet.nn.ops.reference.graphs import FAR, squared_distances
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing, full_precision
from skjet.nn.padded import PaddedPacking


def _masked(x: Tensor, packing: Packing, fill: float) -> Tensor:
    """``(jets, slots, ...)``, with ``fill`` in the empty slots."""
    padded = packing.pad(full_precision(x))[0]
    return padded.where(segments.along(packing.masks[0], padded), fill)


@implements(segments.segment_sum, "export")
def segment_sum(x: Tensor, packing: Packing) -> Tensor | None:
    return _masked(x, packing, 0).sum(1) if isinstance(packing, PaddedPacking) else None


@implements(moments.segment_outer, "export")
def segment_outer(a: Tensor, b: Tensor, packing: Packing) -> Tensor | None:
    if not isinstance(packing, PaddedPacking):
        return None
    return _masked(a, packing, 0).transpose(1, 2) @ _masked(b, packing, 0)


@implements(segments.segment_max, "export")
def segment_max(x: Tensor, packing: Packing) -> Tensor | None:
    if not isinstance(packing, PaddedPacking):
        return None
    return _masked(x, packing, -FAR).amax(1).where(segments.along(packing.counts > 0, x), 0)


@implements(segments.segment_softmax, "export")
def segment_softmax(x: Tensor, packing: Packing) -> Tensor | None:
    if not isinstance(packing, PaddedPacking):
        return None
    return _masked(x, packing, -FAR).softmax(1).flatten(0, 1)


@implements(segments.sum_into_cells, "export")
def sum_into_cells(x: Tensor, cells: Tensor, packing: Packing, n_cells: int) -> Tensor | None:
    if not isinstance(packing, PaddedPacking):
        return None
    return segments.sum_where(x, cells, packing.masks[0].flatten() & (cells >= 0), packing, n_cells)


@implements(graphs.sum_edges, "export")
def sum_edges(x: Tensor, packing: Packing) -> Tensor | None:
    if not isinstance(packing, PaddedPacking):
        return None
    jets, slots = packing.shapes[0]
    slot = torch.arange(slots)
    real = packing.masks[0][:, None] & (slot[:, None] != slot)
    return x.view(jets * slots, slots, x.shape[1]).where(real.flatten(0, 1)[..., None], 0).sum(1)


@implements(trees.tree_edges, "export")
def tree_edges(parents: Tensor, packing: Packing) -> trees.TreeEdges | None:
    """Roots and empty slots have edges too, whose ends are both no node."""
    if not isinstance(packing, PaddedPacking):
        return None
    first, none = packing.first_slots.index_select(0, packing.jet_index), packing.n_particles
    is_child = packing.masks[0].flatten() & (packing.positions > 0)
    in_order = packing.rows.scatter(0, first + packing.positions, packing.rows)
    above = in_order.index_select(0, first + parents.where(is_child, 0))
    ends = packing.rows.where(is_child, none), above.where(is_child, none)
    return trees.TreeEdges.between(*ends, none)


@implements(graphs.nearest_neighbors, "export")
def nearest_neighbors(points: Tensor, packing: Packing, k: int) -> Tensor | None:
    if not isinstance(packing, PaddedPacking):
        return None
    x = packing.pad(points.detach().double())[0]
    slot = torch.arange(x.shape[1])
    distances = squared_distances(x, packing.masks[0]).float() + (slot[:, None] == slot) * FAR
    # An export cannot ask whether there are k slots, so it adds k far ones.
    found, slots = F.pad(distances, (0, k), value=FAR).topk(k, largest=False, sorted=False)
    rows = slots + packing.first_slots[:, None, None]
    return rows.where(found < FAR / 2, packing.n_particles).flatten(0, 1)


@implements(attention.pair_matrices, "export")
def pair_matrices(values: Tensor, packing: Packing, fill: float) -> list[Tensor] | None:
    if not isinstance(packing, PaddedPacking):
        return None
    jets, slots = packing.shapes[0]
    slot = torch.arange(slots)
    first = slot.cumsum(0)
    index = torch.maximum(first[:, None], first) + torch.minimum(slot[:, None], slot)
    per_jet = values.view(jets, slots * (slots + 1) // 2, values.shape[1])
    matrix = per_jet.index_select(1, index.flatten()).unflatten(1, (slots, slots))
    # Along the slots rather than the few channels, the sum is much faster.
    masked = matrix.permute(0, 3, 1, 2) + torch.where(packing.masks[0], 0.0, fill)[:, None, None]
    return [masked.permute(0, 2, 3, 1)]


@implements(attention.attention, "export")
def attend(
    qkv: Tensor,
    packing: Packing,
    bias: attention.PairBias | None = None,
    p: float = 0.0,
    *,
    first_only: bool = False,
    maps: list[Tensor] | None = None,
) -> Tensor | None:
    if not isinstance(packing, PaddedPacking) or p or first_only or maps is not None:
        return None
    # ONNX Runtime is fast at transposing a matrix, and folds the transposes back into the products.
    by_channel = packing.pad(qkv.flatten(1))[0].mT.unflatten(1, (-1, qkv.shape[3]))
    q, k, v = (x.mT for x in by_channel.split(qkv.shape[2], 1))
    offset = attention.offsets_of(packing, bias)[0].to(q.dtype)
    return F.scaled_dot_product_attention(q, k, v, offset).transpose(1, 2).flatten(0, 1)
