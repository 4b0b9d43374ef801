"""Columns that are named after what they hold, as in JetClass, or that the user has mapped."""

from dataclasses import replace
from functools import partial

import awkward as ak
import numpy as np

from skjet._jets.axis import axis_quantity, is_of_axis
from skjet._jets.fields import (
    KINEMATIC,
    MASK,
    canonical_name,
    canonical_particle_names,
    has_momentum,
    has_relative_angles,
    is_broken_momentum,
    may_be_position,
    missing_momentum_fields,
    plain_spelling,
)
from skjet._jets.flat import COLLECTION, RECORD_NAME
from skjet._jets.layouts import cms
from skjet._jets.layouts.groups import (
    Columns,
    anchor_of,
    are_jets,
    find_groups,
    may_be_constituents,
    named_group,
)
from skjet._jets.layouts.layout import Column, Group, Layout, Offer, Reader, stored
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table, normalised
from skjet._jets.schema import PARAMETER, parse_schema

NAME = "named columns"
_JET_PREFIXES = ("jet", "jets", "fjet", "fatjet")


def is_canonical(table: Table) -> bool:
    """Whether these are jets as skjet gives them, in whose units and under whose names."""
    return any(name.startswith(f"{COLLECTION}.") for name in table.names)


def recognise(table: Table, request: Request, default: str | None = None) -> Layout:
    """``default`` is the collection that a format has for the constituents."""
    groups = find_groups(table)
    mapped = {name: column for name, column in request.mapped(table).items() if column}
    depth = max(map(table.depth, mapped.values()), default=0)
    own = {name: column for name, column in mapped.items() if table.depth(column) == depth > 1}
    whole = has_momentum(own) and default is None
    if whole:
        main = _rest_of_the_momentum(table, own)
        doubt = _check_rows(table, groups, main.prefix) if main.depth == 2 else None
    else:
        prefix = request.collection or default or _owner(groups, own)
        doubt = _check_rows(table, groups, prefix)
        main = _main_group(table, request, groups, prefix)
    assert main.depth
    if main.depth > 3:
        raise ValueError(f"{main.anchor!r} is nested more deeply than events × jets × particles.")
    if whole:
        per_jet = _rest_of_the_axis(table, main, mapped.keys() - own.keys())
    else:
        per_jet = _jet_columns(table, main.prefix, main.depth - 1)
    others = {
        name: other_group(table, groups, prefix, main.depth)
        for name, prefix in request.other_collections.items()
    }
    taken = {
        c for group in others.values() if main.anchor not in group.offered for c in group.offered
    }
    main = replace(main, offered={c: x for c, x in main.offered.items() if c not in taken})
    layout = Layout(NAME, {COLLECTION: main} | others, per_jet, doubt=doubt)
    if main.depth == 3:
        layout = _in_events(table, layout)
    elif not table.in_memory:
        layout = _as_saved(table, groups, layout, everything=is_canonical(table) and not whole)
    return cms.with_conventions(table, layout, request)


def other_group(table: Table, groups: dict[str, Columns], prefix: str, depth: int) -> Group:
    columns = named_group(table, groups, prefix, depth)
    if not columns:
        raise ValueError(
            f"No columns with the prefix {prefix!r} have a list for each jet. The collections with "
            f"momenta or angles are {[name for name in groups if name]}."
        )
    group = _group(table, prefix, columns)
    if group.depth != depth:
        raise ValueError(f"{prefix!r} does not have a list for each jet, as the constituents do.")
    return replace(group, vouched=True)


def _group(table: Table, prefix: str, columns: Columns) -> Group:
    anchor = anchor_of(table, columns)
    schema = parse_schema(table.parameter(prefix, PARAMETER))
    return Group(prefix, anchor, stored(columns), depth=table.depth(anchor), schema=schema)


def _main_group(
    table: Table, request: Request, groups: dict[str, Columns], prefix: str | None
) -> Group:
    vouched = prefix is not None
    if prefix is None:
        others = {normalised(other) for other in request.other_collections.values()}
        left = {name: columns for name, columns in groups.items() if normalised(name) not in others}
        prefix = _choose(table, left)
    if not (columns := named_group(table, groups, prefix)):
        raise ValueError(f"There is no collection {prefix!r}. {_choices(table, groups)}")
    group = _group(table, prefix, columns)
    has_mask = any(field.lower() in (MASK, "valid") for field in columns)
    if not has_mask and (mask := table.find(MASK, "valid")) and table.depth(mask) == group.depth:
        group = replace(group, offered=group.offered | {mask: Offer(MASK, mask)})
    return replace(group, vouched=vouched or prefix == COLLECTION)


def _owner(groups: dict[str, Columns], mapped: Columns) -> str | None:
    """The collection whose momentum the user's mapping completes."""
    momenta = [column for name, column in mapped.items() if canonical_name(name) in KINEMATIC]
    owners = [p for p, columns in groups.items() if p and set(momenta) & set(columns.values())]
    return owners[0] if len(owners) == 1 else None


def _choose(table: Table, groups: dict[str, Columns]) -> str:
    if COLLECTION in groups:
        return COLLECTION
    likely = _likely(table, groups)
    if len(complete := [name for name in likely if has_momentum(groups[name])]) == 1:
        return complete[0]
    if len(likely) == 1:
        fields = groups[likely[0]]
        if is_broken_momentum(map(canonical_name, fields)) or not has_relative_angles(fields):
            return likely[0]  # to be told what it lacks
    if len(groups) == 1 and not likely:
        ((name, columns),) = groups.items()
        if are_jets(name) or (table.in_memory and not (name and may_be_position(columns))):
            return name
    if table.in_memory and list(groups) == [""]:
        return ""
    raise ValueError(_choices(table, groups))


def _likely(table: Table, groups: dict[str, Columns]) -> list[str]:
    """Of an event's collections, only those that have a list for each jet."""
    depths = {name: table.depth(anchor_of(table, columns)) for name, columns in groups.items()}
    deepest = [name for name, depth in depths.items() if depth == max(depths.values())]
    return [name for name in deepest if may_be_constituents(name, groups[name])]


def _choices(table: Table, groups: dict[str, Columns]) -> str:
    """What to pass instead. It never suggests what is unlikely to be a jet's constituents."""
    if likely := _likely(table, groups):
        return (
            f"It is not certain which collection holds the constituents, of {likely}. Name one, "
            f"as in collection={likely[0]!r}, and any further ones in other_collections=."
        )
    if table.in_memory and all(table.depth(name) < 2 for name in table.names):
        return (
            f"None of the fields {table.names[:40]} holds a list of particles per jet. If these "
            "are the particles of one jet, wrap them as an array of one jet: X[np.newaxis]."
        )
    found = f"None of the columns {table.names[:40]} are known as particles' momenta."
    if groups:
        found = (
            f"The collections {list(groups)} are truth, other objects or may be positions, and no "
            "other columns are known as particles' momenta."
        )
    if table.in_memory:
        return f"{found} Rename those of the constituents to px, py, pz or pt, eta, phi."
    return (
        f"{found} If the constituents have other names, map them, as in "
        "fields={'pt': 'trk_pt', 'eta': 'trk_eta', 'phi': 'trk_phi'}."
    )


def _check_rows(table: Table, groups: dict[str, Columns], prefix: str | None) -> str | None:
    """Refuse events without constituents; or give the error, where only the values can tell."""
    lists = [name for name, columns in groups.items() if are_jets(name) and has_momentum(columns)]
    if not lists or is_canonical(table):
        return None
    depths = {name: table.depth(anchor_of(table, columns)) for name, columns in groups.items()}
    named = [depth for name, depth in depths.items() if name.lower() == (prefix or "").lower()]
    if max(named if prefix and named else depths.values()) > 2:
        return None
    if any(
        (pt := table.find(f"{p}_pt", f"{p}_px", f"{p}pt", f"{p}px")) and table.depth(pt) == 1
        for p in _JET_PREFIXES
    ):
        return None
    message = (
        f"Its rows are events: {lists[:8]} are lists of jets, and nothing says which particles "
        "make up each jet. Produce it with the jets' constituents, as PFNano does for CMS."
    )
    alone = len(groups) == 1 if prefix is None else prefix.lower() == lists[0].lower()
    if len(lists) > 1 or not alone or table.find("luminosityBlock"):
        raise ValueError(message + cms.COFFEA * table.in_memory)
    return message


def _rest_of_the_momentum(table: Table, mapped: Columns) -> Group:
    """Beside a whole mapped momentum only its energy is looked for. Scores shift without it."""
    anchor = anchor_of(table, mapped)
    depth = table.depth(anchor)
    prefix = anchor[: max(anchor.rfind("_"), anchor.rfind("."), 0)]
    columns = table.with_prefix(prefix) if prefix else {name: name for name in table.names}
    columns = {field: column for field, column in columns.items() if table.depth(column) == depth}
    given = set(canonical_particle_names(mapped).values())
    wanted = {MASK, "valid", *(() if given & {"E", "mass"} else ("E", "mass"))}
    usual = tuple(column for field, column in columns.items() if canonical_name(field) in wanted)
    return Group(prefix, anchor, stored(columns), usual, depth)


def _rest_of_the_axis(table: Table, main: Group, mapped: set[str]) -> dict[str, Column]:
    assert main.depth
    given = {quantity for name in mapped if (quantity := axis_quantity(name)[1])}
    if not missing_momentum_fields(given) or (main.depth > 2 and not given):
        return {}  # in an event, other jets than these could bear the usual names
    found = _jet_columns(table, main.prefix, main.depth - 1)
    return {
        name: column
        for name, column in found.items()
        if axis_quantity(name)[1] not in (None, *given) or plain_spelling(name) == "jetrawfactor"
    }


def _jet_columns(table: Table, collection: str, depth: int) -> dict[str, Column]:
    """The jet's own columns, renamed to ``jet_<quantity>``."""
    groups = {}
    parent = normalised(collection).rpartition("_")[0]
    for prefix in filter(None, dict.fromkeys([parent, *_JET_PREFIXES])):
        columns = _of_jets(table, prefix).items()
        if group := {field: column for field, column in columns if table.depth(column) == depth}:
            groups[prefix] = group
    bare = [name for name in table.names if canonical_name(name) in KINEMATIC]
    if (y := table.find("y")) and missing_momentum_fields(map(canonical_name, bare)) == ["eta"]:
        bare.append(y)  # beside pt and phi it is the rapidity, not the label
    if group := {name: name for name in bare if table.depth(name) == depth}:
        raw = table.find("rawFactor")
        groups[""] = group | ({raw: raw} if raw else {})
    complete = [prefix for prefix, group in groups.items() if has_momentum(group)]
    if len(complete) > 1 and complete[0] != parent:
        if table.in_memory or collection == COLLECTION:
            return {}  # all ride along, and only a transformer that needs the axis objects
        raise ValueError(
            f"The jet axis is ambiguous among the prefixes {complete}. Map the momenta of both "
            "the particles and the jet with fields=."
        )
    chosen = groups[(complete or list(groups))[0]] if groups else {}
    if (
        complete
        and all("." in column for column in chosen.values())
        and not may_be_position(chosen)
    ):
        names = canonical_particle_names(chosen)  # a record that the vector package may have saved
        chosen = {names[n] if names[n] in KINEMATIC else n: column for n, column in chosen.items()}
    # As in memory, jetPt keeps its name, by which a model's features may know it.
    return {
        column if _is_joined(column, "jet") else f"jet_{_usual_spelling(name)}": column
        for name, column in chosen.items()
    }


def _of_jets(table: Table, prefix: str) -> Columns:
    """The columns with this prefix; of the axis, also those with no separator after it."""
    columns = table.with_prefix(prefix)
    have = {plain_spelling(canonical_name(field)) for field in columns}
    joined = {name[len(prefix) :]: name for name in table.names if _is_joined(name, prefix)}
    new = {f: c for f, c in joined.items() if plain_spelling(canonical_name(f)) not in have}
    return columns | new


def _is_joined(column: str, prefix: str) -> bool:
    of_axis = axis_quantity(column)[0] == prefix and is_of_axis(column)
    return of_axis and column[len(prefix)] not in "_."


def _usual_spelling(name: str) -> str:
    known = canonical_name(name)
    return "energy" if known == "E" else known if known in KINEMATIC else name


def _as_saved(table: Table, groups: dict[str, Columns], layout: Layout, everything: bool) -> Layout:
    """Jets that were in skjet before keep their events and, if still nested, all their fields."""
    places = {name: name for name in ("event_index", "jet_index") if name in table}
    if not everything:
        return replace(layout, per_jet=layout.per_jet | places)
    collections = dict(layout.collections)
    prefixes = {group.prefix for group in collections.values()}
    per_jet = {} if table.parameter("", "__record__") == RECORD_NAME else dict(layout.per_jet)
    for name in table.names:
        outer, dot, _ = name.partition(".")
        if any(name in group.offered for group in collections.values()) or outer in prefixes:
            continue
        if not dot or table.depth(name) == 1:
            per_jet |= {} if name in per_jet.values() else {name: name}
        elif outer not in collections and _are_flat(table, outer):
            collections[outer] = other_group(table, groups, outer, 2)
    return replace(layout, collections=collections, per_jet=per_jet)


def _are_flat(table: Table, records: str) -> bool:
    depths = {table.depth(name) for name in table.names if name.startswith(f"{records}.")}
    return depths == {2} or bool(table.parameter(records, PARAMETER))


def _in_events(table: Table, layout: Layout) -> Layout:
    main = layout.collections[COLLECTION]
    # A short column counts the jets as well as a long one does.
    jets = next((c for c in layout.per_jet.values() if table.depth(str(c)) == 2), main.anchor)
    slots, occupied = ak.to_layout(table.read(main.anchor, range(0))), None
    if slots.is_numpy or slots.is_regular:
        masks = [c for c, offer in main.offered.items() if offer.field.lower() in (MASK, "valid")]
        occupied = partial(_has_particles, masks[0] if masks else main.anchor)
    return replace(layout, jets=jets, occupied=occupied)


def _has_particles(column: Column, read: Reader) -> np.ndarray:
    return ak.to_numpy(ak.any(ak.nan_to_num(ak.fill_none(read(column), 0) * 1.0) != 0, axis=2))
