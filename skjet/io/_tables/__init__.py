"""Files as tables of named columns, whatever the columns mean."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from skjet.io._tables.base import FileTable, decoding
from skjet.io._tables.hdf5 import Hdf5Table
from skjet.io._tables.npz import NpzTable
from skjet.io._tables.parquet import ParquetTable
from skjet.io._tables.root import RootTable

_SIGNATURES: dict[bytes, Callable[..., FileTable]] = {
    b"root": RootTable,
    b"PAR1": ParquetTable,
    b"\x89HDF": Hdf5Table,
    b"PK\3\4": NpzTable,
}
_HDF5_AFTER_HEADER = 512  # bytes, as MATLAB writes it


@contextmanager
def open_table(file: IO[bytes], tree: str | None) -> Iterator[FileTable]:
    """``tree`` names a tree or group, in the formats that have them."""
    start = file.read(_HDF5_AFTER_HEADER + 4)
    kind = _SIGNATURES.get(start[:4]) or (Hdf5Table if start.endswith(b"\x89HDF") else None)
    if start.startswith(b"\x93NUMPY"):
        raise ValueError(
            "It is a bare NumPy array, which has no names for its columns. Load it and name them: "
            "as_jets(np.load(path), columns=['px', 'py', 'pz', 'E'])."
        )
    if kind is None:
        raise ValueError(
            "It is not a ROOT, Parquet, HDF5 or npz file. If it is compressed, unpack it; "
            "otherwise load it yourself and pass the jets to as_jets."
            if start
            else "It is empty, as when a job or a copy was cut short."
        )
    file.seek(0)
    with decoding():
        table = kind(file, tree)
    try:
        yield table
    finally:
        table.close()
