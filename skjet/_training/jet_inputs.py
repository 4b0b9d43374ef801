"""The fields of jets that a network takes, and batches of them."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skjet._jets.flat import Collection, ranges
from skjet._training.data import Inputs, Kept, send
from skjet.nn.batch import CollectionBatch, JetBatch
from skjet.nn.packing import Packing

#: The start of the name of a field that is not for the network.
ASIDE = "aside:"


class _JetRows(Inputs):
    per_jet: dict[str, np.ndarray]
    pair_formulas: dict[str, Any]

    def counts(self) -> dict[str, np.ndarray]:
        """For each collection, every jet's number of particles."""
        raise NotImplementedError

    def _particles(self, rows: np.ndarray, device: torch.device) -> dict[str, tuple[Any, dict]]:
        """For each collection, the counts of these jets and the tensors of their particles."""
        raise NotImplementedError

    def take(self, rows: np.ndarray, device: torch.device, compiled: bool = False) -> JetBatch:
        return self.take_with_aside(rows, device, compiled)[0]

    def take_with_aside(
        self, rows: np.ndarray, device: torch.device, compiled: bool, kept: Kept | None = None
    ) -> tuple[JetBatch, dict[str, Tensor]]:
        particles = self._particles(rows, device)
        for name, (counts, left) in (kept or {}).items():
            particles[name] = counts, _gather(particles[name][1], send(left, device))
        collections = {
            name: CollectionBatch(
                Packing.from_counts(torch.from_numpy(n), device, compiled), fields
            )
            for name, (n, fields) in particles.items()
        }
        per_jet = {name: send(values[rows], device) for name, values in self.per_jet.items()}
        aside = {
            name.removeprefix(ASIDE): tensors.pop(name)
            for tensors in (per_jet, *(collection.tensors for collection in collections.values()))
            for name in list(tensors)
            if name.startswith(ASIDE)
        }
        return JetBatch(collections, per_jet, self.pair_formulas), aside


class JetInputs(_JetRows):
    def __init__(self, collections: dict[str, Collection]) -> None:
        self._set_collections(collections)
        self.per_jet, self.pair_formulas = {}, {}

    def _set_collections(self, collections: dict[str, Collection]) -> None:
        self.collections = collections
        self.resident: dict[str, dict[str, Tensor]] = {}
        self.sizes = np.sum([collection.counts for collection in collections.values()], axis=0)

    @staticmethod
    def concatenate(parts: Sequence["JetInputs"]) -> "JetInputs":
        whole = copy.copy(parts[0])
        whole._set_collections(
            {
                n: Collection.concatenate([p.collections[n] for p in parts])
                for n in whole.collections
            }
        )
        whole.per_jet = _joined_per_jet(parts)
        return whole

    def select(self, rows: np.ndarray) -> "JetInputs":
        result = copy.copy(self)
        result._set_collections({name: x.take(rows) for name, x in self.collections.items()})
        result.per_jet = {name: values[rows] for name, values in self.per_jet.items()}
        return result

    def counts(self) -> dict[str, np.ndarray]:
        return {name: collection.counts for name, collection in self.collections.items()}

    def keep_on(self, device: torch.device, max_bytes: int) -> None:
        size = sum(x.nbytes for c in self.collections.values() for x in c.fields.values())
        if not self.resident and size <= max_bytes:
            self.resident = {
                name: {n: torch.tensor(x, device=device) for n, x in collection.fields.items()}
                for name, collection in self.collections.items()
            }

    def _particles(self, rows: np.ndarray, device: torch.device) -> dict[str, tuple[Any, dict]]:
        result = {}
        for name, collection in self.collections.items():
            starts = collection.offsets[rows]
            index = ranges(starts, counts := collection.offsets[rows + 1] - starts)
            if self.resident:
                fields = _gather(self.resident[name], send(index, device))
            else:
                fields = {n: send(x.take(index, 0), device) for n, x in collection.fields.items()}
            result[name] = counts, fields
        return result


class JoinedInputs(_JetRows):
    """Several inputs as one. Copying them together would slow the reading of files."""

    def __init__(self, parts: Sequence[JetInputs]) -> None:
        first = parts[0]
        self.particle_cost, self.fixed_cost = first.particle_cost, first.fixed_cost
        self.per_jet, self.pair_formulas = _joined_per_jet(parts), first.pair_formulas
        self.sizes = np.concatenate([part.sizes for part in parts])
        self._collections = {
            name: _JoinedCollection([part.collections[name] for part in parts])
            for name in first.collections
        }

    def counts(self) -> dict[str, np.ndarray]:
        return {name: joined.counts() for name, joined in self._collections.items()}

    def _particles(self, rows: np.ndarray, device: torch.device) -> dict[str, tuple[Any, dict]]:
        return {name: joined.take(rows, device) for name, joined in self._collections.items()}


class _JoinedCollection:
    def __init__(self, parts: Sequence[Collection]) -> None:
        self._like = parts[0].fields
        # For each jet: its part, and where in that its particles start and stop.
        self._spans = np.concatenate(
            [
                np.stack([np.full(len(p.offsets) - 1, i), p.offsets[:-1], p.offsets[1:]], axis=1)
                for i, p in enumerate(parts)
            ]
        )
        self._buffers = {
            name: [np.ascontiguousarray(part.fields[name], x.dtype).data for part in parts]
            for name, x in self._like.items()
        }

    def counts(self) -> np.ndarray:
        return self._spans[:, 2] - self._spans[:, 1]

    def take(self, rows: np.ndarray, device: torch.device) -> tuple[np.ndarray, dict[str, Tensor]]:
        counts, spans = self._spans[rows, 2] - self._spans[rows, 1], self._spans[rows].tolist()
        fields = {}
        for name, like in self._like.items():
            # np.concatenate would hand Python's lock to the readers after every jet.
            buffers = self._buffers[name]
            joined = bytearray().join([buffers[part][start:stop] for part, start, stop in spans])
            values = np.frombuffer(joined, like.dtype).reshape(counts.sum(), *like.shape[1:])
            fields[name] = send(values, device)
        return counts, fields


def _gather(fields: dict[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    return {name: x.index_select(0, rows) for name, x in fields.items()}


def _joined_per_jet(parts: Sequence[JetInputs]) -> dict[str, np.ndarray]:
    return {
        name: np.concatenate([part.per_jet[name] for part in parts]) for name in parts[0].per_jet
    }
