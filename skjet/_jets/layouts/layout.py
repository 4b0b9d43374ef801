"""A layout says what a row is, and which column holds each field or how to compute it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import awkward as ak
import numpy as np

from skjet._jets.axis import axis_quantity
from skjet._jets.collection import read_columns
from skjet._jets.fields import KINEMATIC, MASK, canonical_name
from skjet._jets.flat import COLLECTION, Collection, FlatJets
from skjet._jets.layouts.request import LENGTH_UNITS, MOMENTUM_UNITS
from skjet._jets.layouts.table import Table
from skjet._jets.padding import Drop, drop_without_trace
from skjet._jets.schema import Schema

#: A column's name, or a picklable function of a :class:`Reader`.
Column = str | Callable[["Reader"], Any]
#: The fields to read of each collection.
Wanted = Mapping[str, Iterable[str]]

MOMENTA = ("px", "py", "pz", "E", "pt", "mass")
LENGTHS = ("d0", "d0err", "dz", "dzerr")
PROBE_ENTRIES = 200  # that a layout may read to check what the names say


class OnePerJet(NamedTuple):
    """What a column's function returns if it has flattened the events itself."""

    values: Any


class Reader:
    """Some entries of a table. Each column is read or computed once."""

    def __init__(self, table: Table, entries: range) -> None:
        self.table, self.entries = table, entries
        self._cache: dict[Column, Any] = {}

    @classmethod
    def probe(cls, table: Table, column: str) -> "Reader":
        return cls(table, range(min(PROBE_ENTRIES, table.length(column))))

    def __call__(self, column: Column) -> Any:
        if column not in self._cache:
            values = column(self) if callable(column) else self.table.read(column, self.entries)
            self._cache[column] = values
        return self._cache[column]


class Offer(NamedTuple):
    """A field under the table's spelling, and the column with a list of it for each jet."""

    field: str
    column: Column


class Convention(Protocol):
    def __call__(self, particles: Collection, jet_values: Callable[[Column], Any]) -> Collection:
        """Undo what is peculiar in how an experiment stores its particles."""


@dataclass(frozen=True)
class Group:
    """The columns of one collection."""

    prefix: str
    #: A stored column, which gives the number of entries and where to cut them.
    anchor: str
    #: What can be read, by the stored column that the user knows it as.
    offered: dict[str, Offer]
    #: The offers that are read unasked. None stands for the usual ones.
    usual: tuple[str, ...] | None = None
    #: The depth of the columns outside the prefix that may be added to it; None if none may.
    depth: int | None = None
    #: Whether the user or the format vouches for it, so that it need not have a momentum.
    vouched: bool = False
    #: Further stored columns that its fields are computed from.
    parts: tuple[str, ...] = ()
    convention: Convention | None = None
    schema: Schema = field(default_factory=Schema)
    #: What is read, under skjet's names; and the user's name for each. ``refine`` fills them in.
    fields: dict[str, Column] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)

    @property
    def essential(self) -> list[str]:
        """The fields that decide which particles there are."""
        telling = [name for name in self.fields if name in KINEMATIC]
        return [*(telling or [name for name in self.fields if name != MASK][:1]), MASK]


@dataclass(frozen=True)
class Units:
    momentum: str = "GeV"
    length: str = "mm"
    #: A format's further fields that are momenta, inverse momenta or lengths.
    momenta: tuple[str, ...] = ()
    inverse_momenta: tuple[str, ...] = ()
    lengths: tuple[str, ...] = ()

    def factor(self, quantity: str) -> float:
        """What takes it to GeV and mm."""
        if quantity in MOMENTA or quantity in self.momenta:
            return MOMENTUM_UNITS[self.momentum]
        if quantity in self.inverse_momenta:
            return 1 / MOMENTUM_UNITS[self.momentum]
        return LENGTH_UNITS[self.length] if quantity in (*LENGTHS, *self.lengths) else 1.0

    def per_jet(self, name: str) -> float:
        return self.factor(axis_quantity(name)[1] or (name if name in self.momenta else ""))


@dataclass(frozen=True)
class Layout:
    name: str
    collections: dict[str, Group]
    per_jet: dict[str, Column] = field(default_factory=dict)
    labels: Column | None = None
    units: Units = field(default_factory=Units)
    #: Where entries are events, a column with one item for each of their jets.
    jets: Column | None = None
    #: Where all events have the same number of slots for jets, which of them hold one.
    occupied: Column | None = None
    #: How to read those stored columns that are not one value for each jet or event as they are.
    adapted: dict[str, Column] = field(default_factory=dict)
    #: Whether jets refer to all their constituents by index, so that those must add up to them.
    linked: bool = False
    #: Where those indices can go stale, the ΔR within which each jet's particles must add up.
    max_link_shift: float | None = None
    #: Where the names suggest that rows are events, the error unless the values say otherwise.
    doubt: str | None = None
    #: Where a configuration names the variables, the column of a variable or an expression.
    named: Callable[[str], Column] | None = None

    @property
    def anchor(self) -> str:
        return self.collections[COLLECTION].anchor

    @property
    def sources(self) -> dict[str, dict[str, str]]:
        return {name: group.sources for name, group in self.collections.items()}

    def check_length(self, table: Table, column: str) -> None:
        if table.length(column) != table.length(self.anchor):
            raise ValueError(
                f"{column!r} has {table.length(column)} entries, but {self.anchor!r} has "
                f"{table.length(self.anchor)}. Write one entry for each jet in every column."
            )

    def jets_per_entry(self, read: Reader) -> np.ndarray:
        if self.jets is None:
            return np.ones(len(read.entries), np.int64)
        return read(self.occupied).sum(axis=1) if self.occupied else lengths(read(self.jets))

    def jet_values(self, read: Reader, column: Column) -> Any:
        """One item for each jet. An event's value is repeated for its jets."""
        if isinstance(column, str) and not read.table.in_memory:
            self.check_length(read.table, column)
        values = read(self.adapted.get(column, column) if isinstance(column, str) else column)
        if isinstance(values, OnePerJet):
            return values.values
        if self.jets is None:
            return values
        if values.ndim == 1:
            counts = self.jets_per_entry(read)
            return values[np.repeat(np.arange(len(counts)), counts)]
        if (differ := lengths(values) != lengths(read(self.jets))).any():
            raise ValueError(
                f"In entry {read.entries[differ.argmax()]}, {column!r} and {self.jets!r} have "
                "different numbers of jets. If it belongs to a further collection of particles, "
                "name that in other_collections=."
            )
        values = ak.flatten(values, axis=1)
        return values[read(self.occupied).ravel()] if self.occupied else values

    def jet_field(self, read: Reader, name: str) -> ak.contents.Content:
        values = _scaled(self.jet_values(read, self.per_jet[name]), self.units.per_jet(name))
        return ak.to_packed(values, highlevel=False)

    def read(
        self, read: Reader, wanted: Wanted | None = None, drop: Drop = drop_without_trace
    ) -> FlatJets:
        """Jets in GeV and mm, not yet validated. By default they have all the fields."""
        wanted = self.sources if wanted is None else wanted
        return FlatJets(
            {name: self.collection(read, name, fields, drop) for name, fields in wanted.items()},
            {name: self.jet_field(read, name) for name in self.per_jet},
        )

    def collection(
        self, read: Reader, name: str, fields: Iterable[str], drop: Drop = drop_without_trace
    ) -> Collection:
        group = self.collections[name]
        fields = {*fields, *group.essential}
        columns = {
            field: (group.sources[field], ak.to_layout(self.jet_values(read, column)))
            for field, column in group.fields.items()
            if field in fields
        }
        particles = Collection(*read_columns(columns), group.schema)
        if group.convention:
            particles = group.convention(particles, lambda c: self.jet_values(read, c))
        values = {
            field: _scaled(_widened(x), self.units.factor(canonical_name(field)))
            for field, x in particles.fields.items()
        }
        mask = values.pop(MASK, None)
        particles = replace(particles, fields=values)
        return particles if mask is None else drop(name, particles, _is_set(mask, group))


def _widened(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _scaled(values: Any, factor: float) -> Any:
    return values if factor == 1 else values * np.float32(factor)


def _is_set(mask: np.ndarray, group: Group) -> np.ndarray:
    if mask.ndim != 1 or mask.dtype.kind not in "biuf":
        raise ValueError(f"{group.sources[MASK]!r} must be true or false for each particle.")
    return np.nan_to_num(np.ma.filled(mask, 0)) != 0


def lengths(lists: Any) -> np.ndarray:
    return np.asarray(ak.fill_none(ak.num(lists, axis=1), 0), np.int64)


def flat(lists: Any) -> np.ndarray:
    return ak.to_numpy(ak.flatten(lists, axis=1), allow_missing=False)


def stored(columns: Mapping[str, str]) -> dict[str, Offer]:
    """Offers of columns that have a list for each jet already."""
    return {column: Offer(name, column) for name, column in columns.items()}


def choose_jets(collection: str | None, found: list[str], likely: list[str]) -> str:
    """The named collection of jets, or else the only likely one."""
    named = [name for name in found if collection and name.lower() == collection.lower()]
    candidates = named if collection else likely
    if len(candidates) != 1:
        raise ValueError(
            f"The jets with constituents are {found}. Name one, as in "
            f"collection={(likely or found)[0]!r}."
        )
    return candidates[0]
