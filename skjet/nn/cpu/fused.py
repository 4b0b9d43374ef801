"""Autograd functions around the Numba kernels.

Numba is imported on first use. It compiles each kernel once, in a few seconds, and caches it.
"""

import math
import threading
from typing import Any

import torch
from torch import Tensor

from skjet.nn.cpu import matmul
from skjet.nn.packing import Packing

_MAX_WIDTH = 512  # beyond it a row no longer fits the registers, and compiling takes long
_LAUNCH = threading.Lock()  # not all of Numba's thread pools can be entered twice
_NOTHING = torch.empty(0, 1)


def _threads() -> int:
    import numba

    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def _lanes(n: int) -> Any:
    from skjet.nn.cpu.simd import lanes

    return lanes(n)


def _row_lanes(x: Tensor) -> Any:
    return _lanes(math.gcd(x.shape[1], 32))


def _run(name: str, *arguments: Any) -> None:
    import numba

    from skjet.nn.cpu import kernels

    kernel, threads = getattr(kernels, name), _threads()
    arrays = tuple(x.detach().numpy() if isinstance(x, Tensor) else x for x in arguments)
    if threads == 1:
        kernel(0, 1, arrays)
        return
    with _LAUNCH:
        wanted = torch.get_num_threads()
        numba.set_num_threads(threads)
        kernels.ON_ALL_THREADS[kernel](threads, arrays)
        if torch.get_num_threads() != wanted:  # the two share OpenMP's setting
            torch.set_num_threads(wanted)


def _seed(p: float) -> int:
    return int(torch.randint(1 << 32, ())) if p else 0


def can_attend(width: int, packing: Packing) -> bool:
    return width <= _MAX_WIDTH and packing.n_particles > 0


class Attention(torch.autograd.Function):
    """Softmax attention on packed jets with no padding, and no weights kept for the gradient.

    ``qkv`` is ``(particles, 3 · head_dim · heads)`` with the queries scaled; ``bias`` is
    ``(pairs, heads)`` or None. The result is ``(particles, head_dim · heads)``.
    """

    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, bias: Tensor | None, packing: Packing, heads: int, p: float
    ) -> Tensor:
        counts, width = packing.host_counts, qkv.shape[1] // 3
        starts, pair_starts = (
            torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
            for sizes in (counts, counts * (counts + 1) // 2)
        )
        inputs = qkv.contiguous(), _NOTHING if bias is None else bias.contiguous()
        ctx.layout = starts, pair_starts, float(p), _seed(p), _lanes(width), _lanes(heads)
        results = [torch.empty(len(qkv), size) for size in (width, heads, heads)]
        _run("attend", *inputs, *ctx.layout, *results)
        ctx.save_for_backward(*inputs, *results)
        return results[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        qkv, bias, *results = ctx.saved_tensors
        grad_qkv, grad_bias = torch.zeros_like(qkv), torch.zeros_like(bias)
        gradients = grad.contiguous(), grad_qkv, grad_bias
        _run("attend_backward", qkv, bias, *ctx.layout, *results, *gradients)
        return grad_qkv, grad_bias if len(bias) else None, None, None, None


class GeluDropoutNormLinear(torch.autograd.Function):
    """``linear(layer_norm(dropout(gelu(x))))``, keeping only ``x`` for the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float, p: float, *parameters: Tensor) -> Tensor:
        *norm, weight, bias = parameters
        x = x.contiguous()
        hidden, moments = torch.empty_like(x), torch.empty(2, len(x))
        ctx.layout = float(p), _seed(p), _row_lanes(x)
        _run("gelu_dropout_norm", x, *norm, eps, *ctx.layout, hidden, *moments)
        ctx.save_for_backward(x, moments, weight, *norm)
        return matmul.linear(hidden, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, moments, weight, *norm = ctx.saved_tensors
        grad = grad.contiguous()
        hidden = matmul.linear(
            grad, weight.T.contiguous()
        )  # its gradient, until the kernel has run
        grad_x, grad_norm = torch.empty_like(x), torch.zeros(_threads(), 2, x.shape[1])
        _run(
            "gelu_dropout_norm_backward", x, *norm, *ctx.layout, *moments, hidden, grad_x, grad_norm
        )
        return (
            grad_x,
            None,
            None,
            *grad_norm.sum(0),
            matmul.weight_gradient(grad, hidden),
            grad.sum(0),
        )


class Dropout(torch.autograd.Function):
    """Its mask is a hash of a seed, which is far cheaper to draw than torch's, and is not kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float) -> Tensor:
        ctx.layout = float(p), _seed(p), _row_lanes(x)
        return Dropout.backward(ctx, x)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        result = torch.empty(grad.shape)
        _run("drop", grad.contiguous(), *ctx.layout, result)
        return result, None


def scale_gelu(z: Tensor, scale: Tensor, shift: Tensor, with_slope: bool) -> tuple[Tensor, Tensor]:
    """``gelu(z * scale + shift)`` and, if asked for, GELU's slope there. Outside autograd."""
    output, slopes = torch.empty_like(z), torch.empty_like(z) if with_slope else _NOTHING
    _run("scale_gelu", z, scale, shift, _row_lanes(z), output, slopes)
    return output, slopes
