"""Collections of columns that share a prefix, and what their names say that they are."""

import re
from collections import defaultdict

from skjet._jets.fields import (
    KINEMATIC,
    canonical_particle_names,
    has_momentum,
    has_relative_angles,
    is_truth,
    may_be_position,
)
from skjet._jets.flat import COLLECTION
from skjet._jets.layouts.table import Table, normalised

#: A collection's columns by field.
Columns = dict[str, str]

_JETS = re.compile(
    r"(?!.*sub).*jets?([_.]?(ak|r|puppi|chs|aux|dyn|momentum|p4|\d))*", re.IGNORECASE
)
# They have momenta but are seldom a jet's constituents, and so are taken for those only by name.
_OBJECTS = re.compile(
    r"(sv|vertex|vertices|subjet|muon|electron|photon|tau|lepton)s?", re.IGNORECASE
)


def find_groups(table: Table) -> dict[str, Columns]:
    """Lists with some of a momentum, by prefix. Columns without a prefix form the group ``""``.

    One that lacks a part of its momentum is found too, so that an error can name what it lacks.
    """
    suffixes = defaultdict(set)
    # Beside the constituents, sv.sv_px is a field of sv, and begins no collection of its own.
    are_records = any(name.startswith(f"{COLLECTION}.") for name in table.names)
    for name in table.names:
        dot = name.rfind(".")
        last = dot if are_records and dot > 0 else max(dot, name.rfind("_"))
        for split in {dot, last} - {-1, 0}:
            suffixes[name[:split]].add(name[split + 1 :])
    prefixes = [p for p, fields in suffixes.items() if _n_components(fields) > 1 or p == COLLECTION]
    complete = {prefix for prefix in prefixes if has_momentum(suffixes[prefix])}
    starts = {prefix: _starts(table, prefix) for prefix in prefixes}
    groups: dict[str, Columns] = defaultdict(dict)
    for name in table.names:
        owners = [prefix for prefix in prefixes if name.startswith(starts[prefix])]
        prefix = max(
            [owner for owner in owners if owner in complete] or owners, key=len, default=""
        )
        if prefix or "." not in name:
            groups[prefix][name[len(prefix) + 1 :] if prefix else name] = name
    found = {prefix: lists for prefix, c in groups.items() if (lists := _lists(table, prefix, c))}
    if "" in found and len(found) > 1 and not has_momentum(found[""]):
        del found[""]  # stray columns such as a list of masses
    return found


def named_group(table: Table, groups: dict[str, Columns], prefix: str, depth: int = 2) -> Columns:
    """The lists with a prefix that the user has named, which need no momentum."""
    prefix = prefix.rstrip("_.")
    alike = [name for name in groups if normalised(name) == normalised(prefix)]
    if alike:
        return groups[prefix if prefix in alike else alike[0]]
    taken = {c for p, columns in groups.items() if len(p) > len(prefix) for c in columns.values()}
    columns = table.with_prefix(prefix)
    columns = {field: c for field, c in columns.items() if c[len(prefix)] == "."} or columns
    return {field: c for field, c in columns.items() if c not in taken and table.depth(c) >= depth}


def anchor_of(table: Table, columns: Columns) -> str:
    """A momentum's column if there is one; or else the least nested, as others hold vectors."""
    names = canonical_particle_names(columns)
    momenta = [columns[field] for field, name in names.items() if name in ("px", "pt")]
    return momenta[0] if momenta else min(columns.values(), key=table.depth)


def are_jets(prefix: str) -> bool:
    return bool(_JETS.fullmatch(prefix))


def may_be_constituents(prefix: str, columns: Columns) -> bool:
    return not (
        is_truth(prefix)
        or are_jets(prefix)
        or _OBJECTS.fullmatch(prefix)
        or may_be_position(columns)
    )


def _starts(table: Table, prefix: str) -> str:
    """A record's fields are its own, so ``tracks`` does not take in ``tracks_loose``."""
    is_record = any(name.startswith(f"{prefix}.") for name in table.names)
    return f"{prefix}." if is_record else f"{prefix}_"


def _n_components(fields: set[str]) -> int:
    names = canonical_particle_names(fields).values()
    return sum(name in KINEMATIC for name in names) + 2 * has_relative_angles(fields)


def _lists(table: Table, prefix: str, columns: Columns) -> Columns:
    """The columns that are nested as deeply as the momenta, if those are lists."""
    names = canonical_particle_names(columns)
    momenta = [
        columns[field]
        for field, name in names.items()
        if name in KINEMATIC or has_relative_angles([field]) or name in ("p", "P")
    ]
    depth = max(map(table.depth, momenta), default=2 * (prefix == COLLECTION))
    return {f: c for f, c in columns.items() if table.depth(c) >= depth} if depth > 1 else {}
