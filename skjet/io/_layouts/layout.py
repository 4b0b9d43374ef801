"""A layout says which column holds each field, or how to compute it from columns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from skjet._jets.axis import axis_quantity
from skjet._jets.collection import read_columns
from skjet._jets.flat import COLLECTION, FlatJets
from skjet.io._tables import Table

#: A column's name, or a picklable function of a :class:`Reader`.
Column = str | Callable[["Reader"], Any]

MOMENTUM_UNITS = {"GeV": 1.0, "MeV": 1e-3, "TeV": 1e3}
LENGTH_UNITS = {"mm": 1.0, "cm": 10.0, "um": 1e-3}
MOMENTA = ("px", "py", "pz", "E", "pt", "mass")
LENGTHS = ("d0", "d0err", "dz", "dzerr")
PROBE_ENTRIES = 200  # that a layout may read to settle what names cannot tell


@dataclass(frozen=True)
class Request:
    """The user's choices; see :func:`skjet.io.read_jets`."""

    collection: str | None = None
    fields: Mapping[str, str] | None = None
    keep: Sequence[str] = ()
    label: str | Sequence[str] | None = "auto"
    weight: str | None = "auto"
    tree: str | None = None
    momentum_unit: str | None = None
    length_unit: str | None = None

    def kept(self, table: Table) -> list[str]:
        """The columns that ``keep`` names or matches."""
        names = []
        for pattern in self.keep:
            matches = [name for name in table.names if fnmatchcase(name, pattern)]
            names += matches or [table.require(pattern)]
        return list(dict.fromkeys(names))

    def units(self, momentum: str = "GeV", length: str = "mm") -> dict[str, float]:
        """The factor on each quantity, given the units that are usual for a format."""
        to_gev = MOMENTUM_UNITS[self.momentum_unit or momentum]
        to_mm = LENGTH_UNITS[self.length_unit or length]
        return dict.fromkeys(MOMENTA, to_gev) | dict.fromkeys(LENGTHS, to_mm)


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


@dataclass(frozen=True)
class Layout:
    name: str
    #: A stored column of the particles, which gives the number of entries and where to cut them.
    anchor: str
    particles: dict[str, Column]
    per_jet: dict[str, Column] = field(default_factory=dict)
    labels: Column | None = None
    units: dict[str, float] = field(default_factory=dict)
    #: Where entries are events, a column with one item for each of their jets.
    jets: Column | None = None
    #: Where all events have the same number of slots for jets, which of them hold one.
    occupied: Column | None = None
    #: Whether the sample is not meant to be trained on without its weights.
    needs_weights: bool = False

    def jets_per_entry(self, read: Reader) -> np.ndarray:
        if self.jets is None:
            return np.ones(len(read.entries), np.int64)
        return read(self.occupied).sum(axis=1) if self.occupied else lengths(read(self.jets))

    def jet_values(self, read: Reader, column: Column) -> Any:
        """One item for each jet. An event's value is repeated for its jets."""
        values = read(column)
        if isinstance(values, OnePerJet):
            return values.values
        if len(values) != len(read.entries):
            raise ValueError(f"{column!r} has fewer entries than {self.anchor!r}.")
        if self.jets is None:
            return values
        counts = self.jets_per_entry(read)
        if values.ndim == 1:
            return values[np.repeat(np.arange(len(counts)), counts)]
        if not np.array_equal(lengths(values), lengths(read(self.jets))):
            raise ValueError(
                f"{column!r} does not have one item for each jet. It belongs to another collection."
            )
        values = ak.flatten(values, axis=1)
        return values[read(self.occupied).ravel()] if self.occupied else values

    def jet_field(self, read: Reader, name: str) -> ak.contents.Content:
        values = self.jet_values(read, self.per_jet[name])
        quantity = axis_quantity(name)[1] or ""
        return ak.to_packed(self._in_our_units(values, quantity), highlevel=False)

    def read(self, read: Reader, fields: Collection[str]) -> FlatJets:
        """Jets with these particle fields, in GeV and mm but not yet validated."""
        columns = {
            name: (self.source_of(name), ak.to_layout(self.jet_values(read, column)))
            for name, column in self.particles.items()
            if name in fields
        }
        offsets, values = read_columns(columns)
        particles = {name: self._in_our_units(x, name) for name, x in values.items()}
        jets = FlatJets.of(offsets, particles, {n: self.jet_field(read, n) for n in self.per_jet})
        if "mask" in particles:
            mask = np.ma.filled(particles.pop("mask"), 0)
            jets = jets.with_collection(COLLECTION, jets.constituents.keep_particles(mask != 0))
        return jets

    def source_of(self, name: str) -> str:
        """What to call a particle field in an error."""
        column = self.particles[name]
        return column if isinstance(column, str) else name

    def _in_our_units(self, values: Any, quantity: str) -> Any:
        factor = self.units.get(quantity, 1.0)
        return values if factor == 1 else values * np.float32(factor)


def lengths(lists: Any) -> np.ndarray:
    return np.asarray(ak.fill_none(ak.num(lists, axis=1), 0), np.int64)


def flat(lists: Any) -> np.ndarray:
    return ak.to_numpy(ak.flatten(lists, axis=1), allow_missing=False)


def choose_collection(collection: str | None, found: list[str], reconstructed: list[str]) -> str:
    """The named collection, or else the only one that is not truth."""
    named = [name for name in found if collection and name.lower() == collection.lower()]
    candidates = named if collection else reconstructed
    if len(candidates) != 1:
        example = (reconstructed or found)[0]
        raise ValueError(
            f"It has the collections {found}. Name one, as in collection={example!r}, "
            "or map columns with fields=."
        )
    return candidates[0]
