"""Variables that have a list for each jet, as awkward arrays."""

from typing import Any

import awkward as ak
import numpy as np

from skjet._expressions import arrays


def is_jagged(x: Any) -> bool:
    return isinstance(x, ak.Array) and x.ndim > 1


def flattened(variables: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
    """The offsets of the lists, and their items. A jet's own value is repeated for each item."""
    lists = {name: _opened(x) for name, x in variables.items() if _depth(x) > 1}
    offsets = next(iter(lists.values()))[0]
    per_jet = {name: x for name, x in variables.items() if name not in lists}
    if any(not np.array_equal(offsets, other) for other, _ in lists.values()) or any(
        _depth(x) and len(x) != len(offsets) - 1 for x in per_jet.values()
    ):
        raise ValueError(
            f"{list(variables)} differ in their numbers of jets or of particles. Use the fields of "
            "one collection, and of the jets."
        )
    flat = {name: _repeated(_present(x), np.diff(offsets)) for name, x in per_jet.items()}
    return offsets, flat | {name: items for name, (_, items) in lists.items()}


def unflattened(offsets: np.ndarray, items: Any) -> ak.Array:
    return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(offsets), ak.to_layout(items)))


def reduced(function: str, x: Any, text: str) -> Any:
    """A jet without particles has NaN for a mean or an extreme, and -1 for the place of one."""
    if function == "singletons":
        if not isinstance(x, np.ndarray) or x.ndim != 1:
            raise ValueError(f"{text} needs one value for each jet, as a file's columns have.")
        return unflattened(np.arange(len(x) + 1), x)
    if not is_jagged(x) or x.ndim != 2:
        raise ValueError(
            f"{text} needs a whole list of particles for each jet. Compute it beforehand, as a "
            "field of the jets or as a new variable of a configuration."
        )
    offsets, items = _opened(x)
    if function == "num":
        return np.diff(offsets)
    items, kind = arrays.convert(items, text)
    if kind == "U":
        raise ValueError(f"{text} needs numbers, not text.")
    values = ak.to_numpy(getattr(ak, function)(unflattened(offsets, items), axis=1))
    if function in ("any", "all"):
        return values
    has_nan = np.asarray(ak.any(unflattened(offsets, items != items), axis=1))
    if function.startswith("arg"):
        first_nan = ak.to_numpy(ak.argmax(unflattened(offsets, items != items), axis=1))
        return np.where(has_nan, np.ma.filled(first_nan, -1), np.ma.filled(values, -1))
    if kind != "f" and function in ("sum", "prod") and (abs(values) < 2**53).all():
        return values.astype(np.int64)
    values = values.astype(items.dtype if kind == "f" else np.float64)
    return np.where(has_nan, np.nan, np.ma.filled(values, np.nan))


def _present(x: Any) -> Any:
    if isinstance(x, ak.Array) and x.layout.is_option and x.layout.mask_as_bool(False).any():
        raise ValueError("a variable is None for a whole jet. Fill it in or drop the jet.")
    return x


def _depth(x: Any) -> int:
    return x.ndim if isinstance(x, ak.Array) else np.ndim(x)


def _opened(x: Any) -> tuple[np.ndarray, Any]:
    layout = ak.to_layout(_present(x))
    if layout.is_option or layout.is_indexed:
        layout = layout.project()
    lists = (layout.to_RegularArray() if layout.is_numpy else layout).to_ListOffsetArray64(True)
    offsets = np.asarray(lists.offsets)
    items = lists.content[: offsets[-1]]
    is_plain = items.is_numpy and items.data.ndim == 1
    return offsets, items.data if is_plain else ak.Array(items)


def _repeated(x: Any, counts: np.ndarray) -> Any:
    if not _depth(x):
        return x
    return (x.to_numpy() if hasattr(x, "to_numpy") else np.asanyarray(x)).repeat(counts)
