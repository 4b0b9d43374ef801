"""Particles to the pixels of a jet image."""

from collections.abc import Callable

import torch
from torch import Tensor

from skjet.physics.features import Particles

# A particle on the axis lies on the edge of a pixel, and rounding must not choose the side.
_ROUNDING = 2e-6

#: What each channel sums in a pixel. The pT channels are normalised; the counts are not.
CHANNELS: dict[str, Callable[[Particles], Tensor]] = {
    "pt": lambda p: p.pt,
    "charged_pt": lambda p: p.pt * (p.charge != 0),
    "neutral_pt": lambda p: p.pt * (p.charge == 0),
    "multiplicity": lambda p: torch.ones_like(p.pt),
    "charged_multiplicity": lambda p: (p.charge != 0).to(p.pt.dtype),
}


def align(
    x: Tensor,
    y: Tensor,
    pt: Tensor,
    jet_sum: Callable[[Tensor], Tensor],
    *,
    center: bool,
    rotate: bool,
    flip: bool,
) -> tuple[Tensor, Tensor]:
    """Standardise positions by their pT-weighted moments. ``jet_sum`` repeats for each particle."""
    share = pt / jet_sum(pt)
    if center:
        x, y = x - jet_sum(share * x), y - jet_sum(share * y)
    if rotate:
        angle = 0.5 * torch.atan2(2 * jet_sum(share * x * y), jet_sum(share * (x * x - y * y)))
        x, y = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    if flip:
        x, y = (torch.where(jet_sum(share * v.sign()) < 0, -v, v) for v in (x, y))
    return x, y


def pixel_index(x: Tensor, y: Tensor, size: int, extent: float) -> Tensor:
    """Row-major index in a square image centred on zero, with x down the rows; −1 outside it."""
    row, column = (torch.floor((v + _ROUNDING) * (size / extent) + size / 2) for v in (x, y))
    inside = (row >= 0) & (row < size) & (column >= 0) & (column < size)
    return torch.where(inside, row * size + column, -1).to(torch.int32)
