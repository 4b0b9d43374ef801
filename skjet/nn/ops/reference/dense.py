"""Operations on each row by itself."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn.ops.registry import operation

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
def feed_forward(
    x: Tensor, expand: nn.Linear, norm: nn.LayerNorm, contract: nn.Linear, p: float = 0.0
) -> Tensor:
    """``contract(norm(dropout(gelu(expand(x)), p)))`` on ``(rows, channels)``."""
    hidden = dropout(linear(x, expand.weight, expand.bias, "gelu"), p)
    return linear(norm(hidden), contract.weight, contract.bias)
