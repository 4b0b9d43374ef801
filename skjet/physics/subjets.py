"""Padded jets, divided among a few axes."""

from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from skjet.physics.lorentz import minkowski


class Subjets(NamedTuple):
    """``(jets, subjets)``, by falling pT. A subjet without particles has zeros."""

    z: Tensor
    mass: Tensor
    multiplicity: Tensor
    #: ``(jets, pairs)``, heaviest first. In a top jet, one of these is the W boson.
    pair_mass: Tensor


def split(p4: Tensor, z: Tensor, mask: Tensor, distances: Tensor) -> Subjets:
    """Give each particle to its nearest axis, by ``distances`` of shape ``(jets, axes, slots)``."""
    n = distances.shape[1]
    members = (distances.min(1)[1][:, None] == torch.arange(n)[:, None]) & mask[:, None]
    columns = torch.cat([p4.double(), z[..., None], torch.ones_like(z)[..., None]], 2)
    sums = members.double() @ columns
    momenta = sums[..., :4]
    first, second = (torch.tensor(x) for x in zip(*combinations(range(n), 2), strict=True))
    pairs = _mass(momenta.index_select(1, first) + momenta.index_select(1, second))
    shares, order = sums[..., 4].float().topk(n)
    mass, multiplicity = (x.gather(1, order) for x in (_mass(momenta), sums[..., 5].float()))
    return Subjets(shares, mass, multiplicity, pairs.topk(len(first))[0])


def _mass(p4: Tensor) -> Tensor:
    return minkowski(p4, p4).clamp(min=0).sqrt().float()
