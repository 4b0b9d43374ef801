"""Four-vectors ``(..., 4)`` in the order px, py, pz, E."""

import torch
from torch import Tensor

_MAX_GAMMA = 50.0


def minkowski(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    """a·b = EaEb − pa·pb, with the four components along ``dim``."""
    product = a * b
    return 2 * product.select(dim, 3) - product.sum(dim)


def flip_space(p4: Tensor, dim: int = -1) -> Tensor:
    """Lower the index, so that a plain dot product becomes Minkowski's."""
    return torch.cat([-p4.narrow(dim, 0, 3), p4.narrow(dim, 3, 1)], dim)


def boost_toward_rest(p4: Tensor, frame: Tensor) -> Tensor:
    """``p4`` seen from the rest frame of ``frame``, or from γ = 50 if that is nearly massless."""
    momentum2 = frame[..., :3].square().sum(-1, keepdim=True)
    mass2 = torch.maximum(minkowski(frame, frame)[..., None], momentum2 / _MAX_GAMMA**2)
    u = frame[..., :3] / mass2.clamp(min=1e-30).sqrt()  # γβ
    gamma = torch.sqrt(1 + u.square().sum(-1, keepdim=True))
    along, energy = (u * p4[..., :3]).sum(-1, keepdim=True), p4[..., 3:]
    return torch.cat([p4[..., :3] + u * (along / (1 + gamma) - energy), gamma * energy - along], -1)
