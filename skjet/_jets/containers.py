"""Lists, tables and NumPy arrays to awkward arrays, whatever their fields mean."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.flat import offsets_from
from skjet._jets.schema import INPUT_POSITION, input_length_field


def to_awkward(X: Any, columns: Sequence[str] | None) -> ak.Array:
    array = _without_unions(_convert(X))
    if array.fields == [""]:  # how Arrow holds an array that has no fields of its own
        array = array[""]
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
        columns = X if isinstance(X, Mapping) else with_named_index(X)
        return _from_columns({str(name): _convert(column) for name, column in columns.items()})
    if hasattr(X, "iloc"):
        return _from_series(X)
    if hasattr(X, "__arrow_c_stream__"):
        import pyarrow as pa

        return ak.from_arrow(pa.table(X))
    raise TypeError(
        f"Cannot read jets from a {type(X).__name__}. Pass an awkward array, a DataFrame or dict "
        "of list columns, a padded NumPy array or a list of jets."
    )


def with_named_index(frame: Any) -> Any:
    """A DataFrame whose named index is among its columns, as it is once written to Parquet."""
    levels = [n for n in frame.index.names if isinstance(n, str) and n not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _without_unions(array: ak.Array) -> ak.Array:
    """Concatenating unlike records makes a union, which shows only the fields that all have."""
    if not _has_union(array.layout):
        return array
    return ak.Array(_merged(array.layout, "jets"), attrs=array.attrs)


def _has_union(layout: ak.contents.Content) -> bool:
    if layout.is_record:
        return any(map(_has_union, layout.contents))
    return layout.is_union or (hasattr(layout, "content") and _has_union(layout.content))


def _merged(layout: ak.contents.Content, what: str) -> ak.contents.Content:
    if layout.is_record:
        parts = zip(layout.contents, layout.fields, strict=True)
        return layout.copy(contents=[_merged(x, f"entries of {name!r}") for x, name in parts])
    if not layout.is_union:
        return layout.copy(content=_merged(layout.content, what)) if _has_union(layout) else layout
    tags = np.asarray(layout.tags)
    kinds = [layout.project(tag) for tag in np.unique(tags).tolist()] or [layout.project(0)]
    names = [set(kind.fields) for kind in kinds]
    if uneven := sorted(set.union(*names) - set.intersection(*names)):
        cure = "Give every sample the same fields first, for example a weight of 1."
        if any(name.startswith((INPUT_POSITION, input_length_field(""))) for name in uneven):
            cure = "Join the jets first, and transform them afterwards."
        raise ValueError(
            f"Only some of the {what} have the fields {uneven}, as after concatenating unlike "
            f"samples. {cure}"
        )
    if not names[0]:
        return layout
    # What is left to differ is the name of the record.
    joined = ak.concatenate([ak.with_name(kind, None) for kind in kinds], highlevel=False)
    joined = joined[np.argsort(np.argsort(tags, kind="stable"))]
    if joined.is_union:
        raise ValueError(f"The {what} are of unlike types. Pass each sample through as_jets first.")
    return _merged(joined, what)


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
        layouts = [(jet if type(jet) is ak.Array else _convert(jet)).layout for jet in jets]
        offsets = ak.index.Index64(offsets_from(np.array([layout.length for layout in layouts])))
        lists = ak.contents.ListOffsetArray(offsets, _concatenate(layouts))
        return ak.Array(lists, attrs=getattr(jets[0], "attrs", None))
    return ak.from_iter(jets)


def _concatenate(layouts: list[ak.contents.Content]) -> ak.contents.Content:
    first, kinds = layouts[0], set(map(type, layouts))
    if kinds == {ak.contents.NumpyArray}:
        data = np.concatenate([layout.data for layout in layouts])
        return ak.contents.NumpyArray(data, parameters=_shared_parameters(layouts))
    names = first.fields
    if any(layout.fields != names for layout in layouts):
        if any(set(layout.fields) != set(names) for layout in layouts):
            raise ValueError("The jets in the list have different fields. Give all the same ones.")
    elif kinds == {ak.contents.RecordArray}:
        columns = zip(*[layout.contents for layout in layouts], strict=True)
        contents, total = [_concatenate(list(x)) for x in columns], sum(x.length for x in layouts)
        if any(content.length != total for content in contents):  # they may outlast their record
            contents = [_concatenate([jet.content(name) for jet in layouts]) for name in names]
        return ak.contents.RecordArray(
            contents, names, total, parameters=_shared_parameters(layouts)
        )
    return ak.concatenate(layouts, highlevel=False)


def _shared_parameters(layouts: list[ak.contents.Content]) -> dict[str, Any]:
    """As in ak.concatenate, what some do not say of themselves is said of none."""
    items = layouts[0].parameters.items()
    return {key: x for key, x in items if all(layout.parameter(key) == x for layout in layouts)}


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


def is_table(X: Any) -> bool:
    """Whether these are plain numbers for each jet, rather than jets with particles."""
    if hasattr(X, "iloc"):
        return X.ndim == 2 and not any(np.ndim(x) for row in X.iloc[:1].to_numpy() for x in row)
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.names is None
