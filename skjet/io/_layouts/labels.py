"""Which columns are the labels and the weights."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from skjet.io._layouts.layout import Column, Layout, Reader
from skjet.io._tables import Table

_LABELS = ("label", "labels", "jet_label", "jet.label", "jets.label", "target", "is_signal")
_WEIGHTS = ("weight", "weights", "jet_weight", "sample_weight", "event_weight", "genWeight")
_FLAG = re.compile(r"label[_.](.+)", re.IGNORECASE)


def choose_labels(table: Table, layout: Layout, label: str | Sequence[str] | None) -> Column | None:
    if label is None:
        return None
    if not isinstance(label, str):
        return partial(_from_flags, layout, [table.require(name) for name in label])
    if label != "auto":
        return table.require(label)
    if layout.labels:
        return layout.labels
    if len(flags := [name for name in table.names if _FLAG.fullmatch(name)]) > 1:
        return partial(_from_flags, layout, flags)
    y = table.find("y")
    return _only(table, (*_LABELS, "y") if y and table.depth(y) == 1 else _LABELS, "label")


def choose_weights(table: Table, layout: Layout, weight: str | None) -> Column | None:
    if weight == "auto":
        return layout.per_jet.get("weight") or _only(table, _WEIGHTS, "weight")
    return weight and table.require(weight)


def one_hot_names(flags: np.ndarray, names: Sequence[str], read: Reader) -> np.ndarray:
    valid = np.isin(flags, (0, 1)).all(axis=1) & (flags.sum(axis=1) == 1)
    if not valid.all():
        found = dict(zip(names, flags[valid.argmin()].tolist(), strict=True))
        raise ValueError(
            f"A jet in entries {read.entries.start} to {read.entries.stop - 1} has the labels "
            f"{found}, but exactly one must be set. Name other columns with label=, or pass "
            "label=None."
        )
    return np.array(names)[flags.argmax(axis=1)]


def _from_flags(layout: Layout, columns: list[str], read: Reader) -> Any:
    flags = np.stack([np.asarray(layout.jet_values(read, column)) for column in columns], axis=1)
    names = [match[1] if (match := _FLAG.fullmatch(name)) else name for name in columns]
    labels = one_hot_names(flags, names, read)
    return labels if layout.jets is None else ak.unflatten(labels, layout.jets_per_entry(read))


def _only(table: Table, spellings: Sequence[str], what: str) -> str | None:
    found = [name for name in map(table.find, spellings) if name]
    # A list of weights is the particles' own, or a set of variations.
    found = [name for name in found if what == "label" or table.depth(name) == 1 or "jet" in name]
    if len(found) > 1:
        raise ValueError(
            f"The {what} is ambiguous among {found}. Name it, as in {what}={found[0]!r}."
        )
    return found[0] if found else None
