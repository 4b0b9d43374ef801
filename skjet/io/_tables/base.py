"""What every container format offers."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np


class ContentError(ValueError):
    """The file is sound, but does not hold what was asked for."""


@contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except (ContentError, MemoryError):
        raise
    except Exception as error:  # each library has several kinds for a damaged file
        reason = str(error).strip().split("\n")[0]
        raise ValueError(
            f"It is truncated or damaged ({type(error).__name__}: {reason}). Copy it again."
        ) from error


class Table(ABC):
    """Columns whose first axis is the entry. Nested fields are named ``outer.inner``."""

    names: list[str]
    #: Whether reading can start only at a boundary, or else where the last read ended.
    sequential = False

    @abstractmethod
    def length(self, name: str) -> int: ...

    @abstractmethod
    def boundaries(self, name: str) -> np.ndarray:
        """The entries at which the column's compressed pieces begin."""

    @abstractmethod
    def _read(self, name: str, entries: range) -> Any: ...

    def read(self, name: str, entries: range) -> Any:
        """A NumPy or an awkward array."""
        with decoding():
            values = self._read(name, entries)
        # A column of shape (entries, 1) is one number for each, as HDF5 files often have it.
        return (
            values[:, 0] if isinstance(values, np.ndarray) and values.shape[1:] == (1,) else values
        )

    def depth(self, name: str) -> int:
        """1 for a number in each entry, 2 for a list, 3 for lists of lists."""
        if name not in self._depths:
            self._depths[name] = self.read(name, range(min(1, self.length(name)))).ndim
        return self._depths[name]

    def close(self) -> None:  # noqa: B027
        """Release what the library holds. The file itself is the caller's."""

    def find(self, *spellings: str) -> str | None:
        """The first of these columns that is there, in any letter case."""
        for spelling in spellings:
            if spelling in self._exact:
                return spelling
            if spelling.lower() in self._lowered:
                return self._lowered[spelling.lower()]
        return None

    def require(self, *spellings: str) -> str:
        if (name := self.find(*spellings)) is None:
            similar = difflib.get_close_matches(spellings[0], self.names, 8, 0.4)
            raise ContentError(f"It has no column {spellings[0]!r}. The closest are {similar}.")
        return name

    @cached_property
    def _depths(self) -> dict[str, int]:
        return {}

    @cached_property
    def _exact(self) -> set[str]:
        return set(self.names)

    @cached_property
    def _lowered(self) -> dict[str, str]:
        return {name.lower(): name for name in self.names}
