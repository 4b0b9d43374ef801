"""The choice among an operation's implementations.

An operation is defined by its reference, in plain torch. A back end registers functions of the
same signature, which return None for arguments that they do not suit. The first result is taken.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

#: By the name of the operation, then of the back end.
IMPLEMENTATIONS: dict[str, dict[str, Callable[..., Any]]] = {}


def operation(reference: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a function an operation, and its body the reference."""
    implementations = IMPLEMENTATIONS.setdefault(reference.__name__, {})

    @wraps(reference)
    def choose(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        for implementation in implementations.values():
            if (result := implementation(*args, **kwargs)) is not None:
                return result
        return reference(*args, **kwargs)

    return choose


def implements(target: Callable[..., Any], back_end: str) -> Callable[[_Function], _Function]:
    """Register a function as the back end's implementation of the operation ``target``."""

    def register(implementation: _Function) -> _Function:
        IMPLEMENTATIONS[target.__name__][back_end] = implementation
        return implementation

    return register
