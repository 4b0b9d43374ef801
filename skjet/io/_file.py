"""One file of jets: its layout, its labels, and the blocks in which it is read."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.flat import FlatJets, offsets_from
from skjet._utils.validation import check_label_column
from skjet.io._layouts import find_layout
from skjet.io._layouts.layout import Layout, Reader, Request
from skjet.io._tables import Table, open_table

_MAX_EVENTS_PER_BLOCK = 1024  # an event can hold thousands of particles outside its jets
_LARGE_BLOCK = 8  # times the usual size, where a smaller one would be decompressed repeatedly
_ENTRIES_PER_SCAN = 1 << 16


@contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from error


@dataclass
class JetFile:
    """Implements :class:`skjet._jets.blocks.BlockFile`."""

    filesystem: Any
    path: str
    request: Request
    layout: Layout
    stamp: tuple
    entry_edges: np.ndarray
    edges: np.ndarray
    seekable: np.ndarray
    jets_per_event: np.ndarray | None
    first_event: int = 0

    @classmethod
    def scan(
        cls, filesystem: Any, path: str, request: Request, block_size: int
    ) -> tuple["JetFile", np.ndarray | None]:
        """The file and its labels. Of the particles, only a few entries are read."""
        stamp = _stamp(filesystem, path)
        with filesystem.open(path) as file, naming(path), open_table(file, request.tree) as table:
            layout = find_layout(table, request, PurePosixPath(path).name)
            n_entries = _count_entries(table, layout)
            counts, labels = [], []
            for start in range(0, max(n_entries, 1), _ENTRIES_PER_SCAN):
                read = Reader(table, range(start, min(start + _ENTRIES_PER_SCAN, n_entries)))
                counts.append(layout.jets_per_entry(read))
                if layout.labels:
                    labels.append(_as_labels(layout.jet_values(read, layout.labels)))
            y = check_label_column(np.concatenate(labels), "The label") if labels else None
            per_event = np.concatenate(counts) if layout.jets else None
            offsets = offsets_from(np.concatenate(counts))
            if per_event is not None:
                block_size = min(
                    block_size * n_entries // max(offsets[-1], 1), _MAX_EVENTS_PER_BLOCK
                )
            cuts, seekable = _cut(table, layout.anchor, max(block_size, 1))
        return cls(
            filesystem, path, request, layout, stamp, cuts, offsets[cuts], seekable, per_event
        ), y

    @property
    def particle_fields(self) -> dict[str, str]:
        return {name: self.layout.source_of(name) for name in self.layout.particles}

    @property
    def jet_fields(self) -> list[str]:
        in_events = self.jets_per_event is not None
        return [*self.layout.per_jet, *(("event_index", "jet_index") if in_events else ())]

    @contextmanager
    def open(self) -> Iterator["_OpenFile"]:
        if _stamp(self.filesystem, self.path) != self.stamp:
            raise ValueError(f"{self.path} has changed since it was opened. Open the jets again.")
        with self.filesystem.open(self.path) as file, open_table(file, self.request.tree) as table:
            yield _OpenFile(self, table)


@dataclass
class _OpenFile:
    file: JetFile
    table: Table

    def jets(self, block: int, fields: Collection[str]) -> FlatJets:
        with naming(self.file.path):
            jets = self.file.layout.read(self._reader(block), {*fields, "mask"})
        return replace(jets, per_jet=jets.per_jet | self._positions(block))

    def jet_field(self, block: int, name: str) -> ak.contents.Content:
        if name not in self.file.layout.per_jet:
            return self._positions(block)[name]
        with naming(self.file.path):
            return self.file.layout.jet_field(self._reader(block), name)

    def _reader(self, block: int) -> Reader:
        return Reader(self.table, range(*self.file.entry_edges[block : block + 2].tolist()))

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


def is_untyped(filesystem: Any, path: str) -> bool:
    """Whether this is a Parquet file of no rows, to whose lists pandas could give no type."""
    if not filesystem.isfile(path) or filesystem.cat_file(path, 0, 4) != b"PAR1":
        return False
    with filesystem.open(path) as file, naming(path), open_table(file, None) as table:
        return not any(map(table.length, table.names))


def _stamp(filesystem: Any, path: str) -> tuple:
    info = filesystem.info(path)
    if info["type"] == "directory":
        raise IsADirectoryError(f"{path} is a folder. Pass a pattern, such as '{path}/*.root'.")
    return path, info["size"], str(info.get("mtime"))


def _count_entries(table: Table, layout: Layout) -> int:
    n_entries = table.length(layout.anchor)
    for column in (*layout.particles.values(), *layout.per_jet.values(), layout.labels):
        if isinstance(column, str) and table.length(column) != n_entries:
            raise ValueError(
                f"{column!r} has {table.length(column)} entries, but {layout.anchor!r} has "
                f"{n_entries}. Write one entry for each jet in every column."
            )
    return n_entries


def _as_labels(values: Any) -> np.ndarray:
    labels = np.asarray(check_label_column(values, "The label"))
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise ValueError(
            f"The label has {labels.shape[1:]} values for each jet. Name a column with one, or a "
            "list of one-hot columns, with label=; or pass label=None."
        )
    whole = labels.dtype.kind == "f" and (labels == np.round(labels)).all()
    return labels.astype(np.int64) if whole or labels.dtype.kind in "iu" else labels


def _cut(table: Table, anchor: str, size: int) -> tuple[np.ndarray, np.ndarray]:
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
