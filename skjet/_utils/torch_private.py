"""All that skjet uses of torch's private names, which any release may move."""

import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch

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
_GLOBAL_HOOKS = re.compile(r"_global_(forward|backward|optimizer)(_pre|_post)?_hooks")


def recompile_limit(n_graphs: int) -> AbstractContextManager:
    return torch._dynamo.config.patch(recompile_limit=n_graphs)


def has_hooks(module: torch.nn.Module, optimizer: torch.optim.Optimizer) -> bool:
    """Whether any Python is attached to their calls, or to the weights' gradients."""
    kinds = [f"{way}{when}_hooks" for way in ("_forward", "_backward") for when in ("", "_pre")]
    kinds += ["_post_accumulate_grad_hooks"]
    kinds += [f"_optimizer_step_{when}_hooks" for when in ("pre", "post")]
    parts = *module.modules(), *module.parameters(), optimizer
    if any(getattr(part, kind, None) for part in parts for kind in kinds):
        return True
    everywhere = vars(torch.nn.modules.module) | vars(sys.modules[torch.optim.Optimizer.__module__])
    return any(x for name, x in everywhere.items() if _GLOBAL_HOOKS.fullmatch(name))


def stop_allocating_to_pool(device: int, pool: Any) -> None:
    torch._C._cuda_endAllocateToPool(device, pool)


def onednn_has_bfloat16() -> bool:
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


def constant_when_traced(function: _Function) -> _Function:
    """torch.compiler.assume_constant_result, which would import the compiler and Triton."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
