"""Launching the Triton kernels, and making operators of the functions that do."""

from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from skjet._utils.torch_private import constant_when_traced
from skjet.nn.packing import Packing
from skjet.nn.padded import PaddedPacking

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: Where the kernels are used. Under ``TRITON_INTERPRET=1`` they can run on ``"cpu"`` too.
DEVICE_TYPES = ("cuda",)
DTYPES = (torch.float32, torch.bfloat16, torch.float16)
MIN_DOT = 16  # the least side of a matrix in tl.dot


def applies(x: Tensor, packing: Packing | None = None, dtypes: tuple = DTYPES) -> bool:
    if x.device.type not in DEVICE_TYPES or isinstance(packing, PaddedPacking):
        return False
    return x.dtype in dtypes and x.numel() > 0


def working_dtype(x: Tensor) -> torch.dtype:
    """That of matrix products."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


@constant_when_traced
def has_tensor_cores(device: torch.device) -> bool:
    """Whether Triton uses them, which it does from the A100 on."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device)[0] >= 8


def precision(x: Tensor) -> str:
    """For products in float32. Triton's default, one pass in TF32, would keep three digits."""
    return "tf32x3" if x.dtype == torch.float32 and has_tensor_cores(x.device) else "ieee"


def dropout_seed(p: float, device: torch.device) -> Tensor | None:
    """Drawn on the device, so that each replay of a CUDA graph has a new one."""
    return torch.randint(1 << 32, (1,), device=device) if p else None


def operator(function: _Function) -> _Function:
    """Register a function that allocates its results and fills them by :func:`run`.

    It is its own fake implementation, since nothing is launched on tensors without data.
    """
    registered = torch.library.custom_op(f"skjet::{function.__name__}", function, mutates_args=())
    registered.register_fake(function)
    return cast(_Function, registered)


def run(name: str, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Launch ``"module.kernel"`` on the device of its first argument.

    What it writes must be contiguous. What it reads is made so.
    """
    device = arguments[0].untyped_storage().device
    if device.type != "meta":
        arguments = tuple(x.contiguous() if isinstance(x, Tensor) else x for x in arguments)
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            kernel(name)[grid](*arguments, **constants)


def kernel(name: str) -> Any:
    module, function = name.split(".")
    return getattr(import_module(f"skjet.nn.ops.gpu.kernels.{module}"), function)


def tiles(size: int, tile: int) -> int:
    return (size + tile - 1) // tile


def tile_for(size: int, least: int = 1, most: int = 1 << 30) -> int:
    """The power of two that covers ``size``, within limits."""
    return max(least, min(most, 1 << (int(size) - 1).bit_length()))


def shares(n_particles: int, n_jets: int, tile: int) -> int:
    """How many programs take turns at a jet's tiles: enough for one of the mean size."""
    return n_particles // (n_jets * tile) + 1
