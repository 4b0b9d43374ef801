"""Data sets and their batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skjet._jets.flat import FlatJets, chunk_slices, offsets_from, ranges
from skjet._training.compiling import align_totals
from skjet.nn.packing import JetBatch, Packing, to_device

# At inference a batch holds this many particles, whatever the size of the jets.
_PARTICLES_PER_BATCH = {"cpu": 1 << 12}
_PARTICLES_PER_ACCELERATOR_BATCH = 1 << 16


class Inputs(ABC):
    """The rows that a network can be run on."""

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

    def keep_on(self, device: torch.device, max_bytes: int) -> None:  # noqa: B027
        """Copy the inputs to the device once, if that takes no more than ``max_bytes``."""


class JetInputs(Inputs):
    def __init__(self, jets: FlatJets, fields: Iterable[str]) -> None:
        self.offsets, self.sizes = jets.offsets, jets.counts
        self.particles = {name: jets.particles[name] for name in fields}
        self.per_jet: dict[str, np.ndarray] = {}
        self.pair_formulas: dict[str, Any] = {}
        self.resident: dict[str, Tensor] = {}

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
        return JetBatch(packing, tensors, self.pair_formulas)


@dataclass
class Examples(torch.utils.data.Dataset):
    """Some rows of the inputs. Class indices and weights cover all the rows."""

    inputs: Inputs
    rows: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    @classmethod
    def unlabelled(cls, inputs: Inputs) -> "Examples":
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

    def __len__(self) -> int:
        return len(self.rows)


def shuffled_batches(
    examples: Examples, batch_size: int, seed: list[int], aligned: bool = False
) -> Iterator[np.ndarray]:
    """Random batches of near-equal size, each sorted by multiplicity.

    Sorting across batches would leak labels through batch norm, since they correlate.
    """
    order = np.random.default_rng(seed).permutation(examples.rows)
    batches = np.array_split(order, count_batches(len(order), batch_size))
    if aligned:  # the batches are views, so they follow
        align_totals(order, examples.inputs.sizes, np.cumsum([len(rows) for rows in batches]))
    return (_by_size(examples.inputs, rows) for rows in batches)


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
    return Batch(examples.inputs.take(rows, device, compiled), rows, weight), y


def count_batches(n_rows: int, batch_size: int) -> int:
    return -(-n_rows // batch_size)


def _send(array: np.ndarray, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(array), device)


def _by_size(inputs: Inputs, rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(inputs.sizes[rows], kind="stable")]
