"""ParticleNeXt's steps on edges, each in one or two passes over them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.cpu import launch
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.ops.reference import scales as reference
from skjet.nn.ops.reference.scales import Scale, fit_norm
from skjet.nn.ops.registry import implements

_MAX_CHANNELS = 256  # an edge is one vector, and longer ones take long to compile


@implements(reference.edge_layer, "cpu")
def edge_layer(
    own: Tensor,
    other: Tensor,
    rows: Tensor,
    norm: Any,
    features: tuple[Tensor, Tensor] | None = None,
) -> Tensor | None:
    if not _suits(own) or rows.numel() <= 1:
        return None
    edges, weight = features or (own.new_empty(rows.numel(), 0), own.new_empty(own.shape[1], 0))
    inputs = (x.float().contiguous() for x in (own, other, edges, weight.T))
    return _EdgeLayer.apply(rows.contiguous(), norm, *inputs, norm.weight, norm.bias)


@implements(reference.pool_scales, "cpu")
def pool_scales(
    messages: Tensor, present: Tensor, gate_of: Callable[[Tensor], Tensor], scales: Sequence[Scale]
) -> Tensor | None:
    if not _suits(messages) or len(messages) <= 1:
        return None
    edges = present.contiguous(), np.array([scale.size for scale in scales])
    messages, sums, firsts, seconds = _Moments.apply(messages.contiguous(), *edges)
    gates = gate_of(sums).float().contiguous()
    affine: list[Tensor] = []
    if any(scale.norm.training for scale in scales):
        firsts = (firsts * gates[:, None]).sum(0)
        seconds = (seconds * gates.square()[:, None]).sum(0)
    for s, (size, norm, _) in enumerate(scales):
        if norm.training:
            n_rows = len(messages) * size
            mean = firsts[s] / n_rows
            affine += fit_norm(norm, mean, (seconds[s] / n_rows - mean.square()).relu(), n_rows)
        else:
            affine += norm.as_affine()
    weights = torch.stack([scale.weight for scale in scales])
    return _Pool.apply(messages, *edges, gates, torch.stack(affine), weights)


def _suits(x: Tensor) -> bool:
    return routes_apply(x) and x.shape[-1] <= _MAX_CHANNELS


def _run(name: str, *arguments: Any) -> None:
    launch.run(f"scale_kernels.{name}", *arguments)


class _EdgeLayer(torch.autograd.Function):
    """What enters the norm is formed anew in each pass, and never stored."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, norm: Any, *tensors: Tensor) -> Tensor:
        own, other, edges, weight, gain, bias = tensors
        (n, width), n_edges = own.shape, rows.numel()
        rest = other, rows, edges, weight, launch.lanes(width)
        mean, variance = norm.running_mean, norm.running_var
        if norm.training:
            sums = own.new_empty(n, 2, width)
            _run("edge_moments", own, *rest, sums)
            mean, square = sums.sum(0) / n_edges
            variance = (square - mean.square()).relu()
            norm.track(mean, variance * n_edges / (n_edges - 1))
        centred, inverse_std = own - mean, torch.rsqrt(variance + norm.eps)
        affine, output = torch.stack([gain * inverse_std, bias]), own.new_empty(n_edges, width)
        _run("edge_layer", centred, *rest, affine, output)
        ctx.save_for_backward(centred, other, rows, edges, weight, affine, inverse_std)
        ctx.training = norm.training
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        own, other, rows, edges, weight, affine, inverse_std = ctx.saved_tensors
        (n, width), grad, threads = own.shape, grad.contiguous(), launch.thread_count()
        inputs = own, other, rows, edges, weight, launch.lanes(width)
        sums = own.new_empty(n, 2, width)
        _run("edge_norm_backward", *inputs, affine, grad, sums)
        for_scale, for_shift = sums.sum(0)
        factor = -affine[0] * ctx.training / rows.numel()
        statistics = factor * torch.stack([for_scale * inverse_std.square(), for_shift])
        for_own, for_edges = torch.empty_like(own), torch.empty_like(edges)
        for_other, for_weight = (x.new_zeros(threads, *x.shape) for x in (other, weight))
        results = for_own, for_other, for_edges, for_weight
        _run("edge_layer_backward", *inputs, torch.cat([affine, statistics]), grad, *results)
        for_norm = for_scale * inverse_std, for_shift
        return None, None, for_own, for_other.sum(0), for_edges, for_weight.sum(0), *for_norm


class _Moments(torch.autograd.Function):
    """It hands the messages on to :class:`_Pool`, so as to add to that gradient in place."""

    @staticmethod
    def forward(ctx: Any, messages: Tensor, present: Tensor, sizes: np.ndarray) -> Any:
        n, _, width = messages.shape
        ctx.save_for_backward(messages)
        ctx.edges = present, sizes, launch.lanes(width)
        sums = messages.new_empty(n, width)
        firsts, seconds = (messages.new_empty(n, len(sizes), width) for _ in range(2))
        _run("moments", messages, *ctx.edges, sums, firsts, seconds)
        return messages.view_as(messages), sums, firsts, seconds

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad, *for_moments = (x.contiguous() for x in grads)
        _run("moments_backward", *ctx.saved_tensors, *ctx.edges, *for_moments, grad)
        return grad, None, None


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, messages: Tensor, present: Tensor, sizes: np.ndarray, *tensors: Tensor
    ) -> Tensor:
        (n, _, width), heads = messages.shape, tensors[-1].shape[1]
        ctx.edges = present, sizes, launch.lanes(width), launch.lanes(heads)
        attention = messages.new_empty(n, int(sizes.sum()), heads)
        output = messages.new_empty(n, len(sizes) * width)
        _run("pool", messages, *ctx.edges, *tensors, attention, output)
        ctx.save_for_backward(messages, *tensors, attention, output)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        messages, *saved = ctx.saved_tensors
        gates, affine, weights = saved[:3]
        for_messages, for_gates = torch.empty_like(messages), torch.empty_like(gates)
        shares = [x.new_zeros(launch.thread_count(), *x.shape) for x in (affine, weights)]
        results = for_messages, for_gates, *shares
        _run("pool_backward", messages, *ctx.edges, *saved, grad.contiguous(), *results)
        return for_messages, None, None, for_gates, *(x.sum(0) for x in shares)
