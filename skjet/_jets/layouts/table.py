"""What every container offers, be it a file or an array."""

import difflib
from abc import ABC, abstractmethod
from collections import defaultdict
from functools import cached_property
from typing import Any


class ContentError(ValueError):
    """The table is sound, but does not hold what was asked for."""


class Table(ABC):
    """Columns whose first axis is the entry. Nested fields are named ``outer.inner``."""

    names: list[str]
    #: Whether the user holds these columns, and so wants all of them.
    in_memory = False

    @abstractmethod
    def length(self, name: str) -> int: ...

    @abstractmethod
    def read(self, name: str, entries: range) -> Any:
        """A NumPy or an awkward array."""

    @abstractmethod
    def depth(self, name: str) -> int:
        """1 for a number in each entry, 2 for a list, 3 for lists of lists; 0 if unreadable."""

    def parameter(self, name: str, key: str) -> Any:
        """A parameter of the awkward type of a top-level field, or of the rows for ``""``."""
        return None

    def __contains__(self, name: str) -> bool:
        return name in self._spellings.get(normalised(name), ())

    def find(self, *spellings: str) -> str | None:
        """The first of these columns that is there, in any letter case, with _ or a dot."""
        for spelling in spellings:
            found = self._spellings.get(normalised(spelling), [])
            if spelling in found:
                return spelling
            if len(found) > 1:
                raise ContentError(f"{spelling!r} is ambiguous among the columns {found}.")
            if found:
                return found[0]
        return None

    def require(self, *spellings: str) -> str:
        if (name := self.find(*spellings)) is None:
            similar = difflib.get_close_matches(spellings[0], self.names, 8, 0.4)
            raise ContentError(f"There is no column {spellings[0]!r}. The closest are {similar}.")
        return name

    def with_prefix(self, prefix: str) -> dict[str, str]:
        """The columns ``prefix_field`` and ``prefix.field``, by field."""
        start = normalised(prefix) + "_"
        return {
            name[len(start) :]: name
            for key, names in self._spellings.items()
            if key.startswith(start) and key != start
            for name in names
        }

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.names:
            found[normalised(name)].append(name)
        return dict(found)


def normalised(name: str) -> str:
    return name.lower().replace(".", "_")
