"""Reading a model file with whichever classes the caller knows."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from skjet import tasks
from skjet._archive import file
from skjet._archive.codec import Codec
from skjet._fitted.migration import migrated
from skjet._fitted.network import FittedNetwork

FORMAT = "skjet model"
FORMAT_VERSION = 2
#: Before the name of a class or function that is not skjet's.
USERS = "user:"
TASKS = {name: getattr(tasks, name) for name in tasks.__all__}
TORCH_OPTIMIZERS = {
    name: value
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and issubclass(value, torch.optim.Optimizer)
}


class Unbuilt(NamedTuple):
    """An estimator whose class the caller does not know."""

    name: str
    params: dict[str, Any]
    state: dict[str, Any]


def users_name(value: Any) -> str:
    """Without its module, which is ``__main__`` in one program and not in the next."""
    return USERS + value.__qualname__


def read_model(path: str | os.PathLike, find: Callable[[str], Any]) -> Any:
    """``find`` gives the class of a name, or None to leave it :class:`Unbuilt`."""
    version, document, tensors = file.read(Path(path), FORMAT, FORMAT_VERSION)
    return _Reader(tensors, version, find).decode(document["estimator"])


def read_network(path: str | os.PathLike, users: list[Any]) -> FittedNetwork | str:
    """The network at the end of whatever the file holds, or else the name of what is there."""
    node = read_model(path, (TASKS | {users_name(value): value for value in users}).get)
    while "weights" not in node.state:
        if node.name == "Pipeline":
            node = [step for _, step in node.params["steps"] if isinstance(step, Unbuilt)][-1]
        elif inner := node.state.get("estimator_") or node.params.get("estimator"):
            node = inner
        else:
            return node.name
    return FittedNetwork.from_state(node.state)


class _Reader(Codec):
    def __init__(self, tensors: dict, version: int, find: Callable[[str], Any]) -> None:
        super().__init__(tensors)
        self.version, self.find = version, find

    def decode_object(self, kind: str, content: Any) -> Any:
        if kind == "optimizer" and content in TORCH_OPTIMIZERS:
            return TORCH_OPTIMIZERS[content]
        if kind == "code":
            return self.find(USERS + content) or content
        if kind != "estimator":
            return super().decode_object(kind, content)
        name, params, state = self.decode(content)
        state = migrated(self.version, name, state)
        if (cls := self.find(name)) is None:
            return Unbuilt(name, params, state)
        known = set(cls._get_param_names()) - {"memory"}
        if unknown := sorted(key for key in params if key.partition("__")[0] not in known):
            raise ValueError(f"The file's {name} has the parameters {unknown}. Upgrade skjet.")
        estimator = cls(**params)
        if state:
            estimator._restore(state)
        return estimator
