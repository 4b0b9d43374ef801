"""Data sets and their batches."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skjet._jets.flat import FlatJets, chunk_slices, offsets_from, ranges
from skjet._training.compiling import align_totals
from skjet.nn.batch import JetBatch
from skjet.nn.packing import Packing, to_device

# At inference a batch holds this many particles, whatever the size of the jets.
_PARTICLES_PER_BATCH = {"cpu": 1 << 12}
_PARTICLES_PER_ACCELERATOR_BATCH = 1 << 16


class InputRows(ABC):
    """The rows that a network can be run on, which come into memory in windows."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def in_order(self, examples: "Examples") -> Iterator[tuple[np.ndarray, "Examples"]]:
        """Some of the examples' rows at a time, and those examples with their inputs in memory."""

    @abstractmethod
    def shuffled(
        self, examples: "Examples", shares: np.ndarray, rank: int, seed: list[int], first_batch: int
    ) -> Iterator["Window"]:
        """One process's part of an epoch, in batches of the sizes ``shares[rank]``."""

    def identity(self) -> Any:
        """What a checkpoint knows the rows by."""
        return self

    @abstractmethod
    def summary(self) -> Any:
        """Something that depends on which rows these are, but not on the machine."""

    def keep_on(self, device: torch.device, max_bytes: int) -> None:  # noqa: B027
        """Copy the inputs to the device once, if that takes no more than ``max_bytes``."""


class Inputs(InputRows):
    """Rows that are all in memory, and so make a single window."""

    #: Each row's number of particles.
    sizes: np.ndarray
    #: For sizing batches at inference: what each particle and each row cost, in usual particles.
    particle_cost: int = 1
    fixed_cost: int = 0

    def __len__(self) -> int:
        return len(self.sizes)

    @abstractmethod
    def take(self, rows: np.ndarray, device: torch.device, compiled: bool = False) -> Any:
        """The network's argument for these rows."""

    def in_order(self, examples: "Examples") -> Iterator[tuple[np.ndarray, "Examples"]]:
        yield examples.rows, examples

    def shuffled(
        self, examples: "Examples", shares: np.ndarray, rank: int, seed: list[int], first_batch: int
    ) -> Iterator["Window"]:
        order = np.random.default_rng(seed).permutation(examples.rows)
        owner = ranges(np.zeros(shares.shape[1], np.int64), shares.sum(axis=0)) % len(shares)
        yield Window(examples, order[owner == rank], shares[rank], 0)

    def summary(self) -> Any:
        return self.sizes


class JetInputs(Inputs):
    def __init__(self, jets: FlatJets, fields: Iterable[str]) -> None:
        self.offsets, self.sizes = jets.offsets, jets.counts
        self.particles = {name: jets.particles[name] for name in fields}
        self.per_jet: dict[str, np.ndarray] = {}
        self.pair_formulas: dict[str, Any] = {}
        self.resident: dict[str, Tensor] = {}

    @staticmethod
    def concatenate(parts: Sequence["JetInputs"]) -> "JetInputs":
        whole = copy.copy(parts[0])
        whole.sizes = np.concatenate([part.sizes for part in parts])
        whole.offsets = offsets_from(whole.sizes)
        whole.particles = {
            n: np.concatenate([p.particles[n] for p in parts]) for n in whole.particles
        }
        whole.per_jet = {n: np.concatenate([p.per_jet[n] for p in parts]) for n in whole.per_jet}
        return whole

    def select(self, rows: np.ndarray) -> "JetInputs":
        result, jets = copy.copy(self), FlatJets.of(self.offsets, self.particles).take(rows)
        result.offsets, result.sizes, result.particles = jets.offsets, jets.counts, jets.particles
        result.per_jet = {name: values[rows] for name, values in self.per_jet.items()}
        return result

    def keep_on(self, device: torch.device, max_bytes: int) -> None:
        if not self.resident and sum(x.nbytes for x in self.particles.values()) <= max_bytes:
            self.resident = {n: torch.tensor(x, device=device) for n, x in self.particles.items()}

    def take(self, rows: np.ndarray, device: torch.device, compiled: bool = False) -> JetBatch:
        counts = self.sizes[rows]
        index = ranges(self.offsets[rows], counts)
        if self.resident:
            there = _send(index, device)
            tensors = {name: x.index_select(0, there) for name, x in self.resident.items()}
        else:
            tensors = {n: _send(x.take(index, axis=0), device) for n, x in self.particles.items()}
        tensors |= {name: _send(x[rows], device) for name, x in self.per_jet.items()}
        packing = Packing.from_counts(torch.from_numpy(counts), device, compiled)
        return JetBatch.of(packing, tensors, self.pair_formulas)


class JoinedInputs(Inputs):
    """Several inputs as one. Copying them together would slow the reading of files."""

    def __init__(self, parts: Sequence[JetInputs]) -> None:
        self._first = first = parts[0]
        self.particle_cost, self.fixed_cost = first.particle_cost, first.fixed_cost
        self.sizes = np.concatenate([part.sizes for part in parts])
        self._part = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        self._starts = np.concatenate([part.offsets[:-1] for part in parts])
        self._per_jet = {n: np.concatenate([p.per_jet[n] for p in parts]) for n in first.per_jet}
        self._buffers = {
            name: [np.ascontiguousarray(part.particles[name], x.dtype).data for part in parts]
            for name, x in first.particles.items()
        }

    def take(self, rows: np.ndarray, device: torch.device, compiled: bool = False) -> JetBatch:
        counts, starts = self.sizes[rows], self._starts[rows]
        spans = np.stack([self._part[rows], starts, starts + counts], axis=1).tolist()
        tensors = {name: _send(x[rows], device) for name, x in self._per_jet.items()}
        for name, like in self._first.particles.items():
            # np.concatenate would hand Python's lock to the readers after every jet.
            buffers = self._buffers[name]
            joined = bytearray().join([buffers[part][start:stop] for part, start, stop in spans])
            values = np.frombuffer(joined, like.dtype).reshape(counts.sum(), *like.shape[1:])
            tensors[name] = _send(values, device)
        packing = Packing.from_counts(torch.from_numpy(counts), device, compiled)
        return JetBatch.of(packing, tensors, self._first.pair_formulas)


@dataclass
class Examples(torch.utils.data.Dataset):
    """Some rows of the inputs. Class indices, weights and targets cover all the rows."""

    inputs: Any  # any InputRows; within a window, Inputs
    rows: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    targets: np.ndarray | None = None

    @classmethod
    def unlabelled(cls, inputs: InputRows) -> "Examples":
        n_rows = len(inputs)
        return cls(inputs, np.arange(n_rows), np.zeros(n_rows, np.int64), np.ones(n_rows, "f4"))

    def __len__(self) -> int:
        return len(self.rows)


@dataclass
class Batch:
    """The first item of the ``(X, y)`` pairs that skorch and its callbacks pass around."""

    inputs: Any
    rows: np.ndarray
    weight: Tensor
    targets: Tensor | None
    #: Its size over the mean size of the processes' batches in this step.
    share: float = 1.0

    def __len__(self) -> int:
        return len(self.rows)


@dataclass
class Window:
    """Examples in memory, and the random order in which consecutive batches take their rows."""

    examples: Examples
    order: np.ndarray
    sizes: np.ndarray
    first_batch: int

    def batches(self, aligned: bool = False) -> Iterator[np.ndarray]:
        """Each sorted by multiplicity. Sorting across them would leak labels through batch norm."""
        inputs, ends = self.examples.inputs, np.cumsum(self.sizes)
        if aligned:
            align_totals(self.order, inputs.sizes, ends)
        return (_by_size(inputs, rows) for rows in np.split(self.order, ends[:-1]))


def batch_sizes(n_rows: int, batch_size: int) -> np.ndarray:
    """Near-equal sizes, none above ``batch_size``."""
    count = count_batches(n_rows, batch_size)
    return n_rows // count + (np.arange(count) < n_rows % count)


def inference_batches(examples: Examples, device: torch.device) -> Iterator[np.ndarray]:
    rows = _by_size(examples.inputs, examples.rows)
    budget = _PARTICLES_PER_BATCH.get(device.type, _PARTICLES_PER_ACCELERATOR_BATCH)
    costs = examples.inputs.sizes[rows] * examples.inputs.particle_cost + examples.inputs.fixed_cost
    for chunk in chunk_slices(offsets_from(costs + 1), budget):
        yield rows[chunk]


def load(
    examples: Examples, rows: np.ndarray, device: torch.device, compiled: bool
) -> tuple[Batch, Tensor]:
    y, weight = _send(examples.y[rows], device), _send(examples.weight[rows], device)
    targets = None if examples.targets is None else _send(examples.targets[rows], device)
    return Batch(examples.inputs.take(rows, device, compiled), rows, weight, targets), y


def count_batches(n_rows: int, batch_size: int) -> int:
    return -(-n_rows // batch_size)


def _send(array: np.ndarray, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(array), device)


def _by_size(inputs: Inputs, rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(inputs.sizes[rows], kind="stable")]
