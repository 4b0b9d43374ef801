"""Attention within each jet, with a bias for each pair and dropout if wanted."""

from operator import index
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.gpu.trial import COUNTS, Trial, passes
from skjet.nn.ops.reference import attention as reference
from skjet.nn.ops.reference.attention import PairBias
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing, with_zero_row

#: Particles on each side of a tile. Jets are small, and a larger one would be half empty.
TILE = 16
_MAX_CHANNELS = 128  # of a head


@implements(reference.attention, "triton")
def attention(
    qkv: Tensor,
    packing: Packing,
    bias: PairBias | None = None,
    p: float = 0.0,
    *,
    first_only: bool = False,
    maps: list[Tensor] | None = None,
) -> Tensor | None:
    if not launch.applies(qkv, packing) or maps is not None or not 0 <= p < 1:
        return None
    heads, channels, dtype = index(qkv.shape[2]), index(qkv.shape[3]), launch.working_dtype(qkv)
    if channels > _MAX_CHANNELS or qkv.shape[:2] != (packing.n_particles, 3):
        return None
    if bias is not None and bias.values.shape != (packing.n_pairs, heads):
        return None
    seed = launch.dropout_seed(p, qkv.device)
    options = heads, channels, bias is not None, seed is not None
    if not passes(_check_attention, qkv.device, dtype, *options):
        return None
    by_head = None if bias is None else bias.by_head.to(dtype)
    mixed = _attend(qkv.to(dtype), by_head, packing, seed, p)
    if not first_only:
        return mixed
    first = packing.starts.where(packing.counts > 0, packing.n_particles)
    return with_zero_row(mixed)[first]


def _attend(
    qkv: Tensor, by_head: Tensor | None, packing: Packing, seed: Tensor | None, p: float
) -> Tensor:
    first_pairs = None if by_head is None else packing.first_pairs
    jets = first_pairs, seed, packing.starts, packing.counts
    return _Attention.apply(qkv.contiguous(), by_head, *jets, float(p))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        mixed, log_sums = attend(*arguments)
        ctx.save_for_backward(*arguments[:-1], mixed, log_sums)
        ctx.p = arguments[-1]
        return mixed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        qkv, bias, first_pairs, seed, starts, counts, mixed, log_sums = ctx.saved_tensors
        grad_qkv, grad_bias = attend_backward(
            qkv, bias, first_pairs, seed, starts, counts, mixed, log_sums, grad, ctx.p
        )
        return grad_qkv, None if bias is None else grad_bias, *[None] * 5


@launch.operator
def attend(
    qkv: Tensor,
    bias: Tensor | None,
    first_pairs: Tensor | None,
    seed: Tensor | None,
    starts: Tensor,
    counts: Tensor,
    p: float,
) -> tuple[Tensor, Tensor]:
    n, _, heads, channels = qkv.shape
    results = qkv.new_empty(n, heads, channels), qkv.new_empty(n, heads, dtype=torch.float32)
    _run("attention.attend", p, qkv, bias, first_pairs, seed, starts, counts, *results)
    return results


@launch.operator
def attend_backward(
    qkv: Tensor,
    bias: Tensor | None,
    first_pairs: Tensor | None,
    seed: Tensor | None,
    starts: Tensor,
    counts: Tensor,
    mixed: Tensor,
    log_sums: Tensor,
    grad: Tensor,
    p: float,
) -> tuple[Tensor, Tensor]:
    results = qkv.new_empty(qkv.shape), qkv.new_empty(0 if bias is None else bias.shape)
    inputs = qkv, bias, first_pairs, seed, starts, counts, mixed, log_sums, grad
    _run("attention.attend_backward", p, *inputs, *results)
    return results


def _run(name: str, p: float, *tensors: Any) -> None:
    qkv, bias, _, _, starts, *_ = tensors
    (n, _, heads, channels), n_jets = qkv.shape, starts.shape[0]
    tile_d = launch.tile_for(channels, launch.MIN_DOT)
    launch.run(
        name,
        (n_jets * heads, launch.shares(n, n_jets, TILE)),
        *tensors,
        0 if bias is None else bias.shape[1],
        p,
        HEADS=heads,
        D=channels,
        SCALE=int(channels) ** -0.5,
        TILE=TILE,
        TILE_D=tile_d,
        PRECISION=launch.precision(qkv),
        num_warps=min(8, tile_d * qkv.element_size() // 32),
        maxnreg=255,  # or the assembler may spill a few to fit more programs
    )


def _check_attention(trial: Trial, heads: int, channels: int, biased: bool, dropping: bool) -> None:
    packing, (seed, p) = trial.host_packing, trial.dropout(dropping)

    def kernel(qkv: Tensor, values: Tensor | None = None) -> Tensor:
        by_head = None if values is None else values.T.contiguous()
        return _attend(qkv, by_head, trial.packing, seed, p)

    inputs = [trial.random(packing.n_particles, 3, heads, channels)]
    inputs += [trial.random(packing.n_pairs, heads)] if biased else []
    kept = _dropout_masks(kernel, inputs, trial) if dropping else None

    def plain(qkv: Tensor, values: Tensor | None = None) -> Tensor:
        maps: list[Tensor] = []
        bias = None if values is None else PairBias(values, packing)
        mixed = reference.attention(qkv, packing, bias, maps=maps)
        if kept is None:
            return mixed
        (weights,), (v,) = maps, packing.pad(qkv[:, 2])
        return packing.unpad([((weights * kept / (1 - p)) @ v.transpose(1, 2)).transpose(1, 2)])

    trial.compare(kernel, plain, *inputs)
    if kept is not None:
        trial.require_share(kept, heads * sum(n * n for n in COUNTS), p)


def _dropout_masks(kernel: Any, inputs: list[Tensor], trial: Trial) -> Tensor:
    """``(jets, heads, slots, slots)``. With equal logits and one-hot values, it is the output."""
    packing, channels, columns = trial.host_packing, inputs[0].shape[3], []
    for first in range(0, max(COUNTS), channels):
        qkv, *bias = (torch.zeros_like(x) for x in inputs)
        qkv[:, 2] = (packing.positions[:, None] == first + torch.arange(channels))[:, None]
        columns.append(kernel(*(x.to(trial.device) for x in (qkv, *bias))).cpu())
    (weights,) = packing.pad(torch.cat(columns, dim=2)[..., : max(COUNTS)])
    return weights.transpose(1, 2) > 0
