"""Which columns or expressions are the labels and the weights, and which jets are selected."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import awkward as ak
import numpy as np

from skjet._expressions import Expression, is_expression
from skjet._jets.axis import is_of_axis
from skjet._jets.fields import is_weight
from skjet._jets.flat import COLLECTION
from skjet._jets.layouts import generic, padded
from skjet._jets.layouts.flags import one_hot
from skjet._jets.layouts.layout import Column, Layout, OnePerJet, Reader
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table, normalised
from skjet._jets.per_jet import WEIGHT, are_singletons, check_not_broadcast

Label = str | Sequence[str] | Mapping[str, str] | None

_LABELS = ("label", "labels", "target", "is_signal", "jet_label")
_GENERATOR_WEIGHTS = ("genWeight", "event_weight", "Event.Weight")
_FLAG = re.compile(r"label[_.](.+)", re.IGNORECASE)
_MISSING = ("nan", "<NA>")


def with_labels(table: Table, layout: Layout, label: Label, path: str) -> Layout:
    classes: Mapping[str, str] = {}
    if label is None:
        column = None
    elif isinstance(label, Mapping):
        classes = label
    elif not isinstance(label, str):
        classes = {match[1] if (match := _FLAG.fullmatch(n)) else n: n for n in label}
    elif label != "auto":
        column = _column(table, layout, label)
    elif layout.name == padded.JETNET:  # g.hdf5 and g150.hdf5 are gluons
        name = PurePosixPath(path).name.partition(".")[0].rstrip("0123456789")
        column = partial(padded.constant, name)
    elif not (column := layout.labels) and not layout.named:
        column, classes = _found_labels(table, layout)
    if classes:
        flags = {name: _column(table, layout, text) for name, text in classes.items()}
        column = partial(one_hot, layout, flags)
    elif not isinstance(label, str | None):
        raise ValueError("label is empty. List the one-hot columns, or pass label=None.")
    # A label must not ride along, where it could be mistaken for an input; but the axis stays.
    hidden = [column, *classes.values()]
    per_jet = {name: c for name, c in layout.per_jet.items() if c not in hidden or is_of_axis(name)}
    return replace(layout, labels=column, per_jet=per_jet)


def found_classes(table: Table) -> list[str]:
    """The classes that one-hot columns are named after."""
    return [match[1] for name in table.names if (match := _FLAG.fullmatch(name))]


def with_weights(table: Table, layout: Layout, weight: str | None, request: Request) -> Layout:
    per_jet, kept = dict(layout.per_jet), request.kept(table)
    if weight is None or request.fields.get(WEIGHT, "") is None:
        per_jet = {name: c for name, c in per_jet.items() if not is_weight(name)}
        return replace(layout, per_jet=per_jet)
    if weight == "auto":
        column = per_jet.get(WEIGHT) or _found_weight(table, layout)
        if not column or (isinstance(column, str) and _has_lists(table, layout, column)):
            column = _weight_in_lists(table, layout) or column
    elif WEIGHT in request.fields and WEIGHT in per_jet:
        raise ValueError("The weight is chosen both by weight= and in fields=. Drop one of them.")
    else:
        column = _column(table, layout, weight)
    for name in _GENERATOR_WEIGHTS:
        if (found := table.find(name)) and (table.depth(found) == 1 or found in layout.adapted):
            per_jet[found] = found
    if column:
        per_jet = {
            name: c
            for name, c in per_jet.items()
            if c != column or name in kept or is_of_axis(name)
        }
        per_jet[WEIGHT] = column
    return replace(layout, per_jet=per_jet)


def read_labels(layout: Layout, read: Reader) -> np.ndarray:
    """Masked where a jet has none."""
    assert layout.labels
    values = layout.jet_values(read, layout.labels)
    if layout.named and isinstance(values, np.ma.MaskedArray):  # a configuration's own
        return values
    values = ak.to_numpy(values) if isinstance(values, ak.Array) else values
    labels, missing = np.ma.getdata(values), np.ma.getmaskarray(values)
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) <= 1).all():
        labels, missing = labels.argmax(axis=1), ~labels.any(axis=1) | missing.any(axis=1)
    if labels.ndim != 1:
        raise ValueError(
            f"The label has {labels.shape[1:]} values for each jet. Name a column with one, or a "
            "list of one-hot columns, with label=; or pass label=None."
        )
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, "utf-8")
    if labels.dtype.kind == "f":
        missing = missing | ~np.isfinite(labels)
        labels = np.where(missing, 0, labels)
    elif labels.dtype.kind == "U":
        missing = missing | np.isin(labels, _MISSING)
    whole = labels.dtype.kind == "f" and (labels == np.round(labels)).all()
    labels = labels.astype(np.int64) if whole or labels.dtype.kind in "iu" else labels
    return np.ma.masked_array(labels, missing)


def selected(layout: Layout, where: Expression, read: Reader, places: Mapping) -> np.ndarray:
    """``places`` has ``event_index`` and ``jet_index``, if the entries are events."""
    values = _evaluated(layout, where, read, places).values
    if not np.isin(values, (0, 1)).all():
        raise ValueError(f"where={where.text!r} must be true or false, as 'jet_pt > 30' is.")
    return values.astype(bool)


def _column(table: Table, layout: Layout, text: str) -> Column:
    """A column, a field of the jets, or an expression of those."""
    if not isinstance(text, str):
        raise TypeError(f"Name a column or give an expression as text; got {type(text).__name__}.")
    if text in layout.per_jet and layout.units.per_jet(text) == 1:
        return layout.per_jet[text]
    if layout.named and not is_expression(text):
        return layout.named(text)
    if text in layout.per_jet or (is_expression(text) and not table.find(text)):
        return partial(_evaluated, layout, Expression(text))
    return table.require(text)


def _evaluated(
    layout: Layout, expression: Expression, read: Reader, places: Mapping | None = None
) -> OnePerJet:
    def lookup(name: str) -> np.ndarray:
        if places and name in places:
            values = places[name]
        elif name in layout.per_jet:
            values = layout.jet_field(read, name)
        else:
            values = layout.jet_values(read, (layout.named or read.table.require)(name))
        if ak.to_layout(values).minmax_depth != (1, 1):
            raise ValueError(f"In {expression.text!r}, {name!r} must have one value for each jet.")
        values = ak.to_numpy(values)
        return (
            values.astype(np.float64).filled(np.nan)
            if np.ma.is_masked(values)
            else np.asarray(values)
        )

    n_jets = int(layout.jets_per_entry(read).sum())
    return OnePerJet(np.broadcast_to(expression.evaluate(lookup), n_jets).copy())


def _found_labels(table: Table, layout: Layout) -> tuple[str | None, dict[str, str]]:
    found = _candidates(table, layout, _is_label)
    y = table.find("y")
    is_rapidity = any(c == y and name != y for name, c in layout.per_jet.items())
    found += [y] if y and table.depth(y) == 1 and not is_rapidity else []
    flags = [name for name in table.names if _FLAG.fullmatch(name)]
    if len(flags) < 2:
        return _only(found, "label"), {}
    if found:
        raise ValueError(
            f"The label is ambiguous between {found} and {flags}. Name it, as in "
            f"label={found[0]!r}, or list one-hot columns."
        )
    spelling, count = Counter(name.lower() for name in flags).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"The columns {[name for name in flags if name.lower() == spelling]} may be one class "
            "or several. Say which, as in label={'a': 'label_a | label_A', 'b': 'label_b'}."
        )
    return None, dict(zip(found_classes(table), flags, strict=True))


def _found_weight(table: Table, layout: Layout) -> str | None:
    # A deeper list of weights is the particles' own, or a set of variations.
    found = _candidates(table, layout, is_weight)
    found = [name for name in found if table.depth(name) and not _has_lists(table, layout, name)]
    return WEIGHT if WEIGHT in found and not layout.jets else _only(found, "weight")


def _has_lists(table: Table, layout: Layout, column: str) -> bool:
    return table.depth(column) > (2 if layout.jets else 1)


def _weight_in_lists(table: Table, layout: Layout) -> Column | None:
    """Lists of one number are the jets' weights, unless the jets have one particle each."""
    main, read = layout.collections[COLLECTION], Reader.probe(table, layout.anchor)
    own = [c for c in main.offered if main.prefix == COLLECTION and is_weight(c.partition(".")[2])]
    single = []
    for name in [*_candidates(table, layout, is_weight), *own]:
        if table.depth(name) == (3 if layout.jets else 2):
            lists = ak.Array(layout.jet_values(read, name))
            check_not_broadcast(name, lists, "If it is the particles' own, pass weight=None.")
            if name not in own and are_singletons(lists):
                single.append(name)
    if not single or are_singletons(ak.Array(layout.jet_values(read, layout.anchor))):
        return None
    return partial(_single, layout, _only(single, "weight"))


def _single(layout: Layout, column: Any, read: Reader) -> OnePerJet:
    lists = ak.Array(layout.jet_values(read, column))
    if len(lists) and not are_singletons(lists):
        raise ValueError(f"The weight {column!r} must be one number for each jet.")
    return OnePerJet(ak.flatten(lists))


def _is_label(name: str) -> bool:
    return normalised(name) in _LABELS


def _candidates(table: Table, layout: Layout, is_meant: Callable[[str], bool]) -> list[str]:
    """Among events, a column with the prefix ``jet`` can belong to other jets than these."""
    own = [c for name, c in layout.per_jet.items() if is_meant(name)]
    named = [name for name in table.names if is_meant(name)]
    if layout.jets and (own or layout.name != generic.NAME):
        named = [name for name in named if "jet" not in name.lower()]
    found: list[Any] = [*named, *own]
    return [name for name in dict.fromkeys(found) if isinstance(name, str)]


def _only(found: list[str], what: str) -> str | None:
    if len(found) > 1:
        raise ValueError(
            f"The {what} is ambiguous among {found}. Name it, as in {what}={found[0]!r}."
        )
    return found[0] if found else None
