"""torch.compile, and batches whose shapes recur so that CUDA graphs can be replayed."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from skjet._utils import torch_private

PARTICLE_MULTIPLE = 256
_MAX_SWAPS, _WINDOW = 16, 2048
# A network needs about three. With torch's limit of 8, most of a search would run uncompiled.
_MAX_GRAPHS = 256


def compiled(function: Callable, mode: bool | str) -> Callable:
    """One dynamic graph serves every particle count."""
    if not mode:
        return function
    return partial(_compiled_call(mode == "graphs"), function)


@cache
def _compiled_call(graphs: bool) -> Callable:
    call = torch.compile(_call, dynamic=True, mode="reduce-overhead" if graphs else None)

    def with_room(function: Callable, batch: Any) -> Any:
        with torch_private.recompile_limit(_MAX_GRAPHS):
            return call(function, batch)

    return with_room


def _call(function: Callable, batch: Any) -> Any:
    return function(batch)


def align_totals(order: np.ndarray, sizes: np.ndarray, ends: np.ndarray) -> None:
    """Trade a few jets of each batch for later ones, until its particles are a round number.

    Padding would do too, but every norm would then need a mask. ``order`` changes in place.
    """
    for start, end in zip([0, *ends], ends[:-1], strict=False):
        later = order[end : end + _WINDOW]
        for place in range(start, min(start + _MAX_SWAPS, end)):
            half = PARTICLE_MULTIPLE // 2
            excess = (sizes[order[start:end]].sum() + half) % PARTICLE_MULTIPLE - half
            if not excess:
                break
            best = np.abs(sizes[later] - (sizes[order[place]] - excess)).argmin()
            order[place], later[best] = later[best], order[place]
