"""The canonical awkward array, and the same jets as flat NumPy buffers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import awkward as ak
import numpy as np

RECORD_NAME = "skjet_Jet"
COLLECTION = "constituents"
NOTES_KEY = "skjet"


class JetArray(ak.Array):
    """Jets with a ``shape``, without which scikit-learn's splitters would make a list of them."""

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)


ak.behavior["*", RECORD_NAME] = JetArray


@dataclass(frozen=True)
class FlatJets:
    """Jets as one array per particle field, in which jet i is ``offsets[i]:offsets[i + 1]``.

    ``notes`` is what transformers tell later steps, such as the definition of the features. It
    travels in the ``attrs`` of the awkward array, which survive slicing and pickling.
    """

    offsets: np.ndarray
    particles: dict[str, np.ndarray]
    per_jet: dict[str, ak.contents.Content] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    def jet_of(self, particle: int | np.integer) -> int:
        return int(np.searchsorted(self.offsets, particle, side="right")) - 1

    def reject(self, bad: np.ndarray, problem: str, cure: str, start: int = 0) -> None:
        """Raise for the first particle flagged in ``bad``, which begins at particle ``start``."""
        if bad.any():
            raise ValueError(f"{problem} in jet {self.jet_of(start + bad.argmax())}. {cure}")

    def keep_particles(self, keep: np.ndarray) -> Self:
        kept = np.flatnonzero(keep)
        particles = {name: values[kept] for name, values in self.particles.items()}
        return replace(self, offsets=np.searchsorted(kept, self.offsets), particles=particles)

    def take(self, rows: np.ndarray) -> Self:
        """The jets in these rows; a view if they are consecutive."""
        counts = self.offsets[rows + 1] - self.offsets[rows]
        if len(rows) and (np.diff(rows) == 1).all():
            span = slice(self.offsets[rows[0]], self.offsets[rows[-1] + 1])
            particles = {name: values[span] for name, values in self.particles.items()}
            per_jet = {name: x[rows[0] : rows[-1] + 1] for name, x in self.per_jet.items()}
        else:
            index = ranges(self.offsets[rows], counts)
            particles = {name: x.take(index, axis=0) for name, x in self.particles.items()}
            per_jet = {name: column[rows] for name, column in self.per_jet.items()}
        return replace(self, offsets=offsets_from(counts), particles=particles, per_jet=per_jet)

    def chunks(self, n_particles: int) -> Iterator[slice]:
        """Consecutive ranges of jets with about ``n_particles`` each; at least one range."""
        return chunk_slices(self.offsets, n_particles)

    def jet_column(self, name: str) -> np.ndarray:
        """A per-jet field as float64, with NaN where a value is missing."""
        if name not in self.per_jet:
            raise ValueError(
                f"The jets have no per-jet field {name!r}; they have {list(self.per_jet)}."
            )
        column = self.per_jet[name]
        values = ak.to_numpy(column) if column.minmax_depth == (1, 1) else None
        if values is None or values.dtype.kind not in "biuf":
            raise ValueError(f"The per-jet field {name!r} must hold one number for each jet.")
        return np.ma.filled(values.astype(np.float64), np.nan)

    def to_awkward(self) -> ak.Array:
        records = ak.contents.RecordArray(
            [ak.to_layout(values) for values in self.particles.values()], list(self.particles)
        )
        constituents = ak.contents.ListOffsetArray(ak.index.Index64(self.offsets), records)
        jets = ak.contents.RecordArray(
            [constituents, *self.per_jet.values()],
            [COLLECTION, *self.per_jet],
            parameters={"__record__": RECORD_NAME},
        )
        return ak.Array(jets, attrs={NOTES_KEY: self.notes} if self.notes else None)


def concatenate(parts: Sequence[FlatJets]) -> FlatJets:
    """Jets that all have the same fields and notes."""
    first = parts[0]
    if len(parts) == 1:
        return first
    return FlatJets(
        offsets_from(np.concatenate([part.counts for part in parts])),
        {n: np.concatenate([part.particles[n] for part in parts]) for n in first.particles},
        {n: ak.concatenate([p.per_jet[n] for p in parts], highlevel=False) for n in first.per_jet},
        first.notes,
    )


def offsets_from(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def chunk_slices(offsets: np.ndarray, size: int) -> Iterator[slice]:
    """Cut the items that ``offsets`` delimits into runs that span about ``size``."""
    n_items = len(offsets) - 1
    cuts = np.unique(np.searchsorted(offsets, np.arange(size, offsets[-1], size)))
    for start, stop in pairwise([0, *cuts[cuts < n_items].tolist(), n_items]):
        yield slice(start, stop)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """``arange(start, start + count)`` for every start and count, concatenated."""
    offsets = offsets_from(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)
