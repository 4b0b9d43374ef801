"""Stacks on rows and on edges, with each norm and activation fused into the next product."""

from itertools import pairwise
from operator import index
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.gpu.stack_passes import stack_backward, stack_forward
from skjet.nn.ops.gpu.trial import Trial, passes
from skjet.nn.ops.reference import stacks
from skjet.nn.ops.reference.dense import ACTIVATIONS
from skjet.nn.ops.reference.stacks import Stack
from skjet.nn.ops.registry import implements
from skjet.nn.packing import with_zero_row

# Rounding flips a few ReLUs, and each changes a whole term of the gradient.
_RELU_TOLERANCE = {torch.float32: 0.03, torch.float16: 0.1, torch.bfloat16: 0.25}


@implements(stacks.apply_stack, "triton")
def apply_stack(x: Tensor, stack: Stack) -> Tensor | None:
    if not launch.applies(x) or x.ndim != 2:
        return None
    dtype = launch.working_dtype(x)
    if not _suits(stack, x, x.shape[0], x.shape[1], x.dtype, 0):
        return None
    return _apply(x, None, stack, dtype)


@implements(stacks.edge_messages, "triton")
def edge_messages(
    x: Tensor, neighbors: Tensor, weight: Tensor, stack: Stack, edges: Tensor | None = None
) -> Tensor | None:
    if edges is not None:
        return None
    if not launch.applies(x) or neighbors.shape[0] != x.shape[0] or neighbors.dtype != torch.int64:
        return None
    dtype, k = launch.working_dtype(x), index(neighbors.shape[1])
    if not _suits(stack, x, neighbors.numel(), weight.shape[0], dtype, k):
        return None
    for_ends = torch.cat(stacks.split_edge_weight(weight, x.shape[1])[:2])
    return _apply(F.linear(x, for_ends), neighbors, stack, dtype)


def _suits(stack: Stack, x: Tensor, n_rows: int, width: int, first: torch.dtype, k: int) -> bool:
    """Without tensor cores, cuBLAS is by far the faster."""
    norms, training = stack.norms, stack.norms[0].training
    widths = tuple([index(norm.weight.shape[0]) for norm in norms])
    if n_rows < 2 or width != widths[0] or not launch.has_tensor_cores(x.device):
        return False
    if any(norm.training != training or norm.weight.dtype != torch.float32 for norm in norms):
        return False
    if any(
        layer.weight.shape != (widths[i + 1], widths[i]) for i, layer in enumerate(stack.linears)
    ):
        return False
    options = widths, " ".join(stack.activations), training, first, k
    return passes(_check_layers, x.device, launch.working_dtype(x), *options)


def _apply(x: Tensor, neighbors: Tensor | None, stack: Stack, dtype: torch.dtype) -> Tensor:
    """The kernels add no biases: a batch's mean cancels them, and a fixed norm takes them in."""
    training, scales, shifts = stack.norms[0].training, [], []
    biases = [None, *(layer.bias for layer in stack.linears)]
    for norm, bias in zip(stack.norms, biases, strict=True):
        scale, shift = (norm.weight, norm.bias) if training else norm.as_affine()
        if bias is not None:  # optimisers and DDP want its gradient even where that is zero
            shift = torch.add(shift, bias, alpha=0) if training else shift.addcmul(bias, scale)
        scales.append(scale)
        shifts.append(shift)
    options = " ".join(stack.activations), training, float(stack.norms[0].eps), dtype
    weights = [layer.weight for layer in stack.linears]
    result, *norms = _Stack.apply(x, neighbors, *options, *scales, *shifts, *weights)
    if training:
        for norm, found, bias in zip(stack.norms, norms, biases, strict=True):
            norm.track(found[0] if bias is None else found[0] + bias.detach(), found[4])
    return result


class _Stack(torch.autograd.Function):
    """The result, and each norm as the kernels hold it."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        neighbors: Tensor | None,
        activations: str,
        training: bool,
        eps: float,
        dtype: torch.dtype,
        *parameters: Tensor,
    ) -> tuple[Tensor, ...]:
        n = len(activations.split())
        scales, shifts = list(parameters[:n]), list(parameters[n : 2 * n])
        weights = [weight.to(dtype) for weight in parameters[2 * n :]]
        result, *kept = stack_forward(
            x, neighbors, scales, shifts, weights, activations, training, eps, dtype
        )
        ctx.save_for_backward(x, neighbors, *kept, *weights)
        ctx.activations, ctx.training = activations, training
        ctx.mark_non_differentiable(*kept[:n])
        ctx.set_materialize_grads(False)
        return result, *kept[:n]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        x, neighbors, *kept = ctx.saved_tensors
        n, of_input = len(ctx.activations.split()), ctx.needs_input_grad[0]
        norms, z, weights = kept[:n], [x, *kept[n : 2 * n - 1]], kept[2 * n - 1 :]
        found = stack_backward(
            grad, z, neighbors, norms, weights, ctx.activations, ctx.training, of_input
        )
        scales, shifts = [sums[1] for sums in found[:n]], [sums[0] for sums in found[:n]]
        return found[-1] if of_input else None, *[None] * 5, *scales, *shifts, *found[n : 2 * n - 1]


def _check_layers(
    trial: Trial,
    widths: tuple[int, ...],
    activations: str,
    training: bool,
    first: torch.dtype,
    k: int,
) -> None:
    n, packing, eps = len(widths), trial.host_packing, 1e-5
    x = trial.random(packing.n_particles, widths[0] * (2 if k else 1), dtype=first)
    neighbors = torch.randint(len(x) + 1, (len(x), k), generator=trial.generator)
    parameters = [1 + 0.2 * trial.random(c, dtype=torch.float32) for c in widths]
    parameters += [0.5 * trial.random(c, dtype=torch.float32) for c in widths]
    parameters += [trial.random(b, a, dtype=torch.float32) / a**0.5 for a, b in pairwise(widths)]
    norms, moments = [], []

    def kernel(x: Tensor, *parameters: Tensor) -> Tensor:
        there = neighbors.to(trial.device) if k else None
        result, *found = _Stack.apply(
            x, there, activations, training, eps, trial.dtype, *parameters
        )
        norms.extend(found)
        return result

    def plain(x: Tensor, *parameters: Tensor) -> Tensor:
        if k:
            own, other = x.chunk(2, dim=1)
            x = (own[:, None] + with_zero_row(other)[neighbors]).flatten(0, 1)
        for i, name in enumerate(activations.split()):
            x = F.linear(x, parameters[2 * n + i - 1]) if i else x
            moments.append(torch.stack([x.mean(0), x.var(0)]))
            x = F.batch_norm(x, None, None, training=True, eps=eps) if training else x
            x = ACTIVATIONS[name](x * parameters[i] + parameters[n + i])
        return x.unflatten(0, neighbors.shape).mean(1) if k else x

    tolerance = _RELU_TOLERANCE[trial.dtype] if "relu" in activations else 0.0
    trial.compare(kernel, plain, x, *parameters, gradient_tolerance=tolerance)
    if training:
        trial.require_close([norm[::4] for norm in norms], moments)
