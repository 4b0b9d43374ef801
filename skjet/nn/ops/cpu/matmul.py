"""Matrix products through oneDNN, which on AMD processors is twice as fast as torch's default."""

import torch
from torch import Tensor
from torch.nn import functional as F

from skjet._utils import torch_private
from skjet.nn.ops.reference.dense import ACTIVATIONS
from skjet.nn.packing import is_traced

_MIN_ROWS = 32  # below this the call costs more than it saves
TILE_MULTIPLE = 64
_SETUP_PRODUCTS = 3e7  # multiplications that pay for oneDNN's set-up of a shape it has not seen
_IMAGES = 16  # with fewer images in a batch, torch keeps a 1×1 convolution from oneDNN


def routes_apply(x: Tensor) -> bool:
    """Whether the CPU routes apply. ``torch.backends.mkldnn.enabled = False`` turns them off."""
    return (
        not is_traced(x)
        and x.is_cpu
        and x.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and (not torch.is_autocast_enabled("cpu") or torch_private.onednn_has_bfloat16())
    )


def _pays(rows: int, weights: int) -> bool:
    recurs = rows <= 256 or rows % TILE_MULTIPLE == 0
    return rows >= _MIN_ROWS and (recurs or rows * weights > _SETUP_PRODUCTS)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    """``activation(x @ weight.T + bias)`` in one pass, outside autograd.

    Under autocast the product is in bfloat16, but the result keeps the dtype of ``x``.
    """
    if not _pays(len(x), weight.numel()):
        return ACTIVATIONS[activation](F.linear(x, weight, bias)).to(x.dtype)
    dtype = working_dtype()
    operands = [t if t is None else t.to(dtype) for t in (x, weight, bias)]
    variant = "none" if activation == "gelu" else ""  # the exact GELU, not its tanh approximation
    return torch_private.onednn_linear(*operands, activation, [], variant).to(x.dtype)


def working_dtype() -> torch.dtype:
    return torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """``grad.T @ x``, as the weight gradient of a 1×1 convolution."""
    if not _pays(len(x), grad.shape[1] * x.shape[1]):
        return grad.T @ x
    body = len(x) - len(x) % _IMAGES
    images = [t[:body].reshape(_IMAGES, -1, 1, t.shape[1]).permute(0, 3, 1, 2) for t in (grad, x)]
    kernel = x.new_empty(grad.shape[1], x.shape[1], 1, 1)
    result = torch.ops.aten.convolution_backward(
        *images, kernel, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [False, True, False]
    )[1].flatten(1)
    return result if body == len(x) else result.addmm_(grad[body:].T, x[body:])
