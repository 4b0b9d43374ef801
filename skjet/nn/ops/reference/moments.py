"""Sums of products over each jet."""

import torch
from torch import Tensor

from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing, full_precision, without_autocast


@operation
def segment_outer(a: Tensor, b: Tensor, packing: Packing) -> Tensor:
    """The sum over each jet of every product of a channel of ``a`` and one of ``b``.

    From ``(particles, m)`` and ``(particles, n)`` to ``(jets, m, n)``, in at least float32.
    """
    groups = zip(*(packing.pad(full_precision(x)) for x in (a, b)), strict=True)
    with without_autocast(a):
        return torch.cat([left.transpose(1, 2) @ right for left, right in groups])
