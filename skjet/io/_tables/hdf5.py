"""HDF5 datasets, and the tables that pandas stores in them.

PyTables would read the latter, but it unpickles attributes.
"""

import pickletools
from typing import IO, Any, NamedTuple

import awkward as ak
import h5py
import hdf5plugin  # registers Blosc and the other compression filters  # noqa: F401
import numpy as np

from skjet._jets.layouts.table import ContentError
from skjet.io._tables.base import FileTable, Pieces

_TEXT_OPCODES = ("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE")


class _Column(NamedTuple):
    dataset: h5py.Dataset
    selection: tuple = ()  # indices to apply in turn to the dataset's rows
    #: The values that a categorical column's codes stand for.
    categories: h5py.Dataset | None = None
    pickled: bool = False


class Hdf5Table(FileTable):
    def __init__(self, file: IO[bytes], tree: str | None) -> None:
        self._file = h5py.File(file, "r")
        if tree is not None and not isinstance(self._file.get(tree), h5py.Group):
            raise ContentError(f"It has no group {tree!r}, only {list(self._file)}. Correct tree=.")
        self._columns = _group_columns(self._file[tree or "/"])
        self.names = list(self._columns)
        self._pieces = Pieces()

    def length(self, name: str) -> int:
        return len(self._column(name).dataset)

    def boundaries(self, name: str) -> np.ndarray:
        chunks = self._column(name).dataset.chunks
        return np.arange(0, self.length(name), chunks[0] if chunks else 64)

    def close(self) -> None:
        self._file.close()

    def _column(self, name: str) -> _Column:
        if self._columns[name].pickled:
            raise ContentError(f"pandas has pickled {name!r}. Save it with format='table'.")
        return self._columns[name]

    def _read(self, name: str, entries: range) -> Any:
        dataset, selection, categories, _ = self._column(name)
        # The columns of a compound dataset are compressed together.
        edges = np.array([entries.start, entries.stop])
        if dataset.chunks and dataset.id.get_create_plist().get_nfilters():
            rows = dataset.chunks[0]
            edges = np.array([entries.start // rows * rows, -(-entries.stop // rows) * rows])
        values = self._pieces.read(dataset.name, entries, edges, lambda a, b: dataset[a:b])
        for index in selection:
            values = values[index]
        if categories is not None:
            if (values < 0).any():
                raise ContentError(f"{name!r} has missing values. Drop or fill them.")
            values = categories["values"][values]
        if h5py.check_string_dtype(values.dtype):
            return np.strings.decode(values.astype("S"), "utf-8")
        if (item := h5py.check_vlen_dtype(values.dtype)) is not None:
            content = np.concatenate([np.empty(0, item), *values])
            return ak.unflatten(content, np.array([len(row) for row in values], np.int64))
        return values.astype(values.dtype.newbyteorder("="), copy=False)


def _group_columns(group: h5py.Group) -> dict[str, _Column]:
    if "pandas_type" in group.attrs:
        return _pandas_columns(group)
    columns: dict[str, _Column] = {}
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            inner = _group_columns(item)
            if len(group) == 1:  # a lone group adds nothing to the names
                return inner
            columns |= {f"{name}.{field}": column for field, column in inner.items()}
        elif isinstance(item, h5py.Dataset) and item.shape:
            fields = item.dtype.names or ()
            columns |= {f"{name}.{field}": _Column(item, (field,)) for field in fields}
            columns |= {} if fields else {name: _Column(item)}
    return columns


def _pandas_columns(frame: h5py.Group) -> dict[str, _Column]:
    columns = {}
    if "table" in frame:
        table = frame["table"]
        for block in table.dtype.names[1:]:  # after the index
            for i, name in enumerate(_pickled_texts(table.attrs[f"{block}_kind"])):
                selection = (block, np.s_[:, i]) if table.dtype[block].shape else (block,)
                columns[name] = _Column(table, selection, frame.get(f"meta/{block}/meta/table"))
    for block in range(frame.attrs.get("nblocks", 0)):
        values, names = frame[f"block{block}_values"], frame[f"block{block}_items"]
        for i, name in enumerate(names if names.dtype.kind == "S" else ()):
            columns[name.decode()] = _Column(values, (np.s_[:, i],), pickled=values.ndim != 2)
    return columns


def _pickled_texts(pickled: bytes) -> list[str]:
    """The strings in a pickled list, found by disassembling it. Nothing is run."""
    operations = pickletools.genops(bytes(pickled))
    return [str(text) for opcode, text, _ in operations if opcode.name in _TEXT_OPCODES]
