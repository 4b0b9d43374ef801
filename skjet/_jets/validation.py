"""From particles as they were read to valid ones, with px, py, pz, E where they have momenta."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from skjet._jets.axis import has_direction
from skjet._jets.fields import KINEMATIC, canonical_name, missing_momentum_fields
from skjet._jets.flat import COLLECTION, BadJetsError, Collection, FlatJets
from skjet._jets.momenta import to_cartesian
from skjet._jets.padding import Drop, drop_without_trace
from skjet._utils.limits import MAX_PARTICLES
from skjet.physics import P4

_T = TypeVar("_T")
_CHUNK = 1 << 18  # particles; bounds the temporaries
_MAX_ATTEMPTS = 100  # some errors name one jet at a time
_POLAR = ("pt", "eta", "phi")
_GHOST = 1e-18  # GeV; the square of anything softer, such as FastJet's ghosts, is 0 in float32
_NO_TRACK = (
    "NanoAOD marks candidates without a track so, and also needs its cm and PUPPI weights "
    "converted: give the whole events to read_jets or from_events. In other data, set the value "
    "and its uncertainty to 0 there, or leave out the fields that have the marker, as "
    "fields={'d0err': None} does for a file; and pass length_unit='cm' if they are in cm."
)
_MARKERS = (-1, -10)  # NanoAOD's, as stored and in mm
_MAX_PHI = 5 * np.pi  # room for any convention, and for a rotation on top of it


def validate(
    jets: FlatJets, labels: Mapping[str, dict[str, str]], drop: Drop = drop_without_trace
) -> FlatJets:
    """Canonical jets from raw ones. ``labels`` has the user's names, by collection and field."""
    for name, collection in jets.collections.items():
        if name not in labels or collection.schema.given_vectors:
            continue
        has_momenta = not missing_momentum_fields(collection.fields)
        if has_momenta and name != COLLECTION and "px" not in collection.fields:
            # Beside jets without a direction, such as DeepJet's, angles make no momentum.
            has_momenta = has_direction(jets)
        valid = _validated(collection, labels[name], has_momenta, partial(drop, name))
        jets = jets.with_collection(name, valid)
    return jets


def without_bad_jets(
    jets: FlatJets, function: Callable[[FlatJets], _T], errors: list[BadJetsError] | None = None
) -> tuple[_T, np.ndarray]:
    """The function of the jets that it accepts, and their rows. ``errors`` gets the reasons."""
    rows = np.arange(len(jets))
    for _ in range(_MAX_ATTEMPTS):
        try:
            return function(jets), rows
        except BadJetsError as error:
            last, good = error.among(rows), np.delete(np.arange(len(rows)), error.rows)
            jets, rows = jets.take(good), rows[good]
            if errors is not None:
                errors.append(last)
    raise last


def _validated(
    collection: Collection, labels: dict[str, str], has_momenta: bool, drop: Callable
) -> Collection:
    for name in collection.fields.keys() & KINEMATIC if has_momenta else ():
        values = collection.fields[name]
        if values.dtype.kind not in "iuf" or values.ndim != 1:
            raise ValueError(
                f"{labels[name]!r} must hold one real number per particle, not {values.dtype} "
                f"of shape {values.shape[1:]}. For events × jets × particles, flatten the events."
            )
    collection = _drop_padding(collection, has_momenta, drop)
    if len(rows := np.flatnonzero((counts := collection.counts) > MAX_PARTICLES)):
        raise BadJetsError(
            f"Jet {rows[0]} has {counts[rows[0]]} particles; the limit is {MAX_PARTICLES}. "
            "Check that each entry is one jet, or keep only its hardest particles.",
            rows,
        )
    for name, values in collection.fields.items():
        if canonical_name(name) in ("d0err", "dzerr") and values.ndim == 1:
            collection.reject(
                values < 0, f"The uncertainty {labels[name]!r} is negative", _NO_TRACK
            )
    _check_no_markers(collection, labels)
    if not has_momenta:
        return collection
    others = {name: values for name, values in collection.fields.items() if name not in KINEMATIC}
    return replace(collection, fields=_four_momenta(collection, labels) | others)


def _check_no_markers(collection: Collection, labels: dict[str, str]) -> None:
    """Without uncertainties, they show as a neutral particle's round d0 and dz."""
    fields = {name: x for name, x in collection.fields.items() if x.ndim == 1}
    names = [name for name in ("d0", "dz") if name in fields and f"{name}err" not in fields]
    if names and ({"d0", "dz"} <= fields.keys() or "charge" in fields):
        values, other = fields[names[0]], fields.get("dz" if names[0] == "d0" else "d0")
        marked = np.isin(values, _MARKERS) & (fields.get("charge", 0) == 0)
        marked &= other is None or other == values
        collection.reject(marked, f"{labels[names[0]]!r} has the marker −1", _NO_TRACK)


def _drop_padding(collection: Collection, has_momenta: bool, drop: Callable) -> Collection:
    """Drop particles that are None or, if they have momenta, lack pT; other Nones become NaN."""
    particles = collection.fields
    padding = np.zeros(collection.offsets[-1], bool)
    if has_momenta:
        transverse = ("px", "py") if "px" in particles and "py" in particles else ("pt",)
        soft = [np.ma.filled(abs(particles[name]) < _GHOST, False) for name in transverse]
        padding = np.logical_and.reduce(soft)
    telling = [
        x for n, x in particles.items() if x.ndim == 1 and (n in KINEMATIC or not has_momenta)
    ]
    if telling and all(np.ma.isMaskedArray(values) for values in telling):
        padding |= np.logical_and.reduce([np.ma.getmaskarray(values) for values in telling])
    if padding.any():
        collection = drop(collection, ~padding)
    return replace(
        collection, fields={n: _unmask(values) for n, values in collection.fields.items()}
    )


def _unmask(values: np.ndarray) -> np.ndarray:
    if np.ma.is_masked(values) and values.dtype.kind in "biuf":
        return np.ma.filled(values.astype(np.float64), np.nan)
    return np.asarray(values)


@np.errstate(all="ignore")  # what overflows is reported below, with its jet
def _four_momenta(collection: Collection, labels: dict[str, str]) -> dict[str, np.ndarray]:
    given = {name: values for name, values in collection.fields.items() if name in KINEMATIC}
    ready = all(name in given for name in P4)
    total = int(collection.offsets[-1])
    p4 = {
        name: np.ascontiguousarray(given[name], np.float32) if ready else np.empty(total, "f4")
        for name in P4
    }
    for start in range(0, total, _CHUNK):
        rows = slice(start, start + _CHUNK)
        chunk = {name: values[rows] for name, values in given.items()}
        _check_given(collection, chunk, labels, start)
        if not ready:
            for name, values in to_cartesian(chunk).items():
                p4[name][rows] = values
        _check_physical(collection, {name: p4[name][rows] for name in P4}, chunk, labels, start)
    return p4


def _check_given(
    collection: Collection, given: dict[str, np.ndarray], labels: dict[str, str], start: int
) -> None:
    for name, values in given.items():
        collection.reject(
            ~np.isfinite(values),
            f"{labels[name]!r} is NaN, infinite or None",
            "Remove that particle or jet; padding must have zero pT.",
            start,
        )
    if "phi" in given:
        cure = "It must be in radians."
        beyond = np.abs(given["phi"]) > _MAX_PHI
        collection.reject(beyond, f"{labels['phi']!r} is several turns", cure, start)
    if "pt" in given:
        cure = "It must be pT in GeV, not a logarithm, and zero or masked for padding."
        collection.reject(given["pt"] < 0, f"{labels['pt']!r} is negative", cure, start)


def _check_physical(
    collection: Collection,
    p4: dict[str, np.ndarray],
    given: dict[str, np.ndarray],
    labels: dict[str, str],
    start: int,
) -> None:
    p2 = p4["px"] ** 2 + p4["py"] ** 2 + p4["pz"] ** 2
    energy = p4["E"]
    names = [labels[name] for name in given]
    cure = "Check that each column has the right name and unit."
    overflow = ~np.isfinite(p2 + energy**2)
    collection.reject(overflow, f"The momentum from {names} overflows float32", cure, start)
    # Rounding leaves E a little below |p| in real files; half of it is no rounding.
    unphysical = (energy <= 0) | (4 * energy**2 < p2)
    collection.reject(unphysical, f"The energy from {names} is far below the momentum", cure, start)
    if all(name in given for name in (*P4[:3], *_POLAR)):
        polar = to_cartesian({name: given[name] for name in _POLAR})
        collection.reject(
            sum((polar[name] - p4[name]) ** 2 for name in P4[:3]) > 1e-4 * p2,
            f"The momentum is ambiguous: {[labels[name] for name in P4[:3]]} and "
            f"{[labels[name] for name in _POLAR]} disagree",
            "Drop or rename one of the two sets.",
            start,
        )
