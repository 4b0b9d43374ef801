"""Where the CPU routes apply, and who multiplies their matrices."""

from functools import cache

import torch
from torch import Tensor

from skjet._utils import torch_private
from skjet.nn.ops.cpu import products
from skjet.nn.packing import is_traced

_MIN_PRODUCTS = 1 << 22  # multiplications that pay for a call
_MIN_ROWS, _MIN_COLUMNS = 16, 4  # with fewer, most of a tile is empty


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


def in_half() -> bool:
    """Whether products are to be in bfloat16. A backward pass must remember its forward's."""
    return torch.is_autocast_enabled("cpu")


def pays(a: Tensor, columns: int) -> bool:
    """Whether skjet's kernel is faster than torch at a product with ``a`` on the left."""
    fills = a.shape[0] >= _MIN_ROWS and columns >= _MIN_COLUMNS
    return fills and a.numel() * columns >= _MIN_PRODUCTS


def product(
    a: Tensor, b: Tensor, half: bool, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """``a @ b + bias`` outside autograd, in float32. With ``half`` the operands are rounded."""
    if _kernel_leads_in_half() if half else pays(a, b.shape[1]):
        return products.multiply(a, b, bias, relu=relu, half=half)
    if half:
        result = (a.bfloat16() @ b.bfloat16()).float()
        result = result if bias is None else result.add_(bias)
    else:
        result = a @ b if bias is None else torch.addmm(bias, a, b)
    return result.relu_() if relu else result


@cache
def _kernel_leads_in_half() -> bool:
    """Intel's matrix unit, which only oneDNN uses, is far faster than any vectors."""
    from skjet.nn.ops.cpu.native import FEATURES, HAS_BFLOAT16

    return HAS_BFLOAT16 and "+amx-bf16" not in FEATURES
