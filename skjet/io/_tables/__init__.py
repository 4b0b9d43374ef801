"""Files as tables of named columns, whatever the columns mean."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from skjet.io._tables.base import Table, decoding
from skjet.io._tables.hdf5 import Hdf5Table
from skjet.io._tables.npz import NpzTable
from skjet.io._tables.parquet import ParquetTable
from skjet.io._tables.root import RootTable

_SIGNATURES: dict[bytes, Callable[..., Table]] = {
    b"root": RootTable,
    b"PAR1": ParquetTable,
    b"\x89HDF": Hdf5Table,
    b"PK\3\4": NpzTable,
}


@contextmanager
def open_table(file: IO[bytes], tree: str | None) -> Iterator[Table]:
    """``tree`` names a tree or group, in the formats that have them."""
    kind = _SIGNATURES.get(file.read(4))
    if kind is None:
        raise ValueError(
            "It is not a ROOT, Parquet, HDF5 or npz file. Unpack or download it again."
        )
    file.seek(0)
    with decoding():
        table = kind(file, tree)
    try:
        yield table
    finally:
        table.close()
