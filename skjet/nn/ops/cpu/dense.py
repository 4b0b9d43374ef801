"""Linear layers, dropout, norms and feed-forward layers, through Numba kernels."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from skjet.nn.ops.cpu import launch, matmul
from skjet.nn.ops.reference import dense
from skjet.nn.ops.registry import implements

_MIN_VALUES = 1 << 14  # with fewer, a call costs more than torch's norm does
_NO_NORM = launch.NO_NORM, 0.0, None, None


def _suits(x: Tensor, *per_channel: Tensor | None) -> bool:
    """Whether these are rows, with parameters that the kernels can read beside them."""
    if not (matmul.routes_apply(x) and x.ndim == 2 and x.numel()):
        return False
    return all(t is None or (t.shape == x.shape[1:] and t.dtype == x.dtype) for t in per_channel)


def _norm_arguments(norm: nn.Module | None, width: int) -> tuple | None:
    """The kind, epsilon, weight and bias of a norm that the kernels know."""
    if norm is None or type(norm) is nn.Identity:
        return _NO_NORM
    if type(norm) is nn.LayerNorm and norm.weight is not None and norm.weight.shape == (width,):
        return launch.LAYER, float(norm.eps), norm.weight, norm.bias
    return None


@implements(dense.linear, "cpu")
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor | None:
    if not (_suits(x) and weight.ndim == 2 and activation in dense.ACTIVATIONS):
        return None
    if not (matmul.in_half() or matmul.pays(x, weight.shape[0])):
        return None
    if weight.dtype != x.dtype or (bias is not None and bias.dtype != x.dtype):
        return None
    return _Linear.apply(x, weight, bias, activation, torch.is_grad_enabled())


@implements(dense.dropout, "cpu")
def dropout(x: Tensor, p: float) -> Tensor | None:
    if not (0 < p < 1 and matmul.routes_apply(x) and x.ndim and x.numel()):
        return None
    return _Dropout.apply(x, float(p), launch.dropout_seed(p))


@implements(dense.row_norm, "cpu")
def row_norm(x: Tensor, norm: nn.Module) -> Tensor | None:
    if not _suits(x) or x.numel() < _MIN_VALUES:
        return None
    known = _norm_arguments(norm, x.shape[1])
    return _AddNormed.apply(x, *known, 0.0, None, None) if known and known[0] else None


@implements(dense.rms_norm, "cpu")
def rms_norm(x: Tensor, weight: Tensor) -> Tensor | None:
    if not _suits(x, weight):
        return None
    return _AddNormed.apply(x, launch.RMS, torch.finfo(x.dtype).eps, weight, None, 0.0, None, None)


@implements(dense.add_branch, "cpu")
def add_branch(
    x: Tensor,
    branch: Tensor,
    norm: nn.Module | None = None,
    p: float = 0.0,
    scale: Tensor | None = None,
) -> Tensor | None:
    if not (
        _suits(x, scale) and branch.shape == x.shape and branch.dtype == x.dtype and 0 <= p < 1
    ):
        return None
    if not p and (x.numel() < _MIN_VALUES or (norm is None and scale is None)):
        return None
    if (known := _norm_arguments(norm, x.shape[1])) is None:
        return dense.add_branch(x, norm(branch), None, p, scale)  # type: ignore[misc]
    return _AddNormed.apply(branch, *known, float(p), x, scale)


@implements(dense.feed_forward, "cpu")
def feed_forward(
    x: Tensor, expand: nn.Linear, norm: nn.Module, contract: nn.Linear, p: float = 0.0
) -> Tensor | None:
    if not (_suits(x) and 0 <= p < 1 and (known := _norm_arguments(norm, len(expand.weight)))):
        return None
    layers = expand.weight, expand.bias, *known[1:], contract.weight, contract.bias
    return _FeedForward.apply(x, *layers, 0, float(p), torch.is_grad_enabled())


@implements(dense.gated_feed_forward, "cpu")
def gated_feed_forward(
    x: Tensor,
    gate: nn.Linear,
    expand: nn.Linear,
    norm: nn.Module,
    contract: nn.Linear,
    p: float = 0.0,
) -> Tensor | None:
    if not (_suits(x) and 0 <= p < 1 and (known := _norm_arguments(norm, len(expand.weight)))):
        return None
    if gate.weight.shape != expand.weight.shape or (gate.bias is None) != (expand.bias is None):
        return None
    bias = None if gate.bias is None else torch.cat([gate.bias, expand.bias])
    first = torch.cat([gate.weight, expand.weight]), bias
    return _FeedForward.apply(
        x, *first, *known[1:], contract.weight, contract.bias, 1, float(p), True
    )


def _activate(z: Tensor, hidden: Tensor, *layout: Any) -> Tensor:
    threads = launch.threads_for(4 * z.numel())
    launch.call("activate", z, *hidden.shape, *layout, hidden, threads=threads)
    return hidden


def _activate_backward(z: Tensor, grad: Tensor, *layout: Any) -> tuple[Tensor, ...]:
    """The gradients of ``z``, of the norm and of a bias in ``z``. ``grad`` becomes the result."""
    threads = launch.threads_for(4 * z.numel())
    grad_z, sums = torch.empty_like(z), z.new_zeros(threads, 5, grad.shape[1])
    launch.call("activate_backward", z, *grad.shape, *layout, grad, grad_z, sums, threads=threads)
    sums = sums.sum(0)
    return grad_z, sums[0], sums[1], sums[2:4].flatten()[: z.shape[1]]


def _needed(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    """The first inputs' gradients, with None for each input that takes none."""
    rest = (None,) * (len(ctx.needs_input_grad) - len(grads))
    return tuple(g if n else None for g, n in zip(grads + rest, ctx.needs_input_grad, strict=True))


class _Linear(torch.autograd.Function):
    _PLAIN_GELU = 0, None, None, 0.0, 0.0, 0

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        x, weight, bias, name, keeps = arguments
        ctx.activation, ctx.half = name, matmul.in_half()
        z = matmul.product(x, weight.T, ctx.half, bias, name == "relu")
        ctx.save_for_backward(x, weight, None if name == "none" else z)
        if name != "gelu":
            return z
        return _activate(z, torch.empty_like(z) if keeps else z, *_Linear._PLAIN_GELU)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, z = ctx.saved_tensors
        if ctx.activation == "relu":
            grad = torch.ops.aten.threshold_backward(grad, z, 0)
        elif ctx.activation == "gelu":
            own = grad.clone(memory_format=torch.contiguous_format)
            grad = _activate_backward(z, own, *_Linear._PLAIN_GELU)[0]
        need_x, need_weight, need_bias = ctx.needs_input_grad[:3]
        return (
            matmul.product(grad, weight, ctx.half) if need_x else None,
            matmul.product(grad.T, x, ctx.half) if need_weight else None,
            grad.sum(0) if need_bias else None,
            None,
            None,
        )


class _FeedForward(torch.autograd.Function):
    """Of the hidden layer, only what enters the activation is kept for the gradient."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        x, first, first_bias, eps, norm_weight, norm_bias, second, second_bias = arguments[:8]
        gated, p, keeps = arguments[8:]
        ctx.half, ctx.gated, ctx.rest = matmul.in_half(), gated, (eps, p, launch.dropout_seed(p))
        z = matmul.product(x, first.T, ctx.half, first_bias)
        ctx.save_for_backward(x, first, second, z, norm_weight, norm_bias)
        hidden = z.new_empty(len(z), z.shape[1] >> gated) if keeps else z
        _activate(z, hidden, gated, norm_weight, norm_bias, *ctx.rest)
        return matmul.product(hidden, second.T, ctx.half, second_bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, first, second, z, *norm), needs = ctx.saved_tensors, ctx.needs_input_grad
        hidden = matmul.product(grad, second, ctx.half)
        grad_z, *grad_norm, grad_bias = _activate_backward(z, hidden, ctx.gated, *norm, *ctx.rest)
        grad_second = matmul.product(grad.T, hidden, ctx.half) if needs[6] else None
        grad_x = matmul.product(grad_z, first, ctx.half) if needs[0] else None
        grad_first = matmul.product(grad_z.T, x, ctx.half) if needs[1] else None
        return _needed(
            ctx, grad_x, grad_first, grad_bias, None, *grad_norm, grad_second, grad.sum(0)
        )


class _Dropout(torch.autograd.Function):
    """Its mask is a hash of a seed, which is far cheaper to draw than torch's, and is not kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float, seed: int) -> Tensor:
        ctx.mask = p, seed
        result = x.new_empty(x.shape)
        launch.call("drop", x, x.numel(), p, seed, result, threads=launch.threads_for(x.numel()))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Dropout.apply(grad, *ctx.mask), None, None


class _AddNormed(torch.autograd.Function):
    """``skip * scale + dropout(norm(x))``, where any part but ``x`` may be absent."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        x, kind, eps, weight, bias, p, skip, scale = arguments
        ctx.kind, ctx.rest, result = kind, (eps, p, launch.dropout_seed(p)), x.new_empty(x.shape)
        arguments = x, *x.shape, kind, weight, bias, *ctx.rest, skip, scale, result
        launch.call("add_normed", *arguments, threads=launch.threads_for(x.numel()))
        ctx.save_for_backward(x if kind else None, weight, None if scale is None else skip, scale)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, skip, scale = ctx.saved_tensors
        threads, grad_x = launch.threads_for(grad.numel()), grad.new_empty(grad.shape)
        grad_skip = grad if scale is None else torch.empty_like(grad_x)
        sums = grad.new_zeros(threads, 3, grad.shape[1])
        arguments = (
            x,
            *grad.shape,
            ctx.kind,
            weight,
            *ctx.rest,
            skip,
            scale,
            grad,
            grad_x,
            grad_skip,
        )
        launch.call("add_normed_backward", *arguments, sums, threads=threads)
        grad_weight, grad_bias, grad_scale = sums.sum(0)
        return _needed(ctx, grad_x, None, None, grad_weight, grad_bias, None, grad_skip, grad_scale)
