"""One file of jets: its layout, its labels, and the blocks in which it is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np

from skjet._expressions import Expression
from skjet._jets.events import saved_source
from skjet._jets.flat import FlatJets, offsets_from
from skjet._jets.layouts import find_layout
from skjet._jets.layouts.layout import Layout, Reader, Wanted
from skjet._jets.layouts.needed import without_unneeded
from skjet._jets.layouts.request import Request
from skjet._jets.per_jet import WEIGHT
from skjet.io._labels import Label, found_classes, read_labels, selected, with_labels, with_weights
from skjet.io._paths import Source
from skjet.io._tables import FileTable, open_table

_MAX_EVENTS_PER_BLOCK = 1024  # an event can hold thousands of particles outside its jets
_LARGE_BLOCK = 8  # times the usual size, where a smaller one would be decompressed repeatedly
_ENTRIES_PER_SCAN = 1 << 16
_PLACES = ("event_index", "jet_index")


class Choices(NamedTuple):
    """All that the user has said about reading; see :func:`skjet.io.open_jets`."""

    request: Request
    label: Label
    weight: str | None
    where: Expression | None


class Scan(NamedTuple):
    file: "JetFile"
    #: Masked where a jet has none.
    labels: np.ndarray | None
    #: Those that were named after columns which the user has not listed.
    classes: list[str]
    selected: np.ndarray | None
    #: For saved jets, the name and the number of the events that they came from.
    saved_from: tuple[str, int] | None


@contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from error


@contextmanager
def _opened(source: Source) -> Iterator[FileTable]:
    with source.filesystem.open(source.path) as file, open_table(file, source.tree) as table:
        yield table


@dataclass
class JetFile:
    """Implements :class:`skjet._jets.blocks.BlockFile`."""

    source: Source
    request: Choices
    layout: Layout
    stamp: tuple
    entry_edges: np.ndarray
    edges: np.ndarray
    seekable: np.ndarray
    jets_per_event: np.ndarray | None
    first_event: int

    @classmethod
    def scan(cls, source: Source, choices: Choices, block_size: int, first_event: int) -> Scan:
        """Of the particles, only a few entries are read."""
        stamp, (request, label, weight, where) = source.stamp(), choices
        with naming(source.path), _opened(source) as table:
            found = find_layout(table, request, source.path)
            selecting = with_weights(table, found, weight, request)
            layout = with_labels(table, selecting, label, source.path)
            chosen_fields = {WEIGHT, *_PLACES, *(layout.per_jet.keys() - found.per_jet.keys())}
            layout = without_unneeded(table, layout, request, chosen_fields)
            n_entries = _count_entries(table, layout)
            counts, labels, chosen = [], [], []
            for start in range(0, max(n_entries, 1), _ENTRIES_PER_SCAN):
                read = Reader(table, range(start, min(start + _ENTRIES_PER_SCAN, n_entries)))
                counts.append(layout.jets_per_entry(read))
                if layout.labels:
                    labels.append(read_labels(layout, read))
                if where:
                    places = positions(counts[-1], first_event + start) if layout.jets else {}
                    chosen.append(selected(selecting, where, read, places))
            per_event = np.concatenate(counts) if layout.jets else None
            offsets = offsets_from(np.concatenate(counts))
            if per_event is not None:
                block_size = min(
                    block_size * n_entries // max(offsets[-1], 1), _MAX_EVENTS_PER_BLOCK
                )
            cuts, seekable = _cut(table, layout.anchor, max(block_size, 1))
            classes = found_classes(table) if label == "auto" else []
            is_saved = not layout.jets and layout.per_jet.get("event_index") == "event_index"
            saved_from = saved_source(table.parameter) if is_saved else None
        return Scan(
            cls(
                source,
                choices,
                layout,
                stamp,
                cuts,
                offsets[cuts],
                seekable,
                per_event,
                first_event,
            ),
            np.ma.concatenate(labels) if labels else None,
            classes,
            np.concatenate(chosen) if chosen else None,
            saved_from,
        )

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def particle_fields(self) -> dict[str, dict[str, str]]:
        return self.layout.sources

    @property
    def jet_fields(self) -> list[str]:
        places = _PLACES if self.jets_per_event is not None else ()
        return list(dict.fromkeys([*self.layout.per_jet, *places]))

    @property
    def max_link_shift(self) -> float | None:
        return self.layout.max_link_shift

    @contextmanager
    def open(self) -> Iterator["_OpenFile"]:
        self.check_unchanged()
        with _opened(self.source) as table:
            yield _OpenFile(self, table)

    def check_unchanged(self) -> None:
        if self.source.stamp() != self.stamp:
            raise ValueError(f"{self.path} has changed since it was opened. Open the jets again.")


@dataclass
class _OpenFile:
    file: JetFile
    table: FileTable

    def jets(self, block: int, wanted: Wanted, first: int | None = None) -> FlatJets:
        """At least the ``first`` jets of the block, and by default all."""
        with self._reading(block) as read:
            if self.file.jets_per_event is None:
                read = Reader(self.table, read.entries[:first])
            jets = self.file.layout.read(read, wanted)
        return replace(jets, per_jet=jets.per_jet | self._positions(block))

    def jet_field(self, block: int, name: str) -> ak.contents.Content:
        if name in (places := self._positions(block)):
            return places[name]
        with self._reading(block) as read:
            return self.file.layout.jet_field(read, name)

    @contextmanager
    def _reading(self, block: int) -> Iterator[Reader]:
        """A file that is overwritten while it is open gives other jets, or any error at all."""
        try:
            with naming(self.file.path):
                yield Reader(self.table, range(*self.file.entry_edges[block : block + 2].tolist()))
        finally:
            self.file.check_unchanged()

    def _positions(self, block: int) -> dict[str, ak.contents.Content]:
        if self.file.jets_per_event is None:
            return {}
        start, stop = self.file.entry_edges[block : block + 2]
        return positions(self.file.jets_per_event[start:stop], self.file.first_event + start)


def positions(jets_per_event: np.ndarray, first_event: int) -> dict[str, ak.contents.Content]:
    """Each jet's event, and its place among that event's jets."""
    event = np.repeat(np.arange(len(jets_per_event)), jets_per_event)
    place = np.arange(len(event)) - offsets_from(jets_per_event)[event]
    return {"event_index": ak.to_layout(event + first_event), "jet_index": ak.to_layout(place)}


def number_saved_events(scans: list[Scan]) -> None:
    """Each read has counted its events from 0. Parts of one read go on sharing theirs."""
    sources = list(dict.fromkeys(scan.saved_from for scan in scans if scan.saved_from))
    first = offsets_from(np.array([n_events for _, n_events in sources], np.int64))
    for scan in scans:
        if scan.saved_from and (start := int(first[sources.index(scan.saved_from)])):
            per_jet = scan.file.layout.per_jet | {"event_index": partial(_event_index, start)}
            scan.file.layout = replace(scan.file.layout, per_jet=per_jet)


def _event_index(start: int, read: Reader) -> ak.Array:
    return read("event_index") + start


def is_untyped(source: Source) -> bool:
    """Whether this is a Parquet file of no rows, to whose lists pandas could give no type."""
    filesystem, path, _ = source
    if not filesystem.isfile(path) or filesystem.cat_file(path, 0, 4) != b"PAR1":
        return False
    with naming(path), _opened(source) as table:
        return not any(map(table.length, table.names))


def _count_entries(table: FileTable, layout: Layout) -> int:
    n_entries = table.length(layout.anchor)
    particles = [c for g in layout.collections.values() for c in (g.anchor, *g.fields.values())]
    for column in (*particles, *layout.per_jet.values(), layout.labels):
        if isinstance(column, str):
            layout.check_length(table, column)
    return n_entries


def _cut(table: FileTable, anchor: str, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The entries at which blocks begin and end, and whether reading can begin with each block."""
    n_entries = table.length(anchor)
    natural = np.union1d(table.boundaries(anchor), [0, n_entries]).astype(np.int64)
    largest = size * (2 if table.sequential else _LARGE_BLOCK)
    cuts = [0]
    while len(cuts) == 1 or cuts[-1] < n_entries:
        place = int(np.searchsorted(natural, cuts[-1] + size // 2 + 1))
        following = natural[min(place, len(natural) - 1)]
        fits = following - cuts[-1] <= largest
        cuts.append(following if fits else cuts[-1] + (size if table.sequential else largest))
    return np.array(cuts), np.isin(cuts[:-1], natural) | (not table.sequential)
