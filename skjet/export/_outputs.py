"""The outputs of an exported file: what each task decodes, in the input's slots."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from skjet._jets.flat import ranges
from skjet.export._feeds import prefixed
from skjet.export._padded import SPARE_SLOTS, PaddedCollection
from skjet.tasks import ParticleTask


class Head(NamedTuple):
    """A task, under its name in ``tasks``. The main one has none."""

    name: str | None
    task: Any
    #: The shape of a row of its raw output.
    shape: tuple[int, ...]

    @property
    def collection(self) -> str | None:
        return self.task.collection if isinstance(self.task, ParticleTask) else None

    @property
    def particle_axes(self) -> int:
        return 0 if self.collection is None else 1 + self.task.on_pairs

    @property
    def output_names(self) -> list[str]:
        return list(self.decode(torch.zeros(2, *self.shape)))

    def decode(self, output: Tensor) -> dict[str, Tensor]:
        """By the names of the file's outputs."""
        decoded = self.task.decode(output)
        if self.name is None and self.task._raw_name:
            decoded = decoded | {self.task._raw_name: output}
        return {output_name(self.name, key): x.to(output.dtype) for key, x in decoded.items()}


def output_name(task: str | None, key: str) -> str:
    return key if task is None else f"{task}_{key}"


def position_name(collection: str) -> str:
    """The output with each slot's place in the network's order, or −1 if it had none."""
    return prefixed(collection, "position")


def collections_of(heads: list[Head]) -> list[str]:
    return list(dict.fromkeys(head.collection for head in heads if head.collection))


def rows_in_network_order(position: np.ndarray, on_pairs: bool) -> tuple[np.ndarray, ...]:
    """Indices into an output, by which its particles or pairs come as a packed batch has them."""
    jet, slot = np.nonzero(position >= 0)
    order = np.lexsort([position[jet, slot], jet])
    jet, slot = jet[order], slot[order]
    if not on_pairs:
        return jet, slot
    partners = position[jet, slot] + 1
    earlier = ranges(np.arange(len(jet)) + 1 - partners, partners)
    return jet.repeat(partners), slot[earlier], slot.repeat(partners)


def in_input_slots(
    heads: list[Head], outputs: list[Tensor], collections: dict[str, PaddedCollection]
) -> Iterator[tuple[str, Tensor]]:
    positions = {name: _positions(collections[name]) for name in collections_of(heads)}
    for head, output in zip(heads, outputs, strict=True):
        for name, values in head.decode(output).items():
            if head.collection:
                slots = collections[head.collection].mask.shape[1]
                values = _spread(values, positions[head.collection], slots, head.task.on_pairs)
            yield name, _without_spare_slots(values, head.particle_axes)
    for name, position in positions.items():
        yield position_name(name), _without_spare_slots(position, 1)


def _positions(particles: PaddedCollection) -> Tensor:
    """``(jets, input slots)``. Empty slots all write to the last, which is a spare one."""
    mask, n_inputs = particles.mask, particles.n_input_slots
    target = particles.input_slots.view(mask.shape).where(mask, n_inputs - 1)
    position = torch.arange(mask.shape[1]).expand(mask.shape).where(mask, -1)
    return torch.full((mask.shape[0], n_inputs), -1).scatter(1, target, position)


def _spread(values: Tensor, position: Tensor, slots: Any, on_pairs: bool) -> Tensor:
    """From a row for each slot or pair of slots. The row after the last is NaN."""
    jet, index, known = torch.arange(position.shape[0])[:, None], position, position >= 0
    if on_pairs:
        a, b = position[:, :, None], position[:, None]
        later = torch.maximum(a, b)
        index = (later * (later + 1) * 0.5).long() + torch.minimum(a, b)
        jet, slots, known = jet[:, None], slots * (slots + 1) // 2, (a >= 0) & (b >= 0)
    rows = (index + jet * slots).where(known, values.shape[0])
    values = F.pad(values, (0, 0) * (values.ndim - 1) + (0, 1), value=math.nan)
    return values.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _without_spare_slots(values: Tensor, particle_axes: int) -> Tensor:
    for axis in range(1, 1 + particle_axes):
        values = values.narrow(axis, 0, values.shape[axis] - SPARE_SLOTS)
    return values
