"""The targets of tasks: fields of the jets or of their particles, or expressions of those."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import awkward as ak
import numpy as np

from skjet._expressions import Expression, is_expression
from skjet._jets.fields import canonical_name
from skjet._jets.flat import FlatJets
from skjet._jets.per_jet import per_jet_field

_SEES_TO_GAPS = re.compile(r"\b(isnan|isfinite|nan_to_num)\(")


def names_in(target: str | Sequence[str] | None, fields: Collection[str] = ()) -> list[str]:
    """The fields that a target reads."""
    texts = [target] if isinstance(target, str) else list(target or ())
    names = [Expression(t).names if is_expression(t) and t not in fields else (t,) for t in texts]
    return list(dict.fromkeys(name for group in names for name in group))


def jet_target(X: Any, target: str | Sequence[str] | None) -> np.ndarray:
    """``(jets,)``, or ``(jets, targets)`` for a list. Missing numbers are NaN, and text None."""
    if not target:
        raise ValueError("A task needs a target: a field of the jets, or an expression.")
    if not isinstance(target, str):
        return np.stack([jet_target(X, one) for one in target], axis=1)

    def column(name: str) -> np.ndarray:
        if (values := per_jet_field(X, name)) is None:
            raise ValueError(
                f"The target {target!r} needs a field {name!r} with one value for each jet. Read "
                f"it with keep={name!r}, or add it: X[{name!r}] = values."
            )
        return _with_gaps_filled(ak.to_numpy(values))

    is_field = not is_expression(target) or per_jet_field(X, target) is not None
    return column(target) if is_field else _evaluate(target, column)


def particle_target(jets: FlatJets, collection: str, target: str) -> np.ndarray:
    """``(particles,)`` in float64, with NaN where it is missing."""
    fields = jets.collections[collection].fields

    def column(name: str) -> np.ndarray:
        values = fields.get(name, fields.get(canonical_name(name)))
        if values is not None and values.ndim == 1 and values.dtype.kind in "biuf":
            return values
        if name in jets.per_jet and jets.per_jet[name].minmax_depth[1] > 1:
            raise ValueError(
                f"The target {name!r} is a list beside {collection!r}, where it cannot follow the "
                "particles through sorting and truncation. It needs one entry for each particle, "
                f"as their field: X[{collection!r}, {name!r}] = X[{name!r}], before the featurizer."
            )
        raise ValueError(
            f"The target {target!r} needs a number {name!r} for each particle, but those of "
            f"{collection!r} have {list(fields)}."
        )

    is_field = target in fields or not is_expression(target)
    return (column(target) if is_field else _evaluate(target, column)).astype(np.float64)


def _with_gaps_filled(values: np.ndarray) -> np.ndarray:
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "biuf":
        return np.ma.filled(values.astype(np.float64), np.nan)
    return np.where(np.ma.getmaskarray(values), np.array(None), np.asarray(values, object))


def _evaluate(text: str, column: Callable[[str], np.ndarray]) -> np.ndarray:
    """Whatever is made of a missing value is missing too, unless the expression sees to it."""
    expression = Expression(text)
    columns = {name: column(name) for name in expression.names}
    values = expression.evaluate(columns.__getitem__)
    gaps = [np.isnan(x) for x in columns.values() if x.dtype.kind == "f"]
    if np.any(gaps) and not _SEES_TO_GAPS.search(expression.text):
        return np.where(np.any(gaps, axis=0), np.nan, values)
    return values
