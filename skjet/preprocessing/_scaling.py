"""The constants that bring each feature to a size of about one."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from skjet.physics.features import CATEGORICAL, CLIP, FEATURE_SETS, PUBLISHED_SCALING, Scaling

METHODS = ("auto", "published", "learned", "robust", "weaver")
#: In a dict of scalings, the key for all the features that it does not name.
OTHERS = "*"
_PUBLISHED = {name for names in FEATURE_SETS.values() for name in names}


def choose_scalings(
    scaling: Any, is_own: Mapping[str, bool], unscaled: Collection[str] = ()
) -> dict[str, Scaling | str]:
    """For each feature its constants, or the method by which a fit must find them.

    The names in ``unscaled`` are scaled only if a dict names them.
    """
    given = scaling if isinstance(scaling, Mapping) else {OTHERS: scaling}
    if unknown := sorted(set(given) - {*is_own, OTHERS}):
        raise ValueError(f"scaling names {unknown}, but the features are {list(is_own)}.")
    given = dict.fromkeys(unscaled) | dict(given)
    others = given.get(OTHERS, "auto")
    return {name: _choose(name, own, given.get(name, others)) for name, own in is_own.items()}


def _choose(name: str, is_own: bool, choice: Any) -> Scaling | str:
    if choice is None:
        return Scaling()
    if not (isinstance(choice, str) and choice in METHODS):
        return _constants(name, choice)
    if choice == "auto":
        choice = "published" if name in _PUBLISHED and not is_own else "robust"
    if choice == "published":
        return Scaling() if is_own else PUBLISHED_SCALING.get(name, Scaling())
    return Scaling() if name in CATEGORICAL and choice != "weaver" else choice


def _constants(name: str, given: Any) -> Scaling:
    values = list(given) if isinstance(given, Sequence | np.ndarray) else []
    if len(values) in (2, 4) and all(isinstance(value, Real) for value in values):
        scaling = Scaling(*map(float, values))
        if math.isfinite(scaling.shift * scaling.scale) and scaling.low < scaling.high:
            return scaling
    raise ValueError(
        f"The scaling of {name!r} must be (centre, scale), (centre, scale, low, high) with "
        f"low < high, None or one of {METHODS}; got {given!r}."
    )


def standard_scaling(mean: float, std: float) -> Scaling:
    return Scaling(float(mean), float(1 / std), -CLIP, CLIP)


def weaver_scaling(values: np.ndarray) -> Scaling:
    """As ``robust_scaling``, but alike for all values; NaN counts as 0."""
    low, median, high = np.percentile(np.nan_to_num(values), [16, 50, 84])
    return standard_scaling(median, max(high - median, median - low) or 1.0)


def robust_scaling(values: np.ndarray) -> Scaling:
    """By the median and the wider side of the 16–84% interval. Flags stay as they are."""
    if np.isin(values, (0, 1)).all():
        return Scaling()
    low, median, high = np.quantile(values.astype(np.float64), [0.16, 0.5, 0.84])
    width = max(high - median, median - low)
    if not width:  # mostly one value, such as the zero of particles without a track
        deviations = np.abs(values - median)
        width = np.quantile(deviations[deviations > 0], 0.68) if deviations.any() else 1.0
    return standard_scaling(median, width)
