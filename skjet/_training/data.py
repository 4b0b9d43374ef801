"""Data sets and their batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skjet._jets.flat import chunk_slices, offsets_from, ranges
from skjet._training.shapes import RecurringShapes
from skjet._utils.chunks import all_rows
from skjet.nn.packing import to_device

# At inference a batch holds this many particles, whatever the size of the jets.
_PARTICLES_PER_BATCH = {"cpu": 1 << 12}
_PARTICLES_PER_ACCELERATOR_BATCH = 1 << 16
_PAIRS_PER_PARTICLE = 2048  # of equal cost, so that huge jets come in small batches
_FEWEST_IN_SPLIT_BATCH = 4

#: For each collection that is thinned out, a batch's counts and the rows of the particles left.
Kept = Mapping[str, tuple[np.ndarray, np.ndarray]]


class InputRows(ABC):
    """The rows that a network can be run on, which come into memory in windows."""

    #: What changes their training batches, if anything does.
    augmenter: Any = None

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

    def take_with_aside(
        self, rows: np.ndarray, device: torch.device, compiled: bool, kept: Kept | None = None
    ) -> tuple[Any, dict[str, Tensor]]:
        """Also what goes with the particles but is not for the network, such as their targets."""
        return self.take(rows, device, compiled), {}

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


@dataclass
class Examples(torch.utils.data.Dataset):
    """Some rows of the inputs, ascending. The arrays cover all the rows."""

    inputs: Any  # any InputRows; within a window, Inputs
    rows: np.ndarray
    #: The main task's target, as it encodes it.
    y: np.ndarray
    weight: np.ndarray
    #: Small integers, such as the classes, that splits and batches mix evenly.
    strata: np.ndarray
    #: The per-jet targets of further tasks.
    targets: dict[str, np.ndarray] = field(default_factory=dict)
    #: The factor on ``weight``, which may be the user's own array or a broadcast number.
    weight_scale: float = 1.0

    @classmethod
    def unlabelled(cls, inputs: InputRows) -> "Examples":
        zeros, ones = (np.broadcast_to(x, len(inputs)) for x in (np.int8(0), 1.0))
        return cls(inputs, all_rows(len(inputs)), zeros, ones, zeros)

    def weights(self, rows: np.ndarray) -> np.ndarray:
        return (self.weight[rows] * np.float64(self.weight_scale)).astype(np.float32)

    def on(self, inputs: Inputs, rows: np.ndarray) -> "Examples":
        """These rows, as all those of ``inputs``."""
        targets = {name: values[rows] for name, values in self.targets.items()}
        columns = self.y[rows], self.weights(rows), self.strata[rows]
        return Examples(inputs, np.arange(len(rows)), *columns, targets)

    def __len__(self) -> int:
        return len(self.rows)


@dataclass
class Batch:
    """The first item of the ``(X, y)`` pairs that skorch and its callbacks pass around."""

    inputs: Any
    rows: np.ndarray
    weight: Tensor
    #: What the network must not see, such as the further tasks' targets, by name.
    aside: dict[str, Tensor]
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

    def batches(
        self,
        shapes: RecurringShapes | None = None,
        seed: np.random.SeedSequence | np.random.Generator | None = None,
        counts: Mapping[str, np.ndarray] | None = None,
    ) -> Iterator[np.ndarray]:
        """Each sorted by multiplicity. Sorting across them would leak labels through batch norm.

        ``counts`` stand in for the jets' own, if those are to be thinned out.
        """
        inputs = self.examples.inputs
        sizes = np.sum(list(counts.values()), axis=0) if counts else inputs.sizes
        parts: Iterable[np.ndarray]
        if shapes is None:
            parts = np.split(self.order, np.cumsum(self.sizes)[:-1])
        else:
            rng = np.random.default_rng(seed)
            parts = shapes.batches(counts or inputs.counts(), self.order, self.sizes, rng)
        return (_by_size(sizes, rows) for rows in parts)


def batch_sizes(n_rows: int, batch_size: int) -> np.ndarray:
    """Near-equal sizes, none above ``batch_size``."""
    count = count_batches(n_rows, batch_size)
    return n_rows // count + (np.arange(count) < n_rows % count)


def inference_batches(
    examples: Examples, device: torch.device, at_least: int = 1
) -> Iterator[np.ndarray]:
    rows = _by_size(examples.inputs.sizes, examples.rows)
    budget = _PARTICLES_PER_BATCH.get(device.type, _PARTICLES_PER_ACCELERATOR_BATCH)
    inputs, sizes = examples.inputs, examples.inputs.sizes[rows]
    costs = sizes * inputs.particle_cost + sizes**2 // _PAIRS_PER_PARTICLE + inputs.fixed_cost
    chunks = list(chunk_slices(offsets_from(costs + 1), budget))
    for chunk in chunks:
        parts = min(-(-at_least // len(chunks)), len(rows[chunk]) // _FEWEST_IN_SPLIT_BATCH)
        yield from np.array_split(rows[chunk], max(parts, 1))


def load(
    examples: Examples,
    rows: np.ndarray,
    device: torch.device,
    compiled: bool,
    kept: Kept | None = None,
) -> tuple[Batch, Tensor]:
    y, weight = send(widened(examples.y[rows]), device), send(examples.weights(rows), device)
    inputs, aside = examples.inputs.take_with_aside(rows, device, compiled, kept)
    aside |= {
        name: send(widened(values[rows]), device) for name, values in examples.targets.items()
    }
    return Batch(inputs, rows, weight, aside), y


def widened(targets: np.ndarray) -> np.ndarray:
    """Class indices are kept in a byte or two, but torch wants int64."""
    return targets.astype(np.int64) if targets.dtype in (np.int8, np.int16) else targets


def count_batches(n_rows: int, batch_size: int) -> int:
    return -(-n_rows // batch_size)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(array), device)


def _by_size(sizes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(sizes[rows], kind="stable")]
