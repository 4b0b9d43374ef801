"""Columns that are named after what they hold, as in JetClass, or that the user has mapped."""

from collections import defaultdict

from skjet._jets.collection import group_by_prefix
from skjet._jets.fields import (
    KINEMATIC,
    PARTICLE_FIELDS,
    canonical_name,
    canonical_particle_names,
    has_momentum,
    is_truth,
    missing_momentum_fields,
)
from skjet.io._layouts.layout import Column, Layout, Request, choose_collection
from skjet.io._tables import Table

_JET_PREFIXES = ("jet", "jets", "fjet", "fatjet")
_MASKS = ("mask", "valid")


def recognise(table: Table, request: Request) -> Layout:
    collections = particle_collections(table)
    names = list(collections)
    chosen = choose_collection(request.collection, names, [n for n in names if not is_truth(n)])
    columns, kept = collections[chosen], request.kept(table)
    particles: dict[str, Column] = {}
    for given, name in canonical_particle_names(columns).items():
        if given.lower() in _MASKS:
            particles["mask"] = columns[given]
        elif name in PARTICLE_FIELDS or columns[given] in kept:
            particles[given if name in particles else name] = columns[given]
    anchor = next(str(particles[name]) for name in ("px", "pt") if name in particles)
    per_jet = _jet_columns(table, chosen, table.depth(anchor) - 1)
    return _layout(table, request, anchor, particles, per_jet)


def mapped(table: Table, request: Request) -> Layout:
    columns = {name: table.require(column) for name, column in (request.fields or {}).items()}
    depths = {name: table.depth(column) for name, column in columns.items()}
    deepest = [name for name in columns if depths[name] == max(2, *depths.values())]
    names = canonical_particle_names(deepest)
    if missing := missing_momentum_fields(names.values()):
        raise ValueError(
            f"fields lacks a column of particles for {' and '.join(missing)}. Map px, py, pz or "
            "pt, eta, phi, as in fields={'pt': 'trk_pt', ...}."
        )
    particles: dict[str, Column] = {names[name]: columns[name] for name in deepest}
    per_jet: dict[str, Column] = {n: c for n, c in columns.items() if n not in deepest}
    return _layout(table, request, columns[deepest[0]], particles, per_jet)


def particle_collections(table: Table) -> dict[str, dict[str, str]]:
    """The most deeply nested groups of columns that have momenta: field -> column, by prefix."""
    by_depth: dict[int, dict[str, dict[str, str]]] = defaultdict(dict)
    for prefix, columns in group_by_prefix(table.names).items():
        known = canonical_particle_names(columns)
        momenta = [columns[given] for given, name in known.items() if name in KINEMATIC]
        if (depth := max(map(table.depth, momenta), default=0)) > 1:
            by_depth[depth][prefix] = {n: c for n, c in columns.items() if table.depth(c) == depth}
    found = by_depth[max(by_depth, default=0)]
    complete = {prefix: columns for prefix, columns in found.items() if has_momentum(columns)}
    lacking = [prefix for prefix in found if prefix not in complete and not is_truth(prefix)]
    if lacking and all(map(is_truth, complete)):  # truth must not stand in for a damaged collection
        names = missing_momentum_fields(canonical_particle_names(found[lacking[0]]).values())
        missing = [f"{lacking[0]}_{name}".lstrip("_") for name in names]
        raise ValueError(f"It lacks the columns {missing}. If they have other names, pass fields=.")
    if complete:
        return complete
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
    jets = None
    if depth == 3:  # a short column counts the jets as well as a long one does
        jets = next((c for c in per_jet.values() if table.depth(str(c)) == 2), anchor)
    return Layout("named columns", anchor, particles, per_jet, units=request.units(), jets=jets)
