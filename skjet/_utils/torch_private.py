"""All that skjet uses of torch's private names, which any release may move."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: Tells an export what it cannot prove of a size.
assume = torch._check

# One call for many tensors, which a GPU needs.
foreach_add_ = torch._foreach_add_
foreach_copy_ = torch._foreach_copy_
foreach_lerp = torch._foreach_lerp
foreach_lerp_ = torch._foreach_lerp_
foreach_mul_ = torch._foreach_mul_
foreach_sign = torch._foreach_sign


def recompile_limit(n_graphs: int) -> AbstractContextManager:
    return torch._dynamo.config.patch(recompile_limit=n_graphs)


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether any Python is attached to its parts' calls or to its weights' gradients."""
    kinds = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
    parts = *module.modules(), *module.parameters()
    return any(getattr(part, kind, None) for part in parts for kind in kinds)


def stop_allocating_to_pool(device: int, pool: Any) -> None:
    torch._C._cuda_endAllocateToPool(device, pool)


def onednn_has_bfloat16() -> bool:
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


def onednn_linear(*arguments: Any) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(*arguments)


def constant_when_traced(function: _Function) -> _Function:
    """torch.compiler.assume_constant_result, which would import the compiler and Triton."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
