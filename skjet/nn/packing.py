"""Jet boundaries in a batch whose particles lie end to end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

# Pairs of slots in one group: on a CPU what stays in cache, on a GPU what is safe to allocate.
_MAX_CPU_PAIRS = 1 << 16
_MAX_ACCELERATOR_PAIRS = 1 << 26
_COMPILED_SLOT_MULTIPLE = 32
_ALIGNED_SLOTS = 8  # CUDA's attention kernels want a multiple


_T = TypeVar("_T")


def cached(compute: Callable[[Any], _T]) -> _T:
    """A property kept in ``self.cache``, which torch.compile can trace; cached_property locks."""
    name = compute.__name__

    def get(self: Any) -> _T:
        if name not in self.cache:
            self.cache[name] = compute(self)
        return self.cache[name]

    return property(get, doc=compute.__doc__)  # type: ignore[return-value]


@dataclass
class Packing:
    """Where each jet lies in a ``(particles, channels)`` tensor.

    Operations on pairs of particles pad consecutive jets into groups for a moment. Any order of
    jets is right; sorted by size, they need the least padding.

    In an exported network, every jet has as many rows as the largest, and the spare rows hold
    arbitrary numbers. The functions of :mod:`skjet.nn.ops` pass over them, so reduce over
    particles, pairs and edges with those, and not with ``jet_index``.
    """

    #: ``(jets,)``: each jet's number of particles.
    counts: Tensor
    #: ``(particles,)``: each particle's jet. ``per_jet[jet_index]`` gives it its jet's row.
    jet_index: Tensor
    shapes: list[tuple[int, int]]  # (jets, slots) of each group
    rows: Tensor  # (all slots,) the particle in each slot; n_particles in an empty one
    slots: Tensor  # (particles,) the slot of each particle
    host_counts: Tensor  # counts again, where reading them does not stall the device
    n_pairs: int  # i ≥ j, within jets
    compiled: bool
    cache: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_counts(
        cls, counts: Tensor, device: torch.device | str = "cpu", compiled: bool = False
    ) -> Self:
        """The packing of jets with these numbers of particles, ``(jets,)`` on the CPU.

        Index arithmetic is done on the host, so that the device never has to report a size.
        For a ``compiled`` network there is one group where possible, of a width that recurs.
        """
        device = torch.device(device)
        in_cache = device.type == "cpu" and not compiled
        shapes = list(
            _group(counts.tolist(), _MAX_CPU_PAIRS if in_cache else _MAX_ACCELERATOR_PAIRS)
        )
        if compiled:
            shapes = [(jets, slots + -slots % _COMPILED_SLOT_MULTIPLE) for jets, slots in shapes]
        # In NumPy, because torch would wake its threads for each of these small steps.
        host, (sizes, lengths) = counts.numpy(), np.array(shapes).T
        spare = lengths.repeat(sizes) - host
        particles = np.arange(host.sum())
        slots = particles + (spare.cumsum() - spare).repeat(host)
        rows = np.full(sizes @ lengths, len(particles))
        rows[slots] = particles
        indices = host, np.arange(len(host)).repeat(host), rows, slots
        there, jet_index, rows_there, slots_there = (
            to_device(torch.from_numpy(x), device) for x in indices
        )
        n_pairs = int((host * (host + 1) // 2).sum())
        return cls(there, jet_index, shapes, rows_there, slots_there, counts, n_pairs, compiled)

    @property
    def n_jets(self) -> int:
        """The number of jets."""
        return self.counts.shape[0]

    @property
    def n_particles(self) -> int:
        """The number of rows of a tensor of particles."""
        return self.jet_index.shape[0]

    @cached
    def masks(self) -> list[Tensor]:
        """Per group, ``(jets, slots)``: True where a slot holds a particle."""
        return self.split(self.rows < self.n_particles)

    @cached
    def starts(self) -> Tensor:
        """``(jets,)``: the row of each jet's first particle."""
        return self.counts.cumsum(0) - self.counts

    @cached
    def positions(self) -> Tensor:
        """``(particles,)``: each particle's index within its jet."""
        return torch.arange(self.n_particles, device=self.rows.device) - self.starts[self.jet_index]

    @cached
    def degrees(self) -> Tensor:
        """``(particles,)``: how many others each particle's jet has."""
        return self.counts[self.jet_index] - 1

    @cached
    def first_edges(self) -> Tensor:
        """``(particles,)``: where each particle's ``edges`` begin."""
        return self.degrees.cumsum(0) - self.degrees

    @cached
    def edges(self) -> tuple[Tensor, Tensor]:
        """Rows i and j of all ordered pairs i ≠ j within jets, sorted by i."""
        total = 2 * (self.n_pairs - self.n_particles)
        i = torch.repeat_interleave(self.degrees, output_size=total)
        shift = self.starts[self.jet_index] - self.first_edges
        j = torch.arange(total, device=i.device) + shift.index_select(0, i)
        return i, j + (j >= i)

    @cached
    def mirrored_edges(self) -> Tensor:
        """For each edge (i, j), the row of (j, i)."""
        i, j = self.edges
        return self.first_edges[j] + self.positions[i] - (i > j).long()

    @cached
    def first_pairs(self) -> Tensor:
        """Where each particle's pairs with earlier ones begin, and lastly ``n_pairs``."""
        return F.pad((self.positions + 1).cumsum(0), (1, 0))

    @cached
    def pairs(self) -> tuple[Tensor, Tensor]:
        """Rows of the earlier and the later particle of each pair in a jet, self-pairs too."""
        later = torch.repeat_interleave(self.positions + 1, output_size=self.n_pairs)
        shift = (self.starts[self.jet_index] - self.first_pairs[:-1]).index_select(0, later)
        return torch.arange(self.n_pairs, device=later.device) + shift, later

    def extended(self, n_tokens: int) -> Self:
        """The packing with this many more rows in each jet, in steps that can be compiled."""
        n_rows, counts = self.n_particles + n_tokens * self.n_jets, self.counts + n_tokens
        more_slots = n_tokens + (-n_tokens % _ALIGNED_SLOTS if self.compiled else 0)
        shapes = [(jets, slots + more_slots) for jets, slots in self.shapes]
        spare = torch.cat([counts.new_full((jets,), slots) for jets, slots in shapes]) - counts
        jet_index = torch.repeat_interleave(counts, output_size=n_rows)
        particles = torch.arange(n_rows, device=counts.device)
        slots = particles + (spare.cumsum(0) - spare).index_select(0, jet_index)
        empty = counts.new_full((sum([jets * width for jets, width in shapes]),), n_rows)
        new_pairs = n_tokens * self.n_particles + n_tokens * (n_tokens + 1) // 2 * self.n_jets
        return type(self)(
            counts,
            jet_index,
            shapes,
            empty.scatter(0, slots, particles),
            slots,
            # A sum on the CPU would keep a compiled network out of CUDA graphs.
            counts if is_traced(counts) else self.host_counts + n_tokens,
            self.n_pairs + new_pairs,
            self.compiled,
        )

    def joined_with(self, others: Sequence["Packing"]) -> "Joined":
        """Each jet's particles, then its particles of each of the ``others``."""
        counts = np.stack([part.host_counts.numpy() for part in (self, *others)], axis=1)
        first_rows = (counts.cumsum() - counts.ravel()).reshape(counts.shape)
        places = [
            np.arange(n.sum()) + (first - (n.cumsum() - n)).repeat(n)
            for n, first in zip(counts.T, first_rows.T, strict=True)
        ]
        order = np.empty(counts.sum(), np.int64)
        order[np.concatenate(places)] = np.arange(len(order))
        device = self.counts.device
        packing = self.from_counts(torch.from_numpy(counts.sum(1)), device, self.compiled)
        there = [to_device(torch.from_numpy(x), device) for x in (order, *places)]
        return Joined(packing, there[0], there[1:])

    def pieces(self, n_particles: int) -> list[Self]:
        """Consecutive jets as batches of their own, of about equal size and up to this one."""
        n_pieces = max(1, -(-self.n_particles // n_particles))
        if n_pieces == 1:
            return [self]
        piece = (self.host_counts.cumsum(0) - 1).clamp(min=0) * n_pieces // self.n_particles
        sizes = piece.unique_consecutive(return_counts=True)[1].tolist()
        return [
            self.from_counts(counts, self.counts.device) for counts in self.host_counts.split(sizes)
        ]

    def split(self, per_slot: Tensor) -> list[Tensor]:
        """``(all slots, ...)`` to ``(jets, slots, ...)`` per group."""
        parts = per_slot.split([jets * slots for jets, slots in self.shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def pad(self, x: Tensor) -> list[Tensor]:
        """``(particles, ...)`` to ``(jets, slots, ...)`` per group; see ``masks``."""
        if x.is_cpu:
            return self.split(with_zero_row(x).index_select(0, self.rows))
        # There, the gradients of all empty slots would queue to be added to the zero row.
        return self.split(x.new_zeros(*self.rows.shape, *x.shape[1:]).index_copy(0, self.slots, x))

    def unpad(self, groups: Sequence[Tensor]) -> Tensor:
        """The inverse of :meth:`pad`."""
        return torch.cat([group.flatten(0, 1) for group in groups]).index_select(0, self.slots)


@dataclass
class Joined:
    """Several packings of the same jets as one, and the way between their rows and its own."""

    packing: Packing
    order: Tensor  # (particles,) where each row lies when the parts are laid end to end
    places: list[Tensor]  # for each part, the joined row of each of its particles

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts)).index_select(0, self.order)

    def split(self, rows: Tensor) -> list[Tensor]:
        return [rows.index_select(0, places) for places in self.places]


def to_device(x: Tensor, device: torch.device) -> Tensor:
    """Queue a copy without waiting for the device, which takes pinned memory."""
    return (x.pin_memory() if device.type == "cuda" else x).to(device, non_blocking=True)


def is_traced(x: Tensor) -> bool:
    """Whether torch.compile or torch.export is recording this very thread's work on ``x``."""
    if torch.compiler.is_dynamo_compiling():
        return True
    # This flag alone is also set while another thread exports.
    return torch.compiler.is_compiling() and (
        type(x) is not Tensor or torch.overrides.has_torch_function((x,))
    )


def constant(values: Any, like: Tensor) -> Tensor:
    """A few numbers as a tensor of the dtype of ``like``, on its device. Do not change it."""
    if like.is_cpu:
        return torch.tensor(values, dtype=like.dtype, device=like.device)
    # A copy from the host could not be part of a CUDA graph.
    if is_traced(like):  # which takes a flat list
        filled = [like.new_full((), value) for value in values]
        return torch.stack(filled) if filled else like.new_zeros(0)
    array = np.asarray(values, np.float64)
    return _kept_on_device(array.tobytes(), array.shape, like.dtype, like.device)


@cache
def _kept_on_device(data: bytes, shape: tuple, dtype: torch.dtype, device: torch.device) -> Tensor:
    """For good, since a CUDA graph reads it at each replay."""
    with torch.inference_mode(False):
        return torch.tensor(np.frombuffer(data).reshape(shape), dtype=dtype, device=device)


def with_zero_row(x: Tensor) -> Tensor:
    """Append the row that the index ``n_particles``, meaning no particle, selects."""
    return F.pad(x, (0, 0) * (x.ndim - 1) + (0, 1))


def full_precision(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def without_autocast(x: Tensor) -> AbstractContextManager:
    """For geometry, which half precision would ruin."""
    active = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    return torch.autocast(x.device.type, enabled=False) if active else nullcontext()


def _group(counts: list[int], max_pairs: int) -> Iterator[tuple[int, int]]:
    jets, slots = 0, 1
    for count in counts:
        wider = count if count > slots else slots  # max() would double the time of this loop
        if jets and (jets + 1) * wider * wider > max_pairs:
            yield jets, slots
            jets, wider = 0, max(count, 1)
        jets, slots = jets + 1, wider
    yield jets, slots
