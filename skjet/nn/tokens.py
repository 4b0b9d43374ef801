"""Particles with fixed extra tokens ahead of them in each jet, for the equivariant networks."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from skjet.nn.batch import JetBatch
from skjet.nn.packing import Packing, to_device

FourVector = tuple[float, float, float, float]  # px, py, pz, E


def without_tokens(x: Tensor, batch: JetBatch, n_extra: int) -> Tensor:
    """The rows of the particles among those of all tokens."""
    jet_index = batch.packing.jet_index
    rows = torch.arange(jet_index.shape[0], device=x.device) + (jet_index + 1) * n_extra
    return x.index_select(0, rows)


class Tokens(NamedTuple):
    packing: Packing
    p4: Tensor  # (tokens, 4), float64
    features: Tensor  # (tokens, features): zero for the extra ones; no columns without a featurizer


def with_tokens(
    batch: JetBatch, extra: Sequence[FourVector], unit: float, n_features: int
) -> Tokens:
    """Token ``t`` of a jet is at position ``t``. Particles' momenta are divided by ``unit``."""
    inner, n_extra = batch.packing, len(extra)
    packing, fixed = _on_host(inner, extra)
    is_extra = packing.positions < n_extra
    particle = torch.arange(packing.n_particles, device=is_extra.device)
    particle = particle - (packing.jet_index + 1) * n_extra
    source = torch.where(is_extra, inner.n_particles + packing.positions, particle)
    features = batch["features"] if n_features else batch["E"][:, None][:, :0]
    return Tokens(
        packing,
        torch.cat([batch.p4() / unit, fixed])[source],
        F.pad(features, (0, 0, 0, n_extra))[source],
    )


@torch.compiler.disable
def _on_host(inner: Packing, extra: Sequence[FourVector]) -> tuple[Packing, Tensor]:
    device = inner.counts.device
    fixed = to_device(torch.tensor(extra, dtype=torch.float64).view(-1, 4), device)
    return inner.extended(len(extra)), fixed
