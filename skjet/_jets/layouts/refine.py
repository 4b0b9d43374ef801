"""A recognised layout with the user's ``fields``, ``keep`` and units. They never replace it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import awkward as ak
import numpy as np

from skjet._jets.axis import axis_quantity, raw_factor_prefix
from skjet._jets.fields import (
    KINEMATIC,
    MASK,
    PARTICLE_FIELDS,
    canonical_name,
    canonical_particle_names,
    has_momentum,
    is_broken_momentum,
    is_truth,
    may_be_position,
    missing_momentum_fields,
    plain_spelling,
)
from skjet._jets.flat import COLLECTION
from skjet._jets.layouts.generic import is_canonical
from skjet._jets.layouts.layout import Column, Group, Layout, Offer, Reader
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table

_MASKS = (MASK, "valid")


def refine(table: Table, layout: Layout, request: Request) -> Layout:
    groups, per_jet = dict(layout.collections), dict(layout.per_jet)
    kept: dict[str, list[str]] = {name: [] for name in groups}
    for column in request.kept(table):
        owners = [name for name, group in groups.items() if column in group.offered]
        if not owners and _offer(table, groups[COLLECTION], column):
            owners = [COLLECTION]
        for name in owners:
            kept[name].append(column)
        if not owners and column not in per_jet.values():
            per_jet[column] = column
    for name, group in groups.items():
        mapped: dict[str, str | None] = {}
        for field, source in request.mapped(table, name).items():
            if source is None:
                if name != COLLECTION or not (alike := _alike(field, per_jet)):
                    mapped[field] = source
                else:
                    per_jet = {n: column for n, column in per_jet.items() if n not in alike}
            elif _offer(table, group, source):
                mapped[field] = source
            elif name == COLLECTION and _is_of_jets(table, layout, field, source):
                per_jet = _without_other_spellings(per_jet, field) | {field: source}
            else:
                raise ValueError(
                    f"{source!r} cannot be the field {field!r}: it is not a column of the "
                    f"particles {group.prefix!r}, which have {list(group.offered)[:40]}."
                )
        groups[name] = choose_fields(table, group, name == COLLECTION, kept[name], mapped)
    _check_raw_factor(layout, per_jet, request)
    if clash := sorted(groups.keys() & per_jet.keys()):
        raise ValueError(f"{clash[0]!r} is a field of the jets. Give the collection another name.")
    units = replace(
        layout.units,
        momentum=request.momentum_unit or layout.units.momentum,
        length=request.length_unit or layout.units.length,
    )
    return replace(layout, collections=groups, per_jet=per_jet, units=units)


def choose_fields(
    table: Table, group: Group, is_main: bool, kept: list[str], mapped: dict[str, str | None]
) -> Group:
    """The group with its ``fields`` and ``sources``."""
    usual = usual_columns(table, group, is_main)
    offers = {c: offer for c in (*usual, *kept) if (offer := _offer(table, group, c))}
    if has_momentum([*(offers[c].field for c in usual if c in offers), *mapped]):
        # Keeping a column must not change the momentum.
        for source in [
            c for c in offers if c not in usual and canonical_name(offers[c].field) in KINEMATIC
        ]:
            offer = offers.pop(source)
            if source not in mapped.values() and source != offer.field:
                offers[source] = Offer(source, offer.column)
    given = [field for field, column in mapped.items() if column]
    names = _names([*(offer.field for offer in offers.values()), *given], is_main)
    replaced = {names[field] for field in given}
    for field in mapped.keys() - given:
        replaced |= {names[n] for n in _alike(field, names)} or {canonical_name(field)}
        replaced |= {MASK} if field.lower() in _MASKS else set()
    if any(names[field] in ("E", "mass") for field, column in mapped.items() if column):
        replaced |= {"E", "mass"}  # or a stored energy would override the user's mass
    fields: dict[str, Column] = {}
    sources: dict[str, str] = {}
    for source, (field, column) in offers.items():
        name = names[field]
        if name in replaced or fields.get(name) == column:
            continue
        if name in fields:
            column = partial(_agreeing, name, (fields[name], column), (sources[name], source))
        fields[name], sources[name] = column, sources.get(name, source)
    for field, chosen in mapped.items():
        if chosen is not None and (offer := _offer(table, group, chosen)):
            fields[names[field]], sources[names[field]] = offer.column, chosen
    if has_momentum(fields) and not fields.keys() & {"px", "pt"}:
        magnitude = next(name for name in fields if name.lower() == "p")
        angle = "theta" if "theta" in fields else "eta"
        fields["pt"] = partial(_transverse, fields.pop(magnitude), angle, fields[angle])
        sources["pt"] = sources.pop(magnitude)
    group = replace(group, fields=fields, sources=sources)
    if not has_momentum(fields):
        _check_without_momentum(table, group)
    return group


def _offer(table: Table, group: Group, column: str) -> Offer | None:
    if column in group.offered:
        return group.offered[column]
    return Offer(column, column) if table.depth(column) == group.depth else None


def usual_columns(table: Table, group: Group, is_main: bool) -> list[str]:
    """Of a file's constituents, the fields that the features know. Of others, all but truth."""
    if group.usual is not None:
        return list(group.usual)
    fields = [offer.field for offer in group.offered.values()]
    if table.in_memory or is_canonical(table):
        return list(group.offered)
    if not is_main or not has_momentum(fields):
        return [column for column, offer in group.offered.items() if not is_truth(offer.field)]
    names = _names(fields, is_main)
    known = {*PARTICLE_FIELDS, MASK, *(() if {"px", "pt"} & set(names.values()) else "pP")}
    return [column for column, offer in group.offered.items() if names[offer.field] in known]


def _alike(field: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if plain_spelling(name) == plain_spelling(field)]


def _check_raw_factor(before: Layout, per_jet: dict[str, Column], request: Request) -> None:
    """A raw factor belongs to the pT that is stored with it."""
    factors = [name for name in per_jet if raw_factor_prefix(name) is not None]
    if not factors or any(raw_factor_prefix(name) is not None for name in request.fields):
        return
    scales = [n for n in before.per_jet if axis_quantity(n)[1] in ("pt", "px", "py")]
    for name, column in per_jet.items():
        is_scale = axis_quantity(name)[1] in ("pt", "px", "py")
        if is_scale and scales and column not in [before.per_jet[n] for n in scales]:
            raise ValueError(
                f"{per_jet[factors[0]]!r} takes the correction out of {before.per_jet[scales[0]]!r}"
                f", and may not fit {column!r}. To have that column beside the jet's momentum, "
                f"list it in keep= instead. Or else name its own factor in fields=, under "
                f"{factors[0]!r}; None says that it has none."
            )


def _names(fields: list[str], is_main: bool) -> dict[str, str]:
    """A field that bears skjet's own name leaves other spellings theirs, as d0 does dxy."""
    in_context = has_momentum(fields) and (is_main or not may_be_position(fields))
    names = (
        canonical_particle_names(fields) if in_context else {f: canonical_name(f) for f in fields}
    )
    for field, name in names.items():
        if field.lower() in _MASKS:
            names[field] = MASK
        elif name in names and name not in KINEMATIC:
            names[field] = field
    return names


def _is_of_jets(table: Table, layout: Layout, field: str, column: str) -> bool:
    """A particle's field must not turn into a jet's, nor another collection's pass for either."""
    if layout.jets is None:
        return table.depth(column) == 1
    return table.depth(column) <= 2 and canonical_name(field) not in (*PARTICLE_FIELDS, MASK)


def _without_other_spellings(per_jet: dict[str, Column], field: str) -> dict[str, Column]:
    if (meaning := axis_quantity(field))[1] is None:
        return per_jet
    return {n: column for n, column in per_jet.items() if n == field or axis_quantity(n) != meaning}


def _agreeing(
    name: str, columns: tuple[Column, Column], sources: tuple[str, str], read: Reader
) -> ak.Array:
    first, second = map(read, columns)
    if ak.any((first != second) & (first == first)):
        raise ValueError(
            f"The field {name} is ambiguous: {sources[0]!r} and {sources[1]!r} differ. Drop or "
            "rename one of them, or choose with fields= when reading a file."
        )
    return first


def _transverse(magnitude: Column, name: str, angle: Column, read: Reader) -> ak.Array:
    p, x = (ak.values_astype(read(column), np.float64) for column in (magnitude, angle))
    return p * np.sin(x) if name == "theta" else p / np.cosh(x)


def _check_without_momentum(table: Table, group: Group) -> None:
    if not group.vouched or is_broken_momentum(group.fields) or not group.fields.keys() - {MASK}:
        missing = missing_momentum_fields(group.fields)
        columns = [f"{group.prefix}_{name}".lstrip("_") for name in missing]
        raise ValueError(
            f"The particles lack {' and '.join(map(repr, missing))}: {columns} would go with "
            f"{list(group.sources.values())}. Provide px, py, pz or pt, eta (or rapidity), phi, "
            "optionally with energy or mass."
            + ("" if table.in_memory else " If they have other names, pass fields=.")
        )
    if MASK not in group.fields and _has_blank_slots(table, group):
        raise ValueError(
            f"{group.prefix!r} is padded, and has no momenta by which to tell the padding. Give it "
            "a field 'mask' that is false there."
        )


def _has_blank_slots(table: Table, group: Group) -> bool:
    read = Reader.probe(table, group.anchor)
    if not ak.to_layout(read(group.anchor)).purelist_isregular:
        return False
    columns = [ak.to_numpy(read(c)) for c in group.fields.values() if isinstance(c, str)]
    shape = min((x.shape for x in columns), key=len)
    blank = [np.nan_to_num(x) == 0 for x in columns if x.shape == shape and x.dtype.kind == "f"]
    return bool(blank) and bool(np.ma.filled(np.ma.all(np.ma.stack(blank), axis=0), False).any())
