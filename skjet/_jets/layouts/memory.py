"""An awkward array as a table."""

from typing import Any

import awkward as ak
from awkward.contents import Content

from skjet._jets.fields import field_names
from skjet._jets.layouts.table import Table


class ArrayTable(Table):
    in_memory = True

    def __init__(self, layout: Content) -> None:
        self._layout = layout
        self.fields = _fields(layout)
        #: The columns that each top-level field consists of.
        self.leaves = {name: _leaves(name, x) for name, x in self.fields.items()}
        self._columns = {name: x for leaves in self.leaves.values() for name, x in leaves.items()}
        self.names = list(self._columns)

    def length(self, name: str) -> int:
        return self._columns[name].length

    def read(self, name: str, entries: range) -> Any:
        column = self._columns[name]
        whole = len(entries) == column.length
        return ak.Array(column if whole else column[entries.start : entries.stop])

    def depth(self, name: str) -> int:
        return self._columns[name].minmax_depth[1]

    def parameter(self, name: str, key: str) -> Any:
        if not name:
            return self._layout.purelist_parameter(key)
        return self.fields[name].purelist_parameter(key) if name in self.fields else None


def _fields(records: Content) -> dict[str, Content]:
    """A particle's own records, such as its ``p4``, are opened."""
    fields: dict[str, Content] = {}
    depth = records.purelist_depth
    for stored, name in field_names(records).items():
        column = records[stored]
        if depth > 1 and column.fields and column.minmax_depth[1] == depth:
            inner = _fields(column)
            fields |= {f"{name}_{n}" if n in records.fields else n: x for n, x in inner.items()}
        else:
            fields[name] = column
    return fields


def _leaves(name: str, column: Content) -> dict[str, Content]:
    if not column.fields:
        return {name: column}
    inner = (_leaves(f"{name}.{field}", x) for field, x in _fields(column).items())
    return {leaf: x for leaves in inner for leaf, x in leaves.items()}
