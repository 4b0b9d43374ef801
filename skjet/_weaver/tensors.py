"""A checkpoint's tensors, moved one layer at a time so that none is overlooked."""

import re
from collections.abc import Mapping

from torch import Tensor

_LAYER_TENSORS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
# Added by weaver's network wrappers and Taggers, by DistributedDataParallel and by torch.compile.
_WRAPPERS = re.compile(r"^((mod|module|model|_orig_mod|pn|part)\.)+")


class Tensors:
    def __init__(self, state: Mapping[str, Tensor]) -> None:
        self.left = {_WRAPPERS.sub("", name): x.detach().cpu() for name, x in state.items()}
        self.modules = {_WRAPPERS.sub("", name) for name in getattr(state, "_metadata", ())}
        if len(self.left) < len(state):
            raise ValueError("Cannot reproduce a checkpoint that holds several networks.")
        self.moved: dict[str, Tensor] = {}
        #: Of each collection, once its first layer has been moved.
        self.n_features: list[int] = []

    def __contains__(self, name: str) -> bool:
        return name in self.left

    def indices(self, prefix: str) -> list[int]:
        """The numbers that follow ``prefix`` among the tensors left."""
        pattern = re.compile(rf"{re.escape(prefix)}\.(\d+)\.")
        return sorted({int(match[1]) for name in self.left if (match := pattern.match(name))})

    def take(self, name: str) -> Tensor:
        if name not in self.left:
            raise ValueError(
                f"Cannot reproduce this network: it has no tensor {name!r}, so it is a variant "
                "that skjet does not implement."
            )
        return self.left.pop(name)

    def move(self, source: str, target: str) -> int:
        """Rename one layer's tensors, and return its output width."""
        weight = self.take(f"{source}.weight")
        # A 1×1 convolution is a linear layer.
        self.moved[f"{target}.weight"] = weight.flatten(1) if weight.ndim > 2 else weight
        for name in _LAYER_TENSORS[1:]:
            if f"{source}.{name}" in self.left:
                self.moved[f"{target}.{name}"] = self.take(f"{source}.{name}")
        return len(weight)

    def move_head(self) -> tuple[int, ...]:
        """Move the classification layers, and return the hidden widths."""
        if "fc_out.weight" in self.left:  # the ParT authors' fine-tuning wrapper
            index = len(self.indices("fc"))
            self.left |= {f"fc.{index}.{n}": self.take(f"fc_out.{n}") for n in ("weight", "bias")}
        *hidden, last = self.indices("fc") or [0]
        if (weight := self.left.get(f"fc.{last}.weight")) is not None and weight.ndim > 2:
            raise ValueError("Cannot reproduce a per-particle output (for_segmentation).")
        if any(f"fc.{i}.0.w12.weight" in self.left for i in hidden):
            raise ValueError("Cannot reproduce a head with 'swiglu' in fc_params.")
        widths = tuple(self.move(f"fc.{i}.0", f"hidden.{i}.0") for i in hidden)
        self.move(f"fc.{last}", "output")
        return widths
