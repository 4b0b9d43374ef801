"""Operations on each row by itself."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn.ops.registry import operation
from skjet.nn.packing import full_precision

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
}


def check_activation(name: str) -> None:
    if name not in ACTIVATIONS:
        raise ValueError(f"The activation must be one of {list(ACTIVATIONS)}; got {name!r}.")


@operation
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    """``activation(x @ weight.T + bias)``, from ``(rows, before)`` to ``(rows, after)``.

    The activation is ``"none"``, ``"relu"`` or ``"gelu"``.
    """
    check_activation(activation)
    return ACTIVATIONS[activation](F.linear(x, weight, bias))


@operation
def dropout(x: Tensor, p: float) -> Tensor:
    """Zero each value with probability ``p``, and divide the rest by ``1 - p``."""
    return F.dropout(x, p) if p else x


@operation
def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    """Each row of ``(rows, channels)`` over its root mean square, times ``weight``."""
    x = full_precision(x)
    return x * (x.square().mean(-1, keepdim=True) + torch.finfo(x.dtype).eps).rsqrt() * weight


@operation
def row_norm(x: Tensor, norm: nn.Module) -> Tensor:
    """``norm(x)`` on ``(rows, channels)``. A ``torch.nn.LayerNorm`` is faster this way."""
    return norm(x)


@operation
def add_branch(
    x: Tensor,
    branch: Tensor,
    norm: nn.Module | None = None,
    p: float = 0.0,
    scale: Tensor | None = None,
) -> Tensor:
    """``x * scale + dropout(norm(branch), p)`` on ``(rows, channels)``: a residual sum."""
    branch = dropout(branch if norm is None else row_norm(branch, norm), p)
    return x + branch if scale is None else branch.addcmul(x, scale)


@operation
def feed_forward(
    x: Tensor, expand: nn.Linear, norm: nn.Module, contract: nn.Linear, p: float = 0.0
) -> Tensor:
    """``contract(norm(dropout(gelu(expand(x)), p)))`` on ``(rows, channels)``."""
    hidden = dropout(linear(x, expand.weight, expand.bias, "gelu"), p)
    return linear(row_norm(hidden, norm), contract.weight, contract.bias)


@operation
def gated_feed_forward(
    x: Tensor,
    gate: nn.Linear,
    expand: nn.Linear,
    norm: nn.Module,
    contract: nn.Linear,
    p: float = 0.0,
) -> Tensor:
    """SwiGLU: :func:`feed_forward` with ``silu(gate(x)) * expand(x)`` for the GELU."""
    hidden = F.silu(linear(x, gate.weight, gate.bias)) * linear(x, expand.weight, expand.bias)
    return linear(row_norm(dropout(hidden, p), norm), contract.weight, contract.bias)
