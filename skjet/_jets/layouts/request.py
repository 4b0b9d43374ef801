"""The arguments by which a user refines a layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from skjet._jets.flat import COLLECTION
from skjet._jets.layouts.table import Table
from skjet._jets.layouts.wishes import Configured, Needed

MOMENTUM_UNITS = {"GeV": 1.0, "MeV": 1e-3, "TeV": 1e3}
LENGTH_UNITS = {"mm": 1.0, "cm": 10.0, "um": 1e-3}


@dataclass(frozen=True)
class Request:
    """See :func:`skjet.io.open_jets`."""

    collection: str | None = None
    other_collections: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, str | None] = field(default_factory=dict)
    keep: Sequence[str] = ()
    momentum_unit: str | None = None
    length_unit: str | None = None
    wish: Configured | Needed | None = None

    def __post_init__(self) -> None:
        for name, known in (("momentum_unit", MOMENTUM_UNITS), ("length_unit", LENGTH_UNITS)):
            if (unit := getattr(self, name)) is not None and unit not in known:
                raise ValueError(f"{name} must be one of {list(known)}; got {unit!r}.")
        others = self.other_collections
        if not isinstance(others, Mapping) or not all(
            isinstance(text, str) and text for pair in others.items() for text in pair
        ):
            raise TypeError(
                "other_collections must map each name to the prefix of its columns, as in "
                f"{{'sv': 'sv'}}; got {others!r}."
            )
        if COLLECTION in others:
            raise ValueError(f"{COLLECTION!r} is the main collection. Choose it with collection=.")
        if not isinstance(self.fields, Mapping):
            raise TypeError(
                f"fields must map each field to its column; got {self.fields!r}. To read further "
                "columns, list them in keep=."
            )

    def kept(self, table: Table) -> list[str]:
        """The columns that ``keep`` names or matches."""
        names = []
        for pattern in self.keep:
            matches = [name for name in table.names if fnmatchcase(name, pattern)]
            names += [pattern] if pattern in table else matches or [table.require(pattern)]
        return list(dict.fromkeys(names))

    def mapped(self, table: Table, collection: str = COLLECTION) -> dict[str, str | None]:
        """``fields`` with the table's spelling. Those of another collection begin with its name."""
        found = {}
        for key, column in self.fields.items():
            owner, _, name = key.partition(".")
            if owner not in self.other_collections or not name:
                owner, name = COLLECTION, key
            if owner == collection:
                found[name] = None if column is None else table.require(column)
        return found
