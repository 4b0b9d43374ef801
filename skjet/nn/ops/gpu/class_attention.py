"""Pooling a jet's token and particles with a few queries."""

from operator import index
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.gpu.trial import Trial, passes
from skjet.nn.ops.reference import attention as reference
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing

TILE = 16
_MAX_HEADS, _MAX_WIDTH = 32, 256


@implements(reference.class_attention, "triton")
def class_attention(
    queries: Tensor, token: Tensor, x: Tensor, packing: Packing, maps: list[Tensor] | None = None
) -> Tensor | None:
    if not launch.applies(x, packing) or maps is not None:
        return None
    if not launch.has_tensor_cores(x.device):  # whole rows would spill from the registers
        return None
    heads, width, dtype = index(queries.shape[1]), index(x.shape[1]), launch.working_dtype(x)
    shapes = (packing.n_jets, heads, width), (packing.n_jets, width), (packing.n_particles, width)
    if heads > _MAX_HEADS or width > _MAX_WIDTH or (queries.shape, token.shape, x.shape) != shapes:
        return None
    if not passes(_check_class_attention, x.device, dtype, heads, width, x.dtype):
        return None
    return _Pool.apply(queries.to(dtype), token.to(x.dtype), x, packing.starts, packing.counts)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Tensor) -> Tensor:
        pooled, log_sums = pool(*arguments)
        ctx.save_for_backward(*arguments, pooled, log_sums)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *pool_backward([*ctx.saved_tensors, grad]), None, None


@launch.operator
def pool(
    queries: Tensor, token: Tensor, x: Tensor, starts: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor]:
    pooled = queries.new_empty(queries.shape)
    log_sums = queries.new_empty(queries.shape[:2], dtype=torch.float32)
    _run("class_attention.pool", queries, token, x, starts, counts, pooled, log_sums)
    return pooled, log_sums


@launch.operator
def pool_backward(tensors: list[Tensor]) -> list[Tensor]:
    """From the arguments and results of :func:`pool`, and the gradient of the first result."""
    gradients = [x.new_empty(x.shape) for x in tensors[:3]]
    _run("class_attention.pool_backward", *tensors, *gradients)
    return gradients


def _run(name: str, queries: Tensor, *tensors: Tensor) -> None:
    n_jets, heads, width = queries.shape
    launch.run(
        name,
        (n_jets,),
        queries,
        *tensors,
        HEADS=heads,
        W=width,
        TILE=TILE,
        TILE_HEADS=launch.tile_for(heads, launch.MIN_DOT),
        TILE_W=launch.tile_for(width, launch.MIN_DOT),
        PRECISION=launch.precision(queries),
        num_warps=4,
    )


def _check_class_attention(trial: Trial, heads: int, width: int, of_rows: torch.dtype) -> None:
    packing = trial.packing
    trial.compare(
        lambda *inputs: _Pool.apply(*inputs, packing.starts, packing.counts),
        lambda q, token, x: reference.class_attention(q, token, x, trial.host_packing),
        trial.random(packing.n_jets, heads, width) * width**-0.5,
        trial.random(packing.n_jets, width, dtype=of_rows),
        trial.random(packing.n_particles, width, dtype=of_rows),
    )
