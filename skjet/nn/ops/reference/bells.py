"""LGN's sums over all of a jet's particles."""

import torch
from torch import Tensor

from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing
from skjet.physics.lorentz import flip_space, minkowski


@operation
def bell_sums(
    x: Tensor, p4: Tensor, packing: Packing, widths: Tensor, heights: Tensor, floors: Tensor
) -> Tensor:
    """Σⱼ f((pᵢ − pⱼ)²) xⱼ within each jet, with f(s) = floor + Σ height / (1 + (s / width)²).

    ``x`` and the result are ``(particles, channels, components)``. Each channel has its own f:
    ``widths`` is ``(bells,)``, ``heights`` ``(channels, bells)`` and ``floors`` ``(channels,)``.
    f is worked out in their dtype, but s in that of ``p4``, and the sum in that of ``x``.
    """
    results, sharpness = [], widths[:, None].pow(-2)
    for values, p, mask in zip(packing.pad(x), packing.pad(p4), packing.masks, strict=True):
        masses = minkowski(p, p)
        s = torch.baddbmm(masses[:, :, None] + masses[:, None], p, flip_space(p).mT, alpha=-2)
        bells = (s.to(widths.dtype).flatten(1).square()[:, None] * sharpness + 1).reciprocal()
        f = (heights @ bells + floors[:, None]).unflatten(2, s.shape[1:])
        values = values.where(mask[:, :, None, None], 0)
        results.append((f.to(x.dtype) @ values.transpose(1, 2)).transpose(1, 2))
    return packing.unpad(results)
