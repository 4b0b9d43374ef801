"""Kinematics in forms free of cancellation. Momenta are in GeV and angles in radians."""

import math

import torch
from torch import Tensor

TINY = 1e-15  # its square is still a normal float32


def transverse_momentum(px: Tensor, py: Tensor) -> Tensor:
    """pT, kept above zero so that ratios and logarithms stay finite."""
    return torch.sqrt(px * px + py * py).clamp(min=TINY)


def pseudorapidity(pt: Tensor, pz: Tensor) -> Tensor:
    """η = asinh(pz / pT)."""
    return torch.sign(pz) * torch.log((pz.abs() + torch.sqrt(pt * pt + pz * pz)) / pt)


def rapidity(pz: Tensor, energy: Tensor) -> Tensor:
    """Finite even where rounding has left E below |pz|."""
    return 0.5 * torch.log((energy + pz).clamp(min=TINY) / (energy - pz).clamp(min=TINY))


def azimuth(px: Tensor, py: Tensor) -> Tensor:
    """φ in [-π, π]."""
    # torch's vectorised and scalar atan2 differ in the last bit, which would tie a particle's φ
    # to its place in the array. Rounding from float64 hides that.
    return torch.atan2(py.double(), px.double()).to(px.dtype)


def delta_phi(a: Tensor, b: Tensor) -> Tensor:
    """Azimuthal difference ``a - b`` in radians, wrapped to [-π, π]."""
    difference = a - b
    return difference - math.tau * torch.round(difference / math.tau)
