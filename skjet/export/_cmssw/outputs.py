"""The producer's single output: the classes' probabilities, and then all other values."""

from typing import Any, NamedTuple

import numpy as np
import torch

from skjet.export._metadata import working_points
from skjet.export._outputs import Head, output_name
from skjet.export._plan import Plan


class Layout(NamedTuple):
    #: The outputs of :func:`to_onnx` that are flattened and joined, with a jet's shape in each.
    parts: dict[str, tuple[int, ...]]
    #: Their columns, in the order in which the file has them.
    order: list[int]
    names: list[str]

    @classmethod
    def of(cls, plan: Plan, classes: list[str], targets: list[str]) -> "Layout":
        """``classes`` and ``targets`` are a configuration's. Its classes lead, in its order."""
        heads = sorted((h for h in plan.heads if not h.collection), key=lambda h: not _classes(h))
        parts, names = {}, []
        for head in heads:
            for key, values in head.task.decode(torch.zeros(2, *head.shape)).items():
                parts[output_name(head.name, key)] = shape = tuple(values.shape[1:])
                names += _column_names(head, key, shape, targets)
        order = list(range(len(names)))
        own = _classes(plan.heads[0])
        order[: len(own)] = [own.index(x) for x in dict.fromkeys(classes + own) if x in own]
        return cls(parts, order, [names[column] for column in order])

    def split(self, output: np.ndarray) -> dict[str, np.ndarray]:
        joined, ends = output[:, np.argsort(self.order)], np.cumsum(self._widths)
        pieces = zip(self.parts.items(), np.split(joined, ends[:-1], axis=1), strict=True)
        return {name: values.reshape(-1, *shape) for (name, shape), values in pieces}

    def working_points(self, plan: Plan) -> dict[str, Any]:
        points = working_points(plan)
        for point in points.values():
            for key in ("signal_factors", "background_factors"):
                point[key] = [point[key][column] for column in self.order[: len(point[key])]]
        return points

    @property
    def _widths(self) -> list[int]:
        return [int(np.prod(shape)) for shape in self.parts.values()]


def _classes(head: Head) -> list[str]:
    return list(map(str, getattr(head.task, "classes_", ())))


def _column_names(head: Head, key: str, shape: tuple[int, ...], targets: list[str]) -> list[str]:
    if key == "probabilities" and shape == (len(_classes(head)),):
        return [output_name(head.name, label) for label in _classes(head)]
    if key == "quantiles":
        values = _column_names(head, "value", shape[:-1], targets)
        return [f"{name}_q{100 * level:g}" for name in values for level in head.task.quantiles]
    if key == "value" and head.name is None and len(targets) == np.prod(shape):
        return targets
    name = (head.name or key) if key == "value" else output_name(head.name, key)
    return ["_".join([name, *map(str, index)]) for index in np.ndindex(shape)]
