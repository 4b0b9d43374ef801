"""Columns that are named after what they hold, as in JetClass, or that the user has mapped."""

import re
from collections import defaultdict
from functools import partial

import awkward as ak
import numpy as np

from skjet._jets.axis import axis_quantity
from skjet._jets.collection import group_by_prefix
from skjet._jets.fields import (
    KINEMATIC,
    PARTICLE_FIELDS,
    canonical_name,
    canonical_particle_names,
    has_momentum,
    is_truth,
    may_be_position,
    missing_momentum_fields,
)
from skjet.io._layouts.layout import Column, Layout, Reader, Request, choose_collection
from skjet.io._tables import Table

_JET_PREFIXES = ("jet", "jets", "fjet", "fatjet")
_MASKS = ("mask", "valid")
# Collections with momenta that are seldom a jet's constituents, and so are read only by name.
_OBJECTS = re.compile(
    r"(sv|(fat|f|sub)?jet|muon|electron|photon|tau|lepton)s?(ak)?\d*", re.IGNORECASE
)


def recognise(table: Table, request: Request) -> Layout:
    """``request.fields`` adds to what is recognised, or to less if it has a whole momentum."""
    mapped = {name: table.require(column) for name, column in (request.fields or {}).items()}
    depth = max(map(table.depth, mapped.values()), default=0)
    deepest = [name for name, column in mapped.items() if table.depth(column) == depth > 1]
    particles: dict[str, Column] = {}
    per_jet: dict[str, Column] = {}
    if has_momentum(deepest):
        anchor = mapped[deepest[0]]
        particles, per_jet = _rest_of_the_momenta(table, mapped, deepest)
    else:
        particles, per_jet = _by_name(table, request)
        anchor = next(str(particles[name]) for name in ("px", "pt") if name in particles)
    own = [name for name, column in mapped.items() if table.depth(column) == table.depth(anchor)]
    names = canonical_particle_names([*particles, *own])
    particles |= {names[name]: mapped[name] for name in own}
    per_jet |= {name: column for name, column in mapped.items() if name not in own}
    return _layout(table, request, anchor, particles, per_jet)


def _rest_of_the_momenta(
    table: Table, mapped: dict[str, str], own: list[str]
) -> tuple[dict[str, Column], dict[str, Column]]:
    """The particles' energy and the jet's momentum, unless mapped. Scores shift without them."""
    known = canonical_particle_names(own)
    anchor = next(mapped[name] for name in own if known[name] in ("px", "pt"))
    prefix, depth = anchor.replace(".", "_").rpartition("_")[0], table.depth(anchor)
    particles: dict[str, Column] = {}
    for column in table.names if not {"E", "mass"} & set(known.values()) else ():
        start, _, name = column.replace(".", "_").rpartition("_")
        if (
            start == prefix
            and canonical_name(name) in ("E", "mass")
            and table.depth(column) == depth
        ):
            particles[canonical_name(name)] = column
    given = {
        quantity for name in mapped if name not in own and (quantity := axis_quantity(name)[1])
    }
    if not missing_momentum_fields(given) or (depth > 2 and not given):
        return particles, {}  # in an event, other jets than these could bear the usual names
    found = _jet_columns(table, prefix, depth - 1)
    return particles, {n: c for n, c in found.items() if axis_quantity(n)[1] not in (None, *given)}


def _by_name(table: Table, request: Request) -> tuple[dict[str, Column], dict[str, Column]]:
    collections = particle_collections(table)
    likely = [
        name
        for name, columns in collections.items()
        if not (is_truth(name) or _OBJECTS.fullmatch(name) or may_be_position(columns))
    ]
    chosen = choose_collection(request.collection, list(collections), likely)
    columns, kept = collections[chosen], request.kept(table)
    if missing := missing_momentum_fields(canonical_particle_names(columns).values()):
        missing = [f"{chosen}_{name}".lstrip("_") for name in missing]
        raise ValueError(f"It lacks the columns {missing}. If they have other names, pass fields=.")
    particles: dict[str, Column] = {}
    for given, name in canonical_particle_names(columns).items():
        if given.lower() in _MASKS:
            particles["mask"] = columns[given]
        elif name in PARTICLE_FIELDS or columns[given] in kept:
            particles[given if name in particles else name] = columns[given]
    depth = table.depth(next(iter(columns.values())))
    if (mask := table.find(*_MASKS)) and table.depth(mask) == depth:
        particles.setdefault("mask", mask)
    return particles, _jet_columns(table, chosen, depth - 1)


def particle_collections(table: Table) -> dict[str, dict[str, str]]:
    """The most deeply nested groups with some of a momentum: field -> column, by prefix."""
    by_depth: dict[int, dict[str, dict[str, str]]] = defaultdict(dict)
    for prefix, columns in group_by_prefix(table.names).items():
        known = canonical_particle_names(columns)
        momenta = [columns[given] for given, name in known.items() if name in KINEMATIC]
        if (depth := max(map(table.depth, momenta), default=0)) > 1:
            by_depth[depth][prefix] = {n: c for n, c in columns.items() if table.depth(c) == depth}
    found = by_depth[max(by_depth, default=0)]
    if "" in found and len(found) > 1 and not has_momentum(found[""]):
        del found[""]  # stray columns such as a list of masses
    if found:
        return found
    raise ValueError(
        f"None of its columns, {table.names[:40]}, are known as particles' momenta. Map them, as "
        "in fields={'pt': 'trk_pt', 'eta': 'trk_eta', 'phi': 'trk_phi'}."
    )


def _jet_columns(table: Table, collection: str, depth: int) -> dict[str, Column]:
    """The jet's own columns, renamed to ``jet_<quantity>``."""
    groups = {}
    parent = collection.replace(".", "_").rpartition("_")[0]
    for prefix in dict.fromkeys([parent.lower(), *_JET_PREFIXES]):
        starts = (f"{prefix}_", f"{prefix}.")
        names = [name for name in table.names if prefix and name.lower().startswith(starts)]
        if group := {n[len(prefix) + 1 :]: n for n in names if table.depth(n) == depth}:
            groups[prefix] = group
    bare = [name for name in table.names if canonical_name(name) in KINEMATIC]
    if (y := table.find("y")) and sorted(missing_momentum_fields(map(canonical_name, bare))) == [
        "eta"
    ]:
        bare.append(y)  # beside pt and phi it is the rapidity, not the label
    if group := {name: name for name in bare if table.depth(name) == depth}:
        groups[""] = group
    complete = [prefix for prefix, group in groups.items() if has_momentum(group)]
    if len(complete) > 1 and complete[0] != parent.lower():
        raise ValueError(f"The jet axis is ambiguous among the prefixes {complete}. Pass fields=.")
    columns = groups[(complete or list(groups))[0]] if groups else {}
    return {f"jet_{_usual_spelling(name)}": column for name, column in columns.items()}


def _usual_spelling(name: str) -> str:
    known = canonical_name(name)
    return "energy" if known == "E" else known if known in KINEMATIC else name


def _layout(
    table: Table,
    request: Request,
    anchor: str,
    particles: dict[str, Column],
    per_jet: dict[str, Column],
) -> Layout:
    depth, used = table.depth(anchor), [*particles.values(), *per_jet.values()]
    if depth > 3:
        raise ValueError(f"{anchor!r} is nested more deeply than events × jets × particles.")
    for column in request.kept(table):
        if column not in used:
            (particles if table.depth(column) == depth else per_jet)[column] = column
    jets: Column | None = None
    occupied = None
    if depth == 3:  # a short column counts the jets as well as a long one does
        jets = next((c for c in per_jet.values() if table.depth(str(c)) == 2), anchor)
        slots = ak.to_layout(table.read(anchor, range(0)))
        if slots.is_numpy or slots.is_regular:
            occupied = partial(_has_particles, particles.get("mask", anchor))
    units = request.units()
    return Layout(
        "named columns", anchor, particles, per_jet, units=units, jets=jets, occupied=occupied
    )


def _has_particles(column: Column, read: Reader) -> np.ndarray:
    return ak.to_numpy(ak.any(ak.nan_to_num(ak.fill_none(read(column), 0) * 1.0) != 0, axis=2))
