"""Building a network from a file's word without allocating much more than the file holds."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FACTORIES: tuple[Callable, ...] = (
    torch.empty,
    torch.zeros,
    torch.ones,
    torch.full,
    torch.rand,
    torch.randn,
    torch.eye,
)
_COST_OF_A_TENSOR = 1 << 11  # in values; for the Python objects around it
_SLACK = 1 << 24


class AllocationLimit(TorchFunctionMode):
    """Within this thread, refuses new tensors far beyond the size of ``weights``."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        distinct = {x.data_ptr(): x.numel() for x in weights.values()}
        self.left = _SLACK + 4 * (sum(distinct.values()) + _COST_OF_A_TENSOR * len(distinct))

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            size = func(*args, **kwargs | {"device": "meta"}).numel()
            self.left -= size + _COST_OF_A_TENSOR
            if self.left < 0:
                raise ValueError(
                    "Cannot reproduce this network: its parameters describe a far larger one than "
                    "its weights do. The file is damaged."
                )
        return func(*args, **kwargs)
