"""The canonical awkward array, and the same jets as flat NumPy buffers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import awkward as ak
import numpy as np

from skjet._jets.schema import Schema
from skjet.physics import P4

RECORD_NAME = "skjet_Jet"
#: The name of the main collection.
COLLECTION = "constituents"
#: The start of the keys in ``attrs`` that hold attachments.
ATTACHED = "skjet:"
_JET_NUMBER = re.compile(r"(?<=\b[Jj]et )\d+")


class BadJetsError(ValueError):
    """A fault of the jets in ``rows``. The message counts jets in the same way, as in "jet 7"."""

    def __init__(self, message: str, rows: Any = ()) -> None:
        super().__init__(message)
        self.rows = np.asarray(rows, np.int64)

    @classmethod
    def of(cls, error: ValueError) -> "BadJetsError | None":
        """The error as one of these, if it names a jet."""
        if isinstance(error, cls):
            return error
        match = _JET_NUMBER.search(str(error))
        return cls(str(error), [int(match[0])]) if match else None

    def among(self, numbers: np.ndarray) -> "BadJetsError":
        """The same error, where jet i has the number ``numbers[i]``."""
        text = _JET_NUMBER.sub(lambda match: str(numbers[int(match[0])]), str(self))
        return BadJetsError(text, numbers[self.rows])


class JetArray(ak.Array):
    """Jets with a ``shape``, without which scikit-learn's splitters would make a list of them."""

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)


ak.behavior["*", RECORD_NAME] = JetArray


@dataclass(frozen=True)
class Collection:
    """Particles of one kind as an array per field. Jet i has ``offsets[i]:offsets[i + 1]``."""

    offsets: np.ndarray
    fields: dict[str, np.ndarray]
    schema: Schema = field(default_factory=Schema)

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def has_momenta(self) -> bool:
        return all(name in self.fields for name in P4)

    def jet_of(self, particle: int | np.integer) -> int:
        return int(np.searchsorted(self.offsets, particle, side="right")) - 1

    def reject(self, bad: np.ndarray, problem: str, cure: str, start: int = 0) -> None:
        """Raise for the first particle flagged in ``bad``, which begins at particle ``start``."""
        if bad.any():
            rows = np.unique(
                np.searchsorted(self.offsets, start + np.flatnonzero(bad), "right") - 1
            )
            raise BadJetsError(f"{problem} in jet {rows[0]}. {cure}", rows)

    def keep_particles(self, keep: np.ndarray) -> Self:
        kept = np.flatnonzero(keep)
        fields = {name: values[kept] for name, values in self.fields.items()}
        return replace(self, offsets=np.searchsorted(kept, self.offsets), fields=fields)

    def take(self, rows: np.ndarray) -> Self:
        """The particles of the jets in these rows; a view if they are consecutive."""
        counts = self.offsets[rows + 1] - self.offsets[rows]
        if _are_consecutive(rows):
            span = slice(self.offsets[rows[0]], self.offsets[rows[-1] + 1])
            fields = {name: values[span] for name, values in self.fields.items()}
        else:
            index = ranges(self.offsets[rows], counts)
            fields = {name: values.take(index, axis=0) for name, values in self.fields.items()}
        return replace(self, offsets=offsets_from(counts), fields=fields)

    def to_layout(self) -> ak.contents.Content:
        records = ak.contents.RecordArray(
            [ak.to_layout(values) for values in self.fields.values()],
            list(self.fields),
            int(self.offsets[-1]),
            parameters=self.schema.parameters(),
        )
        return ak.contents.ListOffsetArray(ak.index.Index64(self.offsets), records)

    @staticmethod
    def concatenate(parts: Sequence["Collection"]) -> "Collection":
        """Collections that all have the same fields and schema."""
        offsets = offsets_from(np.concatenate([part.counts for part in parts]))
        fields = {n: np.concatenate([part.fields[n] for part in parts]) for n in parts[0].fields}
        return Collection(offsets, fields, parts[0].schema)


@dataclass(frozen=True)
class FlatJets:
    """Named collections, ``constituents`` always among them, and the fields of the jets."""

    collections: dict[str, Collection]
    per_jet: dict[str, ak.contents.Content] = field(default_factory=dict)
    #: What a type cannot hold, such as functions, under the digest by which the type refers to
    #: it. These travel in ``attrs``, which are easily lost; the digest makes that loss an error.
    attachments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        offsets: np.ndarray,
        particles: dict[str, np.ndarray],
        per_jet: dict[str, ak.contents.Content] | None = None,
    ) -> Self:
        """Jets that have only constituents."""
        return cls({COLLECTION: Collection(offsets, particles)}, per_jet or {})

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def constituents(self) -> Collection:
        return self.collections[COLLECTION]

    # Short forms for the constituents.
    @property
    def offsets(self) -> np.ndarray:
        return self.constituents.offsets

    @property
    def particles(self) -> dict[str, np.ndarray]:
        return self.constituents.fields

    @property
    def counts(self) -> np.ndarray:
        return self.constituents.counts

    def with_collection(self, name: str, collection: Collection) -> Self:
        return replace(self, collections=self.collections | {name: collection})

    def with_constituents(self, **changes: Any) -> Self:
        """With other ``offsets``, ``fields`` or ``schema`` in the main collection."""
        return self.with_collection(COLLECTION, replace(self.constituents, **changes))

    def take(self, rows: np.ndarray) -> Self:
        """The jets in these rows; a view if they are consecutive."""
        key = slice(rows[0], rows[-1] + 1) if _are_consecutive(rows) else rows
        return replace(
            self,
            collections={name: x.take(rows) for name, x in self.collections.items()},
            per_jet={name: column[key] for name, column in self.per_jet.items()},
        )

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
        fields = {name: x.to_layout() for name, x in self.collections.items()} | self.per_jet
        jets = ak.contents.RecordArray(
            list(fields.values()), list(fields), parameters={"__record__": RECORD_NAME}
        )
        return ak.Array(jets, attrs={ATTACHED + k: x for k, x in self.attachments.items()} or None)


def attachments_of(array: ak.Array) -> dict[str, Any]:
    return {k.removeprefix(ATTACHED): x for k, x in array.attrs.items() if k.startswith(ATTACHED)}


def concatenate(parts: Sequence[FlatJets]) -> FlatJets:
    """Jets that all have the same fields and schemas."""
    first = parts[0]
    if len(parts) == 1:
        return first
    return FlatJets(
        {n: Collection.concatenate([p.collections[n] for p in parts]) for n in first.collections},
        {n: ak.concatenate([p.per_jet[n] for p in parts], highlevel=False) for n in first.per_jet},
        first.attachments,
    )


def _are_consecutive(rows: np.ndarray) -> bool:
    return bool(len(rows) and (np.diff(rows) == 1).all())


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
