"""NumPy's npz archives, read in pieces: ``np.load`` would unpack a whole array."""

import math
import zipfile
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from skjet.io._tables.base import ContentError, Table


class _Member(NamedTuple):
    file: IO[bytes]
    start: int
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


class NpzTable(Table):
    sequential = True

    def __init__(self, file: IO[bytes], tree: str | None) -> None:
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        members = {name.removesuffix(".npy"): _member(archive.open(name)) for name in names}
        self._members = {name: member for name, member in members.items() if member.shape}
        self.names = list(self._members)

    def length(self, name: str) -> int:
        return self._members[name].shape[0]

    def boundaries(self, name: str) -> np.ndarray:
        return np.zeros(1, np.int64)

    def _read(self, name: str, entries: range) -> np.ndarray:
        file, start, shape, fortran_order, dtype = self._members[name]
        if dtype.hasobject:
            raise ContentError(f"{name!r} is pickled. Save it as a zero-padded array of numbers.")
        if fortran_order:  # its rows are not contiguous
            file.seek(0)
            return npy.read_array(file)[entries.start : entries.stop]
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        file.seek(start + entries.start * row_bytes)
        values = np.frombuffer(file.read(len(entries) * row_bytes), dtype)
        return values.reshape(len(entries), *shape[1:]).astype(dtype.newbyteorder("="))


def _member(file: IO[bytes]) -> _Member:
    first_version = npy.read_magic(file) == (1, 0)
    header = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
    return _Member(file, file.tell(), *header)
