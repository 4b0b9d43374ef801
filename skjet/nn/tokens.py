"""Particles with fixed extra tokens ahead of them in each jet, for the equivariant networks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from skjet.nn.batch import JetBatch
from skjet.nn.packing import Packing, constant
from skjet.nn.per_collection import check_collections

FourVector = tuple[float, float, float, float]  # px, py, pz, E


class Tokens(NamedTuple):
    packing: Packing
    p4: Tensor  # (tokens, 4), float64
    features: Tensor  # (tokens, count_columns(n_features)): zero for the extra ones


def count_columns(n_features: Mapping[str, int]) -> int:
    """The first collection's features; then, for each other one, a flag and its features.

    With columns of its own, a collection has its own embedding in any linear layer.
    """
    return sum(n_features.values()) + len(n_features) - 1


def with_tokens(
    batch: JetBatch, extra: Sequence[FourVector], unit: float, n_features: Mapping[str, int]
) -> Tokens:
    """Token ``t`` of a jet is at position ``t``. Particles' momenta are divided by ``unit``."""
    inner, n_extra, p4 = batch.packing, len(extra), batch.p4()
    packing = inner.extended(n_extra)
    particle = torch.arange(packing.n_particles, device=p4.device)
    particle = particle - (packing.jet_index + 1) * n_extra
    rows = torch.where(packing.positions < n_extra, inner.n_particles + packing.positions, particle)
    return Tokens(
        packing,
        torch.cat([p4 / unit, constant([x for vector in extra for x in vector], p4).view(-1, 4)])[
            rows
        ],
        F.pad(in_own_columns(batch, n_features), (0, 0, 0, n_extra))[rows],
    )


def without_tokens(x: Tensor, batch: JetBatch, n_extra: int) -> Tensor:
    """The rows of the particles among those of all tokens."""
    jet_index = batch.packing.jet_index
    rows = torch.arange(jet_index.shape[0], device=x.device) + (jet_index + 1) * n_extra
    return x.index_select(0, rows)


def in_own_columns(batch: JetBatch, n_features: Mapping[str, int]) -> Tensor:
    check_collections(list(n_features), batch)
    parts: list[Tensor] = []
    before, total = 0, count_columns(n_features)
    for n, collection in zip(n_features.values(), batch.collections.values(), strict=True):
        energy = collection["E"][:, None]
        columns = [torch.ones_like(energy)] if parts else []
        columns += [collection["features"]] if n else []
        if columns:
            own = torch.cat(columns, dim=1)
            parts.append(F.pad(own, (before, total - before - own.shape[1])))
            before += own.shape[1]
        else:
            parts.append(energy.new_zeros(energy.shape[0], total))
    return batch.join(parts)
