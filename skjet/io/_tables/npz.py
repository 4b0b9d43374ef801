"""NumPy's npz archives, read in pieces: ``np.load`` would unpack a whole array."""

import math
import zipfile
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from skjet._jets.layouts.table import ContentError
from skjet.io._tables.base import FileTable, Pieces


class _Member(NamedTuple):
    file: IO[bytes]
    start: int
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


class NpzTable(FileTable):
    sequential = True

    def __init__(self, file: IO[bytes], tree: str | None) -> None:
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        if not names:
            raise ContentError("It is a zip archive without NumPy arrays. Unpack it first.")
        members = {name.removesuffix(".npy"): _member(archive.open(name)) for name in names}
        self._members = {name: member for name, member in members.items() if member.shape}
        self.names = list(self._members)
        self._pieces = Pieces()

    def length(self, name: str) -> int:
        return self._members[name].shape[0]

    def boundaries(self, name: str) -> np.ndarray:
        return np.zeros(1, np.int64)

    def _read(self, name: str, entries: range) -> np.ndarray:
        file, start, shape, fortran_order, dtype = self._members[name]
        if dtype.hasobject:
            raise ContentError(f"{name!r} is pickled. Save it as a zero-padded array of numbers.")
        if fortran_order:  # its rows are not contiguous

            def decode(start: int, stop: int) -> np.ndarray:
                file.seek(0)
                return npy.read_array(file) if stop else np.empty((0, *shape[1:]), dtype)

            return self._pieces.read(name, entries, np.array([0, shape[0]]), decode)
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        file.seek(start + entries.start * row_bytes)
        values = np.frombuffer(file.read(len(entries) * row_bytes), dtype)
        return values.reshape(len(entries), *shape[1:]).astype(dtype.newbyteorder("="))


def _member(file: IO[bytes]) -> _Member:
    first_version = npy.read_magic(file) == (1, 0)
    header = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
    return _Member(file, file.tell(), *header)
