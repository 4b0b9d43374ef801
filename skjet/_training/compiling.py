"""Running a network through torch.compile."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from skjet._utils import torch_private

# A network needs about three. With torch's limit of 8, most of a search would run uncompiled.
_MAX_GRAPHS = 256


def compiled(function: Callable) -> Callable:
    """One dynamic graph serves every particle count."""
    return partial(_compiled_call(), function)


@cache
def _compiled_call() -> Callable:
    # With torch's own dropout, a compiled step can be compared with a plain one.
    call = torch.compile(_call, dynamic=True, options={"fallback_random": True})

    def with_room(function: Callable, batch: Any) -> Any:
        with torch_private.recompile_limit(_MAX_GRAPHS):
            return call(function, batch)

    return with_room


def _call(function: Callable, batch: Any) -> Any:
    return function(batch)
