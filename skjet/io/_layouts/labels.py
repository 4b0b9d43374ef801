"""Which columns are the labels and the weights."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from skjet.io._layouts.layout import Column, Layout, OnePerJet, Reader
from skjet.io._tables import Table

_LABELS = ("label", "labels", "target", "is_signal")
_WEIGHTS = ("weight", "weights", "sample_weight", "event_weight", "genWeight")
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
    found = _candidates(table, layout, _LABELS, "jet_label")
    y = table.find("y")
    found += [y] if y and table.depth(y) == 1 and y not in layout.per_jet.values() else []
    flags = [name for name in table.names if _FLAG.fullmatch(name)]
    if len(flags) < 2:
        return _only(found, "label")
    if found:
        raise ValueError(
            f"The label is ambiguous between {found} and {flags}. Name it, as in "
            f"label={found[0]!r}, or list one-hot columns."
        )
    return partial(_from_flags, layout, flags)


def choose_weights(table: Table, layout: Layout, weight: str | None) -> Column | None:
    if weight != "auto":
        return weight and table.require(weight)
    # A deeper list of weights is the particles' own, or a set of variations.
    found = _candidates(table, layout, _WEIGHTS, "jet_weight")
    found = [name for name in found if table.depth(name) <= (2 if layout.jets else 1)]
    return layout.per_jet.get("weight") or _only(found, "weight")


def one_hot_names(flags: np.ndarray, names: Sequence[str], read: Reader) -> np.ndarray:
    valid = np.isin(flags, (0, 1)).all(axis=1) & ((flags == 1).sum(axis=1) == 1)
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
    return OnePerJet(labels)


def _candidates(table: Table, layout: Layout, spellings: Sequence[str], field: str) -> list[str]:
    found = [
        *map(table.find, (*spellings, field)),
        *(c for n, c in layout.per_jet.items() if n.lower() == field),
    ]
    return [name for name in dict.fromkeys(found) if isinstance(name, str)]


def _only(found: list[str], what: str) -> str | None:
    if len(found) > 1:
        raise ValueError(
            f"The {what} is ambiguous among {found}. Name it, as in {what}={found[0]!r}."
        )
    return found[0] if found else None
