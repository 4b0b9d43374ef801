"""Linear layers through oneDNN; dropout, norms and feed-forward layers through Numba kernels."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from skjet.nn.ops.cpu import launch, matmul
from skjet.nn.ops.reference import dense
from skjet.nn.ops.registry import implements


@implements(dense.linear, "cpu")
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor | None:
    if not matmul.routes_apply(x) or x.ndim != 2 or activation not in dense.ACTIVATIONS:
        return None
    if torch.is_grad_enabled():
        return dense.ACTIVATIONS[activation](_Linear.apply(x, weight, bias))
    return matmul.linear(x, weight.contiguous(), bias, activation)


@implements(dense.dropout, "cpu")
def dropout(x: Tensor, p: float) -> Tensor | None:
    if not (0 < p < 1 and matmul.routes_apply(x) and x.ndim and x.numel()):
        return None
    return _Dropout.apply(x, float(p), launch.dropout_seed(p))


@implements(dense.feed_forward, "cpu")
def feed_forward(
    x: Tensor, expand: nn.Linear, norm: nn.Module, contract: nn.Linear, p: float = 0.0
) -> Tensor | None:
    if not (matmul.routes_apply(x) and x.ndim == 2 and 0 <= p < 1 and type(norm) is nn.LayerNorm):
        return None
    parameters = norm.weight, norm.bias, contract.weight, contract.bias
    if any(t is None for t in parameters) or norm.weight.shape != expand.weight.shape[:1]:
        return None
    hidden = dense.linear(x, expand.weight, expand.bias)
    return _GeluDropoutNormLinear.apply(hidden, norm.eps, p, *parameters)


@implements(dense.gated_feed_forward, "cpu")
def gated_feed_forward(
    x: Tensor,
    gate: nn.Linear,
    expand: nn.Linear,
    norm: nn.Module,
    contract: nn.Linear,
    p: float = 0.0,
) -> Tensor | None:
    if not (matmul.routes_apply(x) and x.ndim == 2 and 0 <= p < 1 and type(norm) is nn.Identity):
        return None
    if gate.weight.shape != expand.weight.shape:
        return None
    gates, values = (dense.linear(x, layer.weight, layer.bias) for layer in (gate, expand))
    return _GateDropoutLinear.apply(gates, values, p, contract.weight, contract.bias)


@implements(dense.rms_norm, "cpu")
def rms_norm(x: Tensor, weight: Tensor) -> Tensor | None:
    if not (matmul.routes_apply(x) and x.ndim == 2 and weight.shape == x.shape[1:]):
        return None
    return _RMSNorm.apply(x, weight) if weight.dtype == x.dtype else None


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return matmul.linear(x, weight.contiguous(), bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        need_x, need_weight, need_bias = ctx.needs_input_grad
        return (
            matmul.linear(grad, weight.T.contiguous()) if need_x else None,
            matmul.weight_gradient(grad, x) if need_weight else None,
            grad.sum(0) if need_bias else None,
        )


class _Dropout(torch.autograd.Function):
    """Its mask is a hash of a seed, which is far cheaper to draw than torch's, and is not kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float, seed: int) -> Tensor:
        ctx.mask = p, seed
        result = x.new_empty(x.shape)
        launch.run("drop", x.contiguous(), p, seed, launch.row_lanes(x), result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Dropout.apply(grad, *ctx.mask), None, None


class _GeluDropoutNormLinear(torch.autograd.Function):
    """``linear(layer_norm(dropout(gelu(x))))``, keeping only ``x`` for the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float, p: float, *parameters: Tensor) -> Tensor:
        *norm, weight, bias = parameters
        x = x.contiguous()
        hidden, moments = torch.empty_like(x), x.new_empty(2, len(x))
        ctx.layout = float(p), launch.dropout_seed(p), launch.row_lanes(x)
        launch.run("gelu_dropout_norm", x, *norm, eps, *ctx.layout, hidden, *moments)
        ctx.save_for_backward(x, moments, weight, *norm)
        return matmul.linear(hidden, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, moments, weight, *norm = ctx.saved_tensors
        grad, threads = grad.contiguous(), launch.thread_count()
        # The gradient of the hidden values, which the kernel replaces with those values.
        hidden = matmul.linear(grad, weight.T.contiguous())
        grad_x, grad_norm = torch.empty_like(x), x.new_zeros(threads, 2, x.shape[1])
        arguments = x, *norm, *ctx.layout, *moments, hidden, grad_x, grad_norm
        launch.run("gelu_dropout_norm_backward", *arguments, threads=threads)
        grad_weight = matmul.weight_gradient(grad, hidden)
        return grad_x, None, None, *grad_norm.sum(0), grad_weight, grad.sum(0)


class _GateDropoutLinear(torch.autograd.Function):
    """``linear(dropout(silu(gates) * values))``, keeping only its inputs for the gradient."""

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, values: Tensor, p: float, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        gates, values = gates.contiguous(), values.contiguous()
        hidden = torch.empty_like(gates)
        ctx.layout = float(p), launch.dropout_seed(p), launch.row_lanes(gates)
        launch.run("gate_dropout", gates, values, *ctx.layout, hidden)
        ctx.save_for_backward(gates, values, weight)
        return matmul.linear(hidden, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gates, values, weight = ctx.saved_tensors
        grad, grads = grad.contiguous(), (torch.empty_like(gates), torch.empty_like(values))
        # The gradient of the hidden values, which the kernel replaces with those values.
        hidden = matmul.linear(grad, weight.T.contiguous())
        launch.run("gate_dropout_backward", gates, values, *ctx.layout, hidden, *grads)
        grad_bias = grad.sum(0) if ctx.needs_input_grad[-1] else None
        return *grads, None, matmul.weight_gradient(grad, hidden), grad_bias


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        inputs, eps = (x.contiguous(), weight.contiguous()), torch.finfo(x.dtype).eps
        output, inverse_rms = x.new_empty(x.shape), x.new_empty(len(x))
        launch.run("rms_norm", *inputs, eps, launch.row_lanes(x), output, inverse_rms)
        ctx.save_for_backward(*inputs, inverse_rms)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, threads = ctx.saved_tensors[0], launch.thread_count()
        grads = torch.empty_like(x), x.new_zeros(threads, x.shape[1])
        arguments = *ctx.saved_tensors, launch.row_lanes(x), grad.contiguous(), *grads
        launch.run("rms_norm_backward", *arguments, threads=threads)
        return grads[0], grads[1].sum(0)
