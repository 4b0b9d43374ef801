"""L-GATr-slim's normalised heads and its gate, each in one pass, and only in float32."""

from operator import index
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.gpu.trial import Trial, passes
from skjet.nn.ops.reference import lorentz
from skjet.nn.ops.registry import implements

TILE_VALUES = 1024
_MAX_CHANNELS = 1024


@implements(lorentz.lorentz_heads, "triton")
def lorentz_heads(v: Tensor, s: Tensor, heads: int) -> Tensor | None:
    heads = index(heads)
    return _Step.apply(v, s, heads)[0] if _suits(v, s, heads) else None


@implements(lorentz.lorentz_gate, "triton")
def lorentz_gate(v: Tensor, s: Tensor) -> tuple[Tensor, Tensor] | None:
    return _Step.apply(v, s, None) if _suits(v, s, None) else None


def _suits(v: Tensor, s: Tensor, heads: int | None) -> bool:
    if not all(launch.applies(x, dtypes=(torch.float32,)) for x in (v, s)):
        return False
    widths = index(v.shape[2]), index(s.shape[1])
    return max(widths) <= _MAX_CHANNELS and passes(
        _check_lorentz, v.device, v.dtype, *widths, heads
    )


class _Step(torch.autograd.Function):
    """The heads, or with None for their number, the gate."""

    @staticmethod
    def forward(ctx: Any, v: Tensor, s: Tensor, heads: int | None) -> tuple[Tensor, ...]:
        ctx.save_for_backward(v, s)
        ctx.heads = heads
        return tuple(lorentz_step(v, s, heads))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        v, s = ctx.saved_tensors
        return *lorentz_step_backward(v, s, list(grads), ctx.heads), None


@launch.operator
def lorentz_step(v: Tensor, s: Tensor, heads: int | None) -> list[Tensor]:
    n, (n_v, n_s) = s.shape[0], _channels(v, s, heads)
    shapes = [(n, 3, heads, 4 * n_v + n_s)] if heads else [(n, 4, n_v), (n, n_s)]
    results = [s.new_empty(shape) for shape in shapes]
    _run(heads, v, s, *results, None, None)
    return results


@launch.operator
def lorentz_step_backward(
    v: Tensor, s: Tensor, grads: list[Tensor], heads: int | None
) -> list[Tensor]:
    results = [v.new_empty(v.shape), s.new_empty(s.shape)]
    _run(heads, v, s, *grads, *results)
    return results


def _channels(v: Tensor, s: Tensor, heads: int | None) -> tuple[int, int]:
    """Of one head, or of the gate's result."""
    return int(v.shape[2]) // (3 * (heads or 1)), int(s.shape[1]) // (3 * heads if heads else 2)


def _run(heads: int | None, v: Tensor, s: Tensor, *tensors: Tensor | None) -> None:
    n, (n_v, n_s) = s.shape[0], _channels(v, s, heads)
    tile_v, tile_s = launch.tile_for(n_v), launch.tile_for(n_s)
    tile = max(1, min(64, TILE_VALUES // max(4 * tile_v, tile_s)))
    launch.run(
        "lorentz.heads" if heads else "lorentz.gate",
        (launch.tiles(n * 3 * heads if heads else n, tile),),
        *(v, s, *tensors, n),
        **{"HEADS": heads} if heads else {},
        V=n_v,
        S=n_s,
        TILE=tile,
        TILE_V=tile_v,
        TILE_S=tile_s,
    )


def _check_lorentz(trial: Trial, vectors: int, scalars: int, heads: int | None) -> None:
    def joined(parts: tuple[Tensor, ...]) -> Tensor:
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    def plain(v: Tensor, s: Tensor) -> Tensor:
        return joined(
            (lorentz.lorentz_heads(v, s, heads),) if heads else lorentz.lorentz_gate(v, s)
        )

    inputs = trial.random(19, 4, vectors), trial.random(19, scalars)
    trial.compare(lambda v, s: joined(_Step.apply(v, s, heads)), plain, *inputs)
