"""The layout that a configuration dictates. Nothing is recognised, renamed or converted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from skjet._expressions.definitions import resolve
from skjet._jets.flat import COLLECTION, Collection, ranges
from skjet._jets.layouts import cmssw, nanoaod
from skjet._jets.layouts.flags import names_of
from skjet._jets.layouts.layout import Column, Group, Layout, OnePerJet, Reader, Units, lengths
from skjet._jets.layouts.named import Variables
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table
from skjet._jets.layouts.wishes import Configured, Listed
from skjet._jets.schema import Schema

NAME = "configuration"
#: The label of a jet in none of the classes, or in several, where that is no error.
UNLABELLED = "unlabelled"


def layout_of(table: Table, request: Request, configured: Configured, path: str) -> Layout:
    if request.other_collections or request.momentum_unit or request.length_unit:
        raise ValueError(
            "A configuration names its collections, and takes its variables in the file's units. "
            "To define a variable anew, give its expression: fields={'part_d0': 'trk_d0 * 10'}."
        )
    variables = _variables(table, request, configured, path)
    base = variables.layout
    masks = {name: _mask(table, variables, x) for name, x in configured.collections.items()}
    inputs = [name for listed in configured.collections.values() for name in listed.fields]
    variables.require([*inputs, *filter(None, masks.values()), *configured.per_jet])
    if not base.collections:
        variables.layout = base = _by_rows(table, variables, inputs)
    groups = {
        name: _group(variables, listed, masks[name])
        for name, listed in configured.collections.items()
    }
    optional = [name for name in configured.optional if not variables.lacking(name)]
    per_jet = base.per_jet | {name: variables(name) for name in (*configured.per_jet, *optional)}
    for name in _kept(table, request, variables):
        if owner := _owner(table, variables, name):
            _add(groups[owner], name, variables(name))
        else:
            per_jet[name] = variables(name)
    return replace(
        base,
        name=NAME,
        collections=groups,
        per_jet=per_jet,
        labels=_labels(variables),
        units=Units(),
        named=variables,
    )


def _variables(table: Table, request: Request, configured: Configured, path: str) -> Variables:
    columns: dict[str, Column] = {name: name for name in table.names}
    definitions = dict(configured.definitions)
    if request.fields:
        if unset := [name for name, text in request.fields.items() if text is None]:
            raise ValueError(f"A configuration's variables cannot be left out, as {unset} are.")
        own = {name: text for name, text in request.fields.items() if text}
        columns |= {name: text for name, text in own.items() if text in table}
        texts = {name: x.text for name, x in definitions.items() if name not in own}
        definitions = resolve(texts | {n: text for n, text in own.items() if text not in table})
    base = nanoaod.recognise(table, Request(request.collection))
    if base is None and request.collection:
        raise ValueError(f"Its rows are jets, so there is no {request.collection!r} to choose.")
    if base is None:
        return Variables(Layout(NAME, {}), configured, definitions, columns, path)
    if nanoaod.has_vertices(table, base):
        base = nanoaod.recognise(table, Request(request.collection, {cmssw.VERTICES: "SV"})) or base
    supplied = {name: x for name, x in cmssw.VARIABLES.items() if name not in columns}
    columns |= cmssw.columns(base)
    return Variables(base, configured, supplied | definitions, columns, path)


def _by_rows(table: Table, variables: Variables, inputs: list[str]) -> Layout:
    found = [variables.columns.get(variables.stored_name(x)) for x in variables.sources(inputs)]
    stored = [column for column in found if isinstance(column, str)]
    if not stored:
        raise ValueError("None of the configuration's inputs comes from a column.")
    anchor = next((column for column in stored if table.depth(column) > 1), stored[0])
    return Layout(NAME, {COLLECTION: Group("", anchor, {})})


def _mask(table: Table, variables: Variables, listed: Listed) -> str | None:
    """The variable, unless it is 1 for every particle."""
    if listed.mask is None:
        return None
    definition = variables.definitions.get(listed.mask)
    if definition and definition.text == f"ones_like({definition.names[0]})":
        return None
    if listed.mask not in cmssw.MASKS or definition or not variables.lacking(listed.mask):
        return listed.mask
    stored = [name for name in variables.sources(listed.fields) if name in table]
    columns = (ak.to_layout(table.read(name, range(0))) for name in stored)
    is_padded = any(x.purelist_isregular and x.purelist_depth > 1 for x in columns)
    return listed.mask if is_padded else None


def _group(variables: Variables, listed: Listed, mask: str | None) -> Group:
    columns = {name: variables(name) for name in listed.fields}
    digests = tuple(listed.digests.items())
    group = Group(
        "",
        variables.layout.anchor,
        {},
        convention=_Masked(mask, variables(mask), listed.length) if mask else None,
        schema=Schema(definitions=digests),
    )
    for name, field in listed.fields.items():
        column = partial(_of_particles, name, columns, name in listed.wrapped)
        group.fields[field], group.sources[field] = column, name
    return group


def _add(group: Group, name: str, column: Column) -> None:
    if name not in group.sources.values():
        group.fields[name], group.sources[name] = column, name


def _of_particles(name: str, columns: dict[str, Column], wraps: bool, read: Reader) -> OnePerJet:
    values = read(columns[name]).values
    if values.ndim > 1:
        return OnePerJet(values)
    lists = next((x for c in columns.values() if (x := read(c).values).ndim > 1), None)
    if lists is not None and not wraps:
        raise ValueError(
            f"{name!r} has one value for each jet, among variables of particles. To repeat it for "
            "each of them, give its group pad_mode: wrap."
        )
    counts = np.ones(len(values), np.int64) if lists is None else lengths(lists)
    return OnePerJet(ak.unflatten(values.repeat(counts), counts))


@dataclass(frozen=True)
class _Masked:
    """A :class:`Convention`. Masked particles are dropped, yet count towards the length."""

    name: str
    column: Column
    length: int

    def __call__(self, particles: Collection, jet_values: Callable[[Column], Any]) -> Collection:
        lists, counts = jet_values(self.column), particles.counts
        if lists.ndim != 2 or not np.array_equal(lengths(lists), counts):
            raise ValueError(f"The mask {self.name!r} must have a value for each of its particles.")
        mask = np.ma.filled(ak.to_numpy(ak.flatten(lists)), 0)
        if not np.isin(mask, (0, 1)).all():
            raise ValueError(f"The mask {self.name!r} has values other than 0 and 1.")
        within = ranges(np.zeros_like(counts), counts) < self.length
        jet = np.repeat(np.arange(len(counts)), counts)
        has_gaps = np.bincount(jet, within & (mask == 0), len(counts)) > 0
        return particles.keep_particles((mask == 1) & (within | ~has_gaps[jet]))


def _kept(table: Table, request: Request, variables: Variables) -> list[str]:
    defined = [name for name in request.keep if name in variables.definitions]
    stored = [name for name in request.keep if name not in defined]
    return defined + replace(request, keep=stored).kept(table)


def _owner(table: Table, variables: Variables, name: str) -> str | None:
    """The collection whose variables begin as this one does, if it has a list for each jet."""
    owners = [
        collection
        for collection, listed in variables.configured.collections.items()
        if name.partition("_")[0] in {other.partition("_")[0] for other in listed.fields}
    ]
    return (
        owners[0] if owners and variables.values(Reader(table, range(0)), name).ndim > 1 else None
    )


def _labels(variables: Variables) -> Column | None:
    configured = variables.configured
    names = configured.classes or configured.targets
    if not names or (configured.labels == "optional" and any(map(variables.lacking, names))):
        return None
    variables.require(names)
    if configured.classes:
        return partial(_classes, variables, names, configured.labels == "complete")
    return partial(_targets, variables, names)


def _of_jets(variables: Variables, names: Sequence[str], read: Reader) -> np.ndarray:
    columns = [read(variables(name)).values for name in names]
    if lists := [name for name, x in zip(names, columns, strict=True) if x.ndim > 1]:
        raise ValueError(f"{lists} must have one value for each jet.")
    return np.ma.stack(columns, axis=1)


def _classes(variables: Variables, names: Sequence[str], complete: bool, read: Reader) -> OnePerJet:
    found = names_of(np.ma.filled(_of_jets(variables, names, read), 0), names)
    if not complete:
        found = np.ma.masked_array(np.where(np.ma.getmask(found), UNLABELLED, np.ma.getdata(found)))
    return OnePerJet(found)


def _targets(variables: Variables, names: Sequence[str], read: Reader) -> OnePerJet:
    values = _of_jets(variables, names, read)
    if variables.configured.labels == "complete":
        values = np.ma.masked_invalid(values)
    elif np.ma.is_masked(values):
        values = np.ma.masked_array(np.ma.filled(values.astype(np.float64), np.nan))
    return OnePerJet(values if len(names) > 1 else values[:, 0])
