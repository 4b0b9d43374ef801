"""Matrix products through oneDNN, which on AMD processors is twice as fast as torch's default."""

from typing import Any

import torch
from torch import Tensor

_MIN_ROWS = 64  # below this the call costs more than it saves
_IMAGES = 16  # with fewer images in a batch, torch keeps a 1×1 convolution from oneDNN


def is_fast(x: Tensor) -> bool:
    """Whether the CPU routes apply. ``torch.backends.mkldnn.enabled = False`` turns them off."""
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """``x @ weight.T + bias``, outside autograd."""
    if len(x) < _MIN_ROWS:
        y = torch.nn.functional.linear(x, weight, bias)
        return y.relu_() if relu else y
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """``grad.T @ x``, as the weight gradient of a 1×1 convolution."""
    if len(x) < _MIN_ROWS:
        return grad.T @ x
    body = len(x) - len(x) % _IMAGES
    images = [t[:body].reshape(_IMAGES, -1, 1, t.shape[1]).permute(0, 3, 1, 2) for t in (grad, x)]
    kernel = x.new_empty(grad.shape[1], x.shape[1], 1, 1)
    result = torch.ops.aten.convolution_backward(
        *images, kernel, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [False, True, False]
    )[1].flatten(1)
    return result if body == len(x) else result.addmm_(grad[body:].T, x[body:])


class LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return linear(x, weight.contiguous(), bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        need_x, need_weight, need_bias = ctx.needs_input_grad
        return (
            linear(grad, weight.T.contiguous()) if need_x else None,
            weight_gradient(grad, x) if need_weight else None,
            grad.sum(0) if need_bias else None,
        )
