"""An awkward array as a table."""

from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.fields import GEOMETRIC
from skjet.io._tables.base import Table


class ArrayTable(Table):
    def __init__(self, array: ak.Array) -> None:
        self._columns = _leaves(array.layout, "")
        self.names = list(self._columns)

    def length(self, name: str) -> int:
        return self._columns[name].length

    def boundaries(self, name: str) -> np.ndarray:
        return np.zeros(1, np.int64)

    def _read(self, name: str, entries: range) -> Any:
        return ak.Array(self._columns[name][entries.start : entries.stop])


def _leaves(layout: ak.contents.Content, prefix: str) -> dict[str, ak.contents.Content]:
    is_vector = str(layout.purelist_parameter("__record__")).startswith("Momentum")
    columns: dict[str, ak.contents.Content] = {}
    for field in layout.fields:
        name = prefix + (GEOMETRIC.get(field, field) if is_vector else field)
        column = layout[field]
        columns |= _leaves(column, f"{name}.") if column.fields else {name: column}
    return columns
