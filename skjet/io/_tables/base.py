"""What every file format offers."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from skjet._jets.layouts.table import ContentError, Table


class UnsupportedColumnError(ContentError):
    """The file is sound, but this column is of a kind that cannot be read."""


@contextmanager
def decoding(column: str | None = None) -> Iterator[None]:
    try:
        yield
    except (ContentError, MemoryError, ImportError, PermissionError, ConnectionError, TimeoutError):
        raise
    except Exception as error:  # each library has several kinds for a damaged file
        raise ValueError(
            f"It cannot be opened ({reason_of(error)}), as when it is truncated or damaged."
            if column is None
            else f"Its column {column!r} cannot be decoded ({reason_of(error)}). Leave it out if "
            "its type is unusual. Otherwise the file is truncated or damaged; copy it again."
        ) from error


def reason_of(error: Exception) -> str:
    first_line = str(error).strip().split("\n")[0]
    return f"{type(error).__name__}: {first_line}"


class FileTable(Table):
    #: Whether it is cheap to start reading only at a boundary, or where the last read ended.
    sequential = False
    #: The library's errors for a column that it has no way to read.
    unsupported: tuple[type[Exception], ...] = (NotImplementedError,)

    @abstractmethod
    def boundaries(self, name: str) -> np.ndarray:
        """The entries at which the column's compressed pieces begin."""

    @abstractmethod
    def _read(self, name: str, entries: range) -> Any: ...

    def read(self, name: str, entries: range) -> Any:
        with decoding(name):
            try:
                values = self._read(name, entries)
            except self.unsupported as error:
                raise UnsupportedColumnError(
                    f"Its column {name!r} is of a type that cannot be read ({reason_of(error)}). "
                    "Leave it out, or write it as plain numbers."
                ) from error
        # A column of shape (entries, 1) is one number for each, as HDF5 files often have it.
        return (
            values[:, 0] if isinstance(values, np.ndarray) and values.shape[1:] == (1,) else values
        )

    def depth(self, name: str) -> int:
        if name not in self._depths:
            try:
                self._depths[name] = self.read(name, range(0)).ndim
            except UnsupportedColumnError:
                self._depths[name] = 0
        return self._depths[name]

    def close(self) -> None:
        """Release what the library holds. The file itself is the caller's."""

    @cached_property
    def _depths(self) -> dict[str, int]:
        return {}


class Pieces:
    """Keeps the pieces last decoded, so that a large one is not decoded again for each read."""

    def __init__(self) -> None:
        self._held: dict[Hashable, tuple[int, int, Any]] = {}

    def read(
        self, key: Hashable, entries: range, edges: np.ndarray, decode: Callable[[int, int], Any]
    ) -> Any:
        """``edges`` are the entries at which pieces begin, and at which the last one ends."""
        if not entries:
            return decode(0, 0)
        start, stop, values = self._held.pop(key, (0, 0, None))
        if not start <= entries.start < entries.stop <= stop:
            start = int(edges[np.searchsorted(edges, entries.start, "right") - 1])
            stop = int(edges[np.searchsorted(edges, entries.stop)])
            del values
            values = decode(start, stop)
        self._held[key] = start, stop, values
        return values[entries.start - start : entries.stop - start]
