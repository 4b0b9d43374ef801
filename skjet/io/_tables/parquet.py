"""Parquet, read page by page so that a huge row group needs no more memory than a small one."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from skjet._jets.flat import offsets_from
from skjet.io._tables.base import FileTable

_LIST_LEVEL = re.compile(r"\.list\.(item|element)(?=\.|$)")
_MIN_BATCH_ROWS, _BUFFER_BYTES = 256, 1 << 18


class ParquetTable(FileTable):
    sequential = True

    def __init__(self, file: IO[bytes], tree: str | None) -> None:
        self._file = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        metadata = self._file.metadata
        paths = [self._file.schema.column(i).path for i in range(metadata.num_columns)]
        self._paths = {_LIST_LEVEL.sub("", path).removeprefix("."): path for path in paths}
        self.names = list(self._paths)
        groups = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        self._starts = offsets_from(np.array(groups, np.int64))
        # By column: the entry at which the current batch begins, that batch, and the later ones.
        self._cursors: dict[str, tuple[int, pa.Array, Iterator[pa.Array]]] = {}

    def length(self, name: str) -> int:
        return int(self._starts[-1])

    def parameter(self, name: str, key: str) -> Any:
        metadata = self._file.schema_arrow.metadata or {}
        found = [
            item.get("RecordArray") for item in json.loads(metadata.get(b"ak:parameters", "[]"))
        ]
        found = [] if name else found
        node = json.loads(metadata.get(b"awkward_array_metadata", "{}")).get(name)
        while node:  # down through the lists
            found.append(node["node_parameters"])
            is_list = node["node_type"] != "RecordArray"
            node = node.get("subfield_metadata", [None])[0] if is_list else None
        return next((parameters[key] for parameters in found if key in (parameters or ())), None)

    def boundaries(self, name: str) -> np.ndarray:
        return self._starts

    def _read(self, name: str, entries: range) -> Any:
        if entries:
            pieces = list(self._pieces(name, entries))
            values = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
        else:
            values = self._file.read_row_groups([], [self._paths[name]]).column(0).combine_chunks()
        array = ak.from_arrow(values.cast(_decoded(values.type)))
        while array.fields:  # only the field that was asked for is in each record
            array = array[array.fields[0]]
        return array

    def _pieces(self, name: str, entries: range) -> Iterator[pa.Array]:
        group = int(np.searchsorted(self._starts, entries.start, side="right")) - 1
        first = int(self._starts[group])
        cursor = self._cursors.get(name)
        if cursor is None or not first <= cursor[0] + len(cursor[1]) or cursor[0] > entries.start:
            batches = self._batches(name, group, max(len(entries), _MIN_BATCH_ROWS))
            cursor = first, next(batches), batches
        start, batch, batches = cursor
        while True:
            if start + len(batch) > entries.start:
                yield batch[max(entries.start - start, 0) : entries.stop - start]
            if start + len(batch) >= entries.stop:
                break
            start, batch = start + len(batch), next(batches)
        self._cursors[name] = start, batch, batches
        if entries.stop in self._starts:  # it would only hold on to its pages
            del self._cursors[name]

    def _batches(self, name: str, first_group: int, size: int) -> Iterator[pa.Array]:
        for group in range(first_group, len(self._starts) - 1):
            batches = self._file.iter_batches(size, [group], [self._paths[name]], use_threads=False)
            yield from (batch.column(0) for batch in batches)


def _decoded(kind: pa.DataType) -> pa.DataType:
    """pandas stores a categorical column as indices into a dictionary."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind
