"""Lists, tables and NumPy arrays to awkward arrays, whatever their fields mean."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import awkward as ak
import numpy as np


def to_awkward(X: Any, columns: Sequence[str] | None) -> ak.Array:
    array = _convert(X)
    if columns is not None:
        return _name_last_axis(array, columns)
    if len(array) and not array.fields:
        raise ValueError(
            f"X has type {array.type} and no field names, so its momenta cannot be told apart. "
            "For an array of shape (jets, particles, columns), name the columns: "
            "as_jets(X, columns=['px', 'py', 'pz', 'E'])."
        )
    return array


def _convert(X: Any) -> ak.Array:
    if isinstance(X, ak.Array):
        return X
    if isinstance(X, ak.Record):
        raise ValueError("X is a single jet. Pass an array of jets, such as jets[i : i + 1].")
    if isinstance(X, np.ndarray):
        return _from_list(list(X)) if X.dtype == object else _from_numpy(X)
    if isinstance(X, list | tuple):
        return _from_list(X)
    if isinstance(X, Mapping) or (hasattr(X, "iloc") and X.ndim == 2):
        return _from_columns({str(name): _convert(column) for name, column in X.items()})
    if hasattr(X, "iloc"):
        return _from_series(X)
    if hasattr(X, "__arrow_c_stream__"):
        import pyarrow as pa

        return ak.from_arrow(pa.table(X))
    raise TypeError(
        f"Cannot read jets from a {type(X).__name__}. Pass an awkward array, a DataFrame or dict "
        "of list columns, a padded NumPy array or a list of jets."
    )


def _from_numpy(array: np.ndarray) -> ak.Array:
    # Subclasses (vector's) rename fields on access, and ROOT's byte order is not awkward's.
    plain = array if np.ma.isMaskedArray(array) else np.asarray(array)
    return ak.from_numpy(plain.astype(plain.dtype.newbyteorder("="), copy=False))


def _from_columns(columns: dict[str, ak.Array]) -> ak.Array:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"Every column needs one entry per jet, but the lengths are {lengths}.")
    return ak.Array(columns)


def _from_series(series: Any) -> ak.Array:
    import pyarrow as pa

    if series.dtype.kind == "O" and hasattr(series.array, "__arrow_array__"):
        return ak.from_arrow(pa.array(series))
    if series.dtype.kind in "biuf":
        return _from_numpy(np.asarray(series))
    values = np.asarray(series)
    first = values[0] if len(values) else None
    if isinstance(first, list | tuple | np.ndarray):
        # from_pandas would turn NaN into a missing particle, which counts as padding.
        return ak.from_arrow(pa.array(values, from_pandas=False))
    if values.dtype != object or isinstance(first, ak.Array | ak.Record | dict | Number | None):
        return _convert(values)
    return _from_numpy(values.astype(str))  # intervals, paths and the like ride along as text


def _from_list(jets: Sequence[Any]) -> ak.Array:
    """Undo scikit-learn's splitting without visiting every particle in Python."""
    if jets and all(isinstance(jet, ak.Record) for jet in jets):
        layouts = [jet.layout for jet in jets]
        source = layouts[0].array
        if all(layout.array is source for layout in layouts):
            joined = source[np.array([layout.at for layout in layouts])]
        else:
            joined = _concatenate([layout.array[layout.at : layout.at + 1] for layout in layouts])
        return ak.Array(joined, attrs=jets[0].attrs)
    if jets and all(isinstance(jet, ak.Array | np.ndarray) for jet in jets):
        layouts = [_convert(jet).layout for jet in jets]
        return ak.unflatten(_concatenate(layouts), [len(layout) for layout in layouts])
    return ak.from_iter(jets)


def _concatenate(layouts: list[ak.contents.Content]) -> ak.contents.Content:
    first = layouts[0]
    if all(layout.is_numpy for layout in layouts):
        return ak.contents.NumpyArray(np.concatenate([layout.data for layout in layouts]))
    if not all(layout.fields == first.fields for layout in layouts):
        if any(set(layout.fields) != set(first.fields) for layout in layouts):
            raise ValueError("The jets in the list have different fields. Give all the same ones.")
    elif all(layout.is_record for layout in layouts):
        contents = [_concatenate([jet.content(name) for jet in layouts]) for name in first.fields]
        return ak.contents.RecordArray(contents, first.fields, parameters=first.parameters)
    return ak.concatenate(layouts, highlevel=False)


def _name_last_axis(array: ak.Array, columns: Sequence[str]) -> ak.Array:
    if array.fields or array.ndim != 3:
        raise ValueError(
            "columns= names the last axis of a plain array of shape (jets, particles, columns), "
            f"but X has type {array.type}."
        )
    array = ak.to_regular(array, axis=2)
    width = array.type.content.content.size
    if isinstance(columns, str) or not len(set(columns)) == len(columns) == width:
        raise ValueError(f"X has {width} columns, which need as many names; got {columns!r}.")
    return ak.Array({name: array[:, :, i] for i, name in enumerate(columns)})
