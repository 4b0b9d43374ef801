"""Find the constituents among an array's fields and read them into flat buffers."""

import re
from collections import defaultdict
from collections.abc import Collection

import awkward as ak
import numpy as np
from awkward.contents import Content

from skjet._jets.fields import (
    GEOMETRIC,
    KINEMATIC,
    canonical_particle_names,
    has_momentum,
    is_truth,
    may_be_position,
)
from skjet._jets.flat import COLLECTION

_PREFIX = re.compile(r"(.+)[_.]([^_.]+)")
BROADCAST = (
    "The jets' own fields have been repeated for each particle, as ak.zip does by default. Pass "
    "depth_limit=1 to ak.zip."
)

# Field name within the collection -> (name in the user's array, one list per jet)
Columns = dict[str, tuple[str, Content]]


def split_fields(layout: Content, collection: str | None) -> tuple[Columns, dict[str, Content]]:
    """Separate the constituents' columns from the fields that ride along with each jet."""
    layout = _without_missing_jets(layout, "X")
    if layout.purelist_depth > 1:
        if COLLECTION in layout.fields and layout[COLLECTION].minmax_depth == (2, 2):
            raise ValueError(BROADCAST)
        return nested_columns(layout, ""), {}
    fields = {name: layout[name] for name in layout.fields}
    nested = {
        name: nested_columns(column, f"{name}.")
        for name, column in fields.items()
        if column.fields and column.minmax_depth[1] > 1
    }
    jagged = {n: c for n, c in fields.items() if not c.fields and c.minmax_depth[1] > 1}
    candidates = {
        prefix: {field: (name, jagged[name]) for field, name in names.items()}
        for prefix, names in group_by_prefix(jagged).items()
    } | nested
    chosen = _choose(candidates, collection, layout)
    if chosen and chosen not in (*nested, collection) and may_be_position(candidates[chosen]):
        raise ValueError(
            f"The x, y and z of {chosen!r} may be positions, and no other columns are known as "
            f"momenta. Rename those to pt, eta and phi, or call as_jets(X, collection={chosen!r})."
        )
    used = {chosen} if chosen in nested else {label for label, _ in candidates[chosen].values()}
    per_jet = {name: column for name, column in fields.items() if name not in used}
    if COLLECTION in per_jet:
        per_jet[f"other_{COLLECTION}"] = per_jet.pop(COLLECTION)
    if str(layout.purelist_parameter("__record__")).startswith("Momentum"):
        per_jet = {GEOMETRIC.get(name, name): column for name, column in per_jet.items()}
    return candidates[chosen], per_jet


def read_columns(columns: Columns) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The offsets that all columns share and each one's values, masked where they are None."""
    offsets, first_label = np.empty(0), ""
    values: dict[str, np.ndarray] = {}
    for name, (label, column) in columns.items():
        if _is_nested_deeper(column):
            raise ValueError(
                f"{label!r} has lists within lists, as in events × jets × particles, but one entry "
                "per jet is needed. Use skjet.io.from_events, and ak.flatten for the labels; or "
                "drop this field."
            )
        column = _without_missing_jets(column, repr(label))
        lists = (column.to_RegularArray() if column.is_numpy else column).to_ListOffsetArray64(True)
        if not values:
            offsets, first_label = np.asarray(lists.offsets), label
        elif not np.array_equal(offsets, lists.offsets.data):
            jet = int((offsets != lists.offsets.data).argmax()) - 1
            raise ValueError(
                f"In jet {jet}, {label!r} has {lists.offsets[jet + 1] - offsets[jet]} entries but "
                f"{first_label!r} has {offsets[jet + 1] - offsets[jet]}. Apply the same particle "
                "selection to every column, or drop columns that belong to another collection."
            )
        values[name] = _to_numpy(lists.content[: offsets[-1]])
    return offsets, values


def _to_numpy(content: Content) -> np.ndarray:
    values = content.data if content.is_numpy else ak.to_numpy(content)
    return values if np.ma.is_masked(values) else np.asarray(values)


def _is_nested_deeper(column: Content) -> bool:
    """Whether a particle's entry is a list of varying length, rather than a fixed vector."""
    if column.minmax_depth[1] <= 2:
        return False
    while not column.is_list and not column.is_numpy:
        column = column.content
    return column.is_numpy or not column.content.purelist_isregular


def _without_missing_jets(layout: Content, label: str) -> Content:
    if layout.is_option:
        missing = np.asarray(layout.mask_as_bool(valid_when=False))
        if missing.any():
            raise ValueError(
                f"{label} is None in jet {missing.argmax()}. Remove such jets from both X and y, "
                "for example with keep = ~ak.is_none(X)."
            )
    return layout.project() if layout.is_option or layout.is_indexed else layout


def nested_columns(records: Content, prefix: str) -> Columns:
    columns: Columns = {}
    for name in records.fields:
        column = records[name]
        if column.fields:
            inner = nested_columns(column, f"{prefix}{name}.")
            columns |= {f"{name}_{n}" if n in records.fields else n: c for n, c in inner.items()}
        elif column.minmax_depth[1] > 1:
            columns[name] = (prefix + name, column)
    return columns


def group_by_prefix(names: Collection[str]) -> dict[str, dict[str, str]]:
    """Columns such as ``part_px`` form the collection ``part``; the others form ``""``.

    The result maps each collection's fields to their columns. A collection that lacks some of its
    momentum is kept too, so that an error can name what it lacks.
    """
    suffixes = defaultdict(list)
    for name in names:
        if match := _PREFIX.fullmatch(name):
            suffixes[match[1]].append(match[2])
    prefixes = [
        prefix
        for prefix, fields in suffixes.items()
        if sum(name in KINEMATIC for name in canonical_particle_names(fields).values()) > 1
    ]
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        owners = [prefix for prefix in prefixes if name.startswith((f"{prefix}_", f"{prefix}."))]
        complete = [prefix for prefix in owners if has_momentum(suffixes[prefix])]
        prefix = max(complete or owners, key=len, default="")
        groups[prefix][name[len(prefix) + 1 :] if prefix else name] = name
    return dict(groups)


def _choose(candidates: dict[str, Columns], collection: str | None, layout: Content) -> str:
    if collection is not None:
        if collection not in candidates:
            raise ValueError(f"X has no collection {collection!r}; it has {list(candidates)}.")
        return collection
    if not candidates:
        raise ValueError(
            f"None of the fields {layout.fields} holds a list of particles per jet. If these are "
            "the particles of one jet, wrap them as an array of one jet: X[np.newaxis]."
        )
    if COLLECTION in candidates:
        return COLLECTION
    complete = [name for name, columns in candidates.items() if has_momentum(columns)]
    reconstructed = [name for name in candidates if not is_truth(name)]
    usable = [name for name in complete if name in reconstructed]
    if len(usable) == 1 or len(candidates) == 1:
        return (usable or list(candidates))[0]
    if not complete:
        return max(candidates, key=lambda name: len(candidates[name]))
    raise ValueError(
        f"It is ambiguous which collection holds the constituents: X has {list(candidates)}, with "
        f"complete momenta in {complete}. Choose one: as_jets(X, collection={complete[0]!r})."
    )
