"""What a checkpoint's output layer means: classes, regressed values, or the one after the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from skjet.tasks import ClassificationTask, JetTask, RegressionTask


@dataclass(frozen=True)
class Outputs:
    """In the order of the output layer. None is for the layer's size to settle."""

    classes: Sequence[Any] | None = None
    targets: Sequence[str] = ()

    def sized(self, n: int) -> Self:
        """For a layer of ``n`` outputs, with nothing left open."""
        classes = range(n - len(self.targets)) if self.classes is None else self.classes
        if len(classes) + len(self.targets) != n:
            kind = "outputs" if self.targets else "classes"
            raise ValueError(
                f"The checkpoint has {n} {kind}, but there are names for {len(classes)} classes "
                f"and {len(self.targets)} regressed values. Pass classes and targets, with a name "
                "for each output in its order."
            )
        if len(classes) == 1:
            raise ValueError(
                "Cannot reproduce a classifier with a single output. If that is a regressed value, "
                "name it in targets."
            )
        if len(np.unique(classes)) < len(classes) or len(set(self.targets)) < len(self.targets):
            raise ValueError(f"The checkpoint has {n} classes or targets, but a name is repeated.")
        return replace(self, classes=list(classes))


def convert_outputs(
    outputs: Outputs, weights: dict[str, Tensor], architecture: dict[str, Any]
) -> tuple[JetTask, dict[str, RegressionTask]]:
    """The main task and the further ones, with ``weights`` rearranged for them."""
    outputs = outputs.sized(len(weights["output.weight"]))
    classes, targets = np.asarray(outputs.classes), outputs.targets
    if not len(classes):
        return RegressionTask.in_own_units((len(targets),) if len(targets) > 1 else ()), {}
    if targets and architecture["head"] and architecture.get("head_activation") == "gelu":
        raise ValueError(
            "Cannot reproduce classes and regressed values behind a GELU in fc_params."
        )
    tasks = {}
    for place, name in enumerate(targets):
        if not name.isidentifier() or "__" in name:
            raise ValueError(f"{name!r} cannot name a task. Pass targets, as words without '__'.")
        tasks[name] = RegressionTask.in_own_units((), target=name, head=architecture["head"])
        weights |= _own_head(weights, f"heads.{place}", len(classes) + place)
    order = np.argsort(classes)
    weights |= {name: weights[name][order] for name in ("output.weight", "output.bias")}
    return ClassificationTask.with_classes(classes[order]), tasks


def _own_head(weights: dict[str, Tensor], head: str, row: int) -> dict[str, Tensor]:
    """A task shares only the backbone, so it gets a copy of the hidden layers."""
    copied = {f"{head}.{name}": weights[name][[row]] for name in ("output.weight", "output.bias")}
    layer = 0
    while (weight := weights.get(f"hidden.{layer}.0.weight")) is not None:
        bias = weights.get(f"hidden.{layer}.0.bias", weight.new_zeros(len(weight)))
        copied |= {f"{head}.hidden.{layer}.weight": weight, f"{head}.hidden.{layer}.bias": bias}
        layer += 1
    return copied
