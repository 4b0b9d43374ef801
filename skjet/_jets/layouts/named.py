"""A configuration's variables by name: columns of a file, or computed from those."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import awkward as ak
import numpy as np

from skjet._expressions import Expression, is_expression
from skjet._expressions.definitions import needed_for
from skjet._jets.layouts.layout import Column, Layout, OnePerJet, Reader
from skjet._jets.layouts.wishes import Configured

_SHOWN = 40


@dataclass(eq=False)
class Variables:
    """Names are matched exactly: ``sv_mass`` is not NanoAOD's ``SV_mass``."""

    #: Says what the rows are.
    layout: Layout
    configured: Configured
    definitions: dict[str, Expression]
    columns: dict[str, Column]
    path: str

    def __call__(self, text: str) -> Column:
        """The column of a variable or an expression, with one item for each jet."""
        if is_expression(text) and not self._is_known(text):
            self.definitions[text] = Expression(text)
        self.require([text])
        return _Variable(self, text)

    def lacking(self, name: str) -> list[str]:
        """The columns that a variable needs, and that are not there."""
        return [x for x in self.sources([name]) if not self._is_known(x)]

    def sources(self, names: Iterable[str]) -> list[str]:
        functions = self.configured.functions
        names = [x for name in names for x in (functions[name][1] if name in functions else [name])]
        return [x for x in needed_for(names, self.definitions) if x not in self.definitions]

    def require(self, names: Iterable[str]) -> None:
        lacking = {name: found for name in names if (found := self.lacking(name))}
        if not lacking:
            return
        listed = [n if x == [n] else f"{n} (needs {', '.join(x)})" for n, x in lacking.items()]
        first = next(iter(lacking.values()))[0]
        close = get_close_matches(first, [name for name in self.columns if "." not in name], 3)
        raise ValueError(
            f"It cannot supply the variables {', '.join(listed[:_SHOWN])}"
            f"{', ...' * (len(listed) > _SHOWN)}. If they are there under other names, give the "
            f"column or expression of each in fields=.{f' Like {first} are {close}.' * bool(close)}"
        )

    def stored_name(self, name: str) -> str:
        for old, new in self.configured.branch_magic.items():
            name = name.replace(old, new)
        return name

    def values(self, read: Reader, name: str) -> Any:
        """A NumPy array with a value for each jet, or an awkward array with a list for each."""

        def lookup(other: str) -> Any:
            return read(_Variable(self, other)).values

        if name in self.configured.functions:
            return self.configured.functions[name][0](lookup)
        if name in self.definitions:
            return self.definitions[name].evaluate(lookup, conditions_count=False)
        if name in self.configured.file_magic:
            patterns = self.configured.file_magic[name].items()
            value = next((x for pattern, x in patterns if re.search(pattern, self.path)), 0)
            return np.full(self.layout.jets_per_entry(read).sum(), value)
        values = self.layout.jet_values(read, self.columns[self.stored_name(name)])
        if values.ndim > 1:
            return values if isinstance(values, ak.Array) else ak.Array(values)
        values = ak.to_numpy(values)
        return values if np.ma.is_masked(values) else np.asarray(values)

    def _is_known(self, name: str) -> bool:
        computed = (self.definitions, self.configured.file_magic, self.configured.functions)
        return any(name in x for x in computed) or self.stored_name(name) in self.columns


@dataclass(frozen=True)
class _Variable:
    """Equal ones are computed once."""

    variables: Variables
    name: str

    def __call__(self, read: Reader) -> OnePerJet:
        return OnePerJet(self.variables.values(read, self.name))
