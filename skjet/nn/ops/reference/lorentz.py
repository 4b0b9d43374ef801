"""L-GATr-slim's steps on each token.

Vectors are ``(tokens, 4, channels)`` and scalars ``(tokens, channels)``.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from skjet.nn.ops.registry import operation
from skjet.physics.lorentz import flip_space, minkowski

NORM_EPS = 0.01


def inverse_rms(v: Tensor, s: Tensor, dim: int) -> Tensor:
    """Over the channels along ``dim`` of the scalars, with |v·v| as a vector's square."""
    total = minkowski(v, v, 1).abs().sum(dim, keepdim=True) + s.square().sum(dim, keepdim=True)
    return torch.rsqrt(total / (v.shape[dim + 1] + s.shape[dim]) + NORM_EPS)


@operation
def lorentz_norm(v: Tensor, s: Tensor, v_weight: Tensor, s_weight: Tensor) -> tuple[Tensor, Tensor]:
    """Each token over its root mean square, times a weight for each channel."""
    scale = inverse_rms(v, s, 1)
    return v * (scale * v_weight)[:, None], s * (scale * s_weight)


@operation
def lorentz_heads(v: Tensor, s: Tensor, heads: int) -> Tensor:
    """Normalised queries, keys and values, whose plain dot products are Minkowski's.

    The result is ``(tokens, 3, heads, channels)``: a head's vectors, and then its scalars.
    """
    v, s = (x.unflatten(-1, (3 * heads, -1)) for x in (v, s))
    scale = inverse_rms(v, s, 2)
    v = torch.cat([flip_space(v[:, :, :heads], 1), v[:, :, heads:]], dim=2)
    return (torch.cat([v.transpose(1, 2).flatten(2), s], dim=2) * scale).unflatten(1, (3, heads))


@operation
def lorentz_join_heads(x: Tensor, n_vectors: int) -> tuple[Tensor, Tensor]:
    """Vectors and scalars from ``(tokens, heads, channels)``, with ``n_vectors`` in each head."""
    v, s = x.split([4 * n_vectors, x.shape[-1] - 4 * n_vectors], dim=-1)
    return v.unflatten(-1, (4, -1)).transpose(1, 2).flatten(2), s.flatten(1)


@operation
def lorentz_gate(v: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
    """A third of the vectors gated by the product of the others; half the scalars by the rest."""
    (v_value, left, right), (s_value, s_gate) = v.chunk(3, -1), s.chunk(2, -1)
    v_gate = torch.sigmoid(0.5 * minkowski(left, right, 1))
    return v_value * v_gate[:, None], s_value * F.gelu(s_gate, approximate="tanh")
