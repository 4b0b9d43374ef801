"""Read a collection's columns into flat buffers."""

import awkward as ak
import numpy as np
from awkward.contents import Content

BROADCAST = (
    "The jets' own fields have been repeated for each particle, as ak.zip does by default. Pass "
    "depth_limit=1 to ak.zip."
)

# Field name within the collection -> (name in the user's array, one list per jet)
Columns = dict[str, tuple[str, Content]]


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
        column = without_missing_jets(column, repr(label))
        lists = (column.to_RegularArray() if column.is_numpy else column).to_ListOffsetArray64(True)
        if not values:
            offsets, first_label = np.asarray(lists.offsets), label
        elif not np.array_equal(offsets, lists.offsets.data):
            jet = int((offsets != lists.offsets.data).argmax()) - 1
            raise ValueError(
                f"In jet {jet}, {label!r} has {lists.offsets[jet + 1] - offsets[jet]} entries but "
                f"{first_label!r} has {offsets[jet + 1] - offsets[jet]}. Apply the same particle "
                "selection to every column. Columns of another collection go in other_collections=."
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


def without_missing_jets(layout: Content, label: str) -> Content:
    if layout.is_option:
        missing = np.asarray(layout.mask_as_bool(valid_when=False))
        if missing.any():
            raise ValueError(
                f"{label} is None in jet {missing.argmax()}. Remove such jets from both X and y, "
                "for example with keep = ~ak.is_none(X)."
            )
    return layout.project() if layout.is_option or layout.is_indexed else layout
