"""Python values to JSON and tensors, and back. Nothing in a file is ever imported or run."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MAX_ITEM_BYTES = 1 << 12  # a huge width of text costs only a few bytes to state


class NotStorableError(TypeError):
    """A value has no form but a pickle."""


class Codec:
    """Every JSON object that it writes is ``{type: content}``. Subclasses add types."""

    def __init__(self, tensors: dict[str, Tensor] | None = None) -> None:
        self.tensors = {} if tensors is None else tensors

    def encode(self, value: Any, where: str) -> Any:
        """``where`` is the path to the value; it names tensors and appears in errors."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            items = [self.encode(item, f"{where}/{i}") for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            pairs = [
                [self.encode(k, where), self.encode(v, f"{where}/{k}")] for k, v in value.items()
            ]
            return {"dict": pairs}
        if isinstance(value, Tensor):
            name = where if where not in self.tensors else f"{where}#{len(self.tensors)}"
            self.tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufUO":
            items = self.encode(value.ravel().tolist(), where)
            return {"array": [value.dtype.str, list(value.shape), items]}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state(), where)}
        if isinstance(value, os.PathLike | torch.device):
            return str(value)
        return self.encode_object(value, where)

    def encode_object(self, value: Any, where: str) -> Any:
        raise NotStorableError(f"Cannot store {value!r} at {where}.")

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        match kind:
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.decode(content))
            case "dict":
                return dict(self.decode(content))
            case "tensor":
                return self.tensors[content]
            case "array":
                dtype, shape, items = content
                return _array(self.decode(items), np.dtype(dtype)).reshape(shape)
            case "random_state":
                generator = np.random.RandomState()
                generator.set_state(self.decode(content))
                return generator
        return self.decode_object(kind, content)

    def decode_object(self, kind: str, content: Any) -> Any:
        raise ValueError(f"The file holds a {kind!r}, which this skjet does not know. Upgrade it.")


def _array(items: list[Any], dtype: np.dtype) -> np.ndarray:
    if dtype.kind not in "biufUO" or dtype.itemsize > _MAX_ITEM_BYTES:
        raise ValueError(f"The file is damaged: it holds an array of the type {dtype}.")
    return np.array(items, dtype)
