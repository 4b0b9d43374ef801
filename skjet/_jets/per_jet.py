"""Weights and other per-jet fields, from jets in any form, without converting their particles."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.collection import BROADCAST
from skjet._jets.containers import to_awkward
from skjet._jets.convert import flatten_jets
from skjet._jets.flat import FlatJets
from skjet._jets.stream import FileBackedJets

WEIGHT = "weight"
WEIGHT_SPELLINGS = (WEIGHT, "weights", "sample_weight", "jet_weight", "training_weights")


def weights_of(X: Any, sample_weight: Any) -> Any:
    """Those given, or else the per-jet field ``weight``, or else None."""
    if sample_weight is not None:
        return sample_weight
    columns = _with_named_columns(X)
    spelled = (name for name in _names(columns) if str(name).lower() in WEIGHT_SPELLINGS)
    found = {name: x for name in spelled if (x := _numbers(columns, name)) is not None}
    if WEIGHT not in found and len(found) > 1:
        raise ValueError(f"The weight is ambiguous among {list(found)}. Call one {WEIGHT!r}.")
    if not found and isinstance(columns, ak.Array):
        _check_not_broadcast(columns)
    return found.get(WEIGHT, next(iter(found.values()), None))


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
    if isinstance(X, FileBackedJets | Mapping) or (hasattr(X, "iloc") and X.ndim == 2):
        return X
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


def _check_not_broadcast(array: ak.Array) -> None:
    """A particle's own weight, such as PUPPI's, varies within its jet."""
    particles = (
        array["constituents"] if array.ndim == 1 and "constituents" in array.fields else array
    )
    if WEIGHT in particles.fields and (weight := particles[WEIGHT]).ndim == 2:
        low, high = ak.min(weight, axis=1), ak.max(weight, axis=1)
        if ak.all(low == high) and ak.any(ak.num(weight) > 1) and ak.min(low) != ak.max(high):
            raise ValueError(f"{WEIGHT!r} is the same for all particles of each jet. {BROADCAST}")
