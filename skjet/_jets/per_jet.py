"""Weights and other per-jet fields, from jets in any form, without converting their particles."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.collection import BROADCAST
from skjet._jets.containers import to_awkward, with_named_index
from skjet._jets.convert import flatten_jets
from skjet._jets.fields import is_weight, plain_spelling
from skjet._jets.flat import COLLECTION, FlatJets
from skjet._jets.stream import FileBackedJets

WEIGHT = "weight"
_NOT_OF_JETS = "If it is the particles' own, rename it."


def weights_of(X: Any, sample_weight: Any) -> Any:
    """Those given, or else the per-jet field ``weight``, or else None."""
    if sample_weight is not None:
        return sample_weight
    columns = _with_named_columns(X)
    names = list(_names(columns))
    spelled = _spelled_as_weights(columns, [WEIGHT] if WEIGHT in names else [])
    if WEIGHT in spelled and (found := _numbers(spelled, WEIGHT)) is not None:
        return found
    spelled = _spelled_as_weights(columns, names)
    found = {name: x for name in spelled if (x := _numbers(spelled, name)) is not None}
    if not found:
        return _from_lists(X, columns, spelled)
    if "fjetcluspt" in (plain := {plain_spelling(str(name)): name for name in names}):
        # ATLAS's top-tagging set, whose other weights are the generator's.
        return found.get(plain.get("trainingweights"), next(iter(found.values())))
    return _only(found)


def check_not_broadcast(name: str, lists: ak.Array, cure: str = "") -> None:
    """A particle's own weight, such as PUPPI's, varies within its jet."""
    if lists.ndim == 2 and ak.any(ak.num(lists) > 1):
        low, high = ak.min(lists, axis=1), ak.max(lists, axis=1)
        if ak.all(low == high) and ak.min(low) != ak.max(high):
            raise ValueError(
                f"{name!r} is the same for all particles of each jet. {BROADCAST} "
                f"{cure or _NOT_OF_JETS}"
            )


def are_singletons(lists: ak.Array) -> bool:
    return lists.ndim == 2 and len(lists) > 0 and bool(ak.all(ak.num(lists) == 1))


def per_jet_field(X: Any, name: str) -> Any:
    """The field, if it is there with one value for each jet; otherwise None."""
    columns = _with_named_columns(X)
    return _numbers(columns, name) if name in _names(columns) else None


def with_jet_fields(X: Any, fields: Mapping[str, np.ndarray]) -> Any:
    """Jets that also have these fields. ``X`` stays as it is."""
    if isinstance(X, FileBackedJets):
        return X._with_fields(fields)
    jets = flatten_jets(X)
    columns = {name: ak.to_layout(values) for name, values in fields.items()}
    return replace(jets, per_jet=jets.per_jet | columns).to_awkward()


def _with_named_columns(X: Any) -> Any:
    """Scorers also get the tables of other estimators, whose columns may have no names."""
    if isinstance(X, FlatJets):
        return X.to_awkward()
    if isinstance(X, FileBackedJets | Mapping):
        return X
    if hasattr(X, "iloc") and X.ndim == 2:
        return with_named_index(X)
    if isinstance(X, list | tuple) or getattr(X, "dtype", None) == np.dtype(object):
        named = isinstance(next(iter(X), None), ak.Record | ak.Array | dict)
    else:
        named = getattr(getattr(X, "dtype", None), "names", None) or hasattr(X, "column_names")
    if isinstance(X, ak.Array):
        named = X.fields or X.layout.is_union
    return to_awkward(X, None) if named else {}


def _names(columns: Any) -> Iterable[Any]:
    return columns.fields if isinstance(columns, ak.Array | FileBackedJets) else columns.keys()


def _numbers(columns: Any, name: Any) -> Any:
    values = columns[name]
    if not len(values):
        return np.empty(0) if getattr(values, "ndim", 1) == 1 else None
    first = values.iloc[0] if hasattr(values, "iloc") else values[0]
    if isinstance(first, str | bytes) or not hasattr(first, "__len__"):
        return values
    # A column of shape (jets, 1) is one number for each, unless the jets have one particle each.
    is_column = (
        isinstance(values, np.ndarray | ak.Array) and ak.to_layout(values).purelist_isregular
    )
    return np.asarray(values)[:, 0] if is_column and len(first) == 1 else None


def _spelled_as_weights(columns: Any, names: Iterable[Any]) -> dict[Any, Any]:
    """Also those in a record, such as ``jet.weight``."""
    found = {}
    for name in names:
        if is_weight(name) or _is_of_parent(str(name), _names(columns)):
            found[name] = columns[name]
        elif is_weight(f"{name}.{WEIGHT}") and isinstance(record := columns[name], ak.Array):
            found |= {f"{name}.{n}": record[n] for n in record.fields if is_weight(f"{name}.{n}")}
    return found


def _is_of_parent(name: str, names: Iterable[Any]) -> bool:
    """As ``ak8_weight`` is the jets' where their particles have ``ak8_part_pt``."""
    parent, _, last = name.lower().rpartition("_")
    if not parent or not is_weight(last):
        return False
    momentum = re.compile(rf"{re.escape(parent)}_[a-z0-9]+_p[xt]", re.IGNORECASE)
    return any(momentum.fullmatch(str(other)) for other in names)


def _from_lists(X: Any, columns: Any, spelled: dict[Any, Any]) -> Any:
    """Lists of one number are the jets' weights, unless the jets have one particle each."""
    lists = {name: to_awkward({WEIGHT: x}, None)[WEIGHT] for name, x in spelled.items()}
    single = {name: x[:, 0] for name, x in lists.items() if are_singletons(x)}
    if single and (isinstance(X, FileBackedJets) or (flatten_jets(X).counts != 1).any()):
        return ak.to_numpy(_only(single))
    if not isinstance(columns, FileBackedJets) and COLLECTION in _names(columns):
        particles = columns[COLLECTION]
        lists |= {n: particles[n] for n in getattr(particles, "fields", ()) if is_weight(n)}
    for name, values in lists.items():
        check_not_broadcast(name, values)
    return None


def _only(found: dict[Any, Any]) -> Any:
    if len(found) > 1:
        raise ValueError(f"The weight is ambiguous among {list(found)}. Call one {WEIGHT!r}.")
    return next(iter(found.values()))
