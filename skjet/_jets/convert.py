"""``as_jets``: the one door through which all input comes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.collection import nested_columns, read_columns, split_fields
from skjet._jets.containers import to_awkward
from skjet._jets.fields import (
    KINEMATIC,
    canonical_particle_names,
    has_momentum,
    missing_momentum_fields,
)
from skjet._jets.flat import COLLECTION, Collection, FlatJets, attachments_of
from skjet._jets.momenta import to_cartesian
from skjet._jets.schema import PARAMETER, parse_schema
from skjet._utils.limits import MAX_PARTICLES
from skjet.physics import P4

_CHUNK = 1 << 18  # particles; bounds the temporaries
_POLAR = ("pt", "eta", "phi")


def as_jets(
    X: Any, *, columns: Sequence[str] | None = None, collection: str | None = None
) -> ak.Array:
    """Convert jets in any accepted form to the canonical awkward array.

    Estimators call this themselves. Call it to name columns or a collection, or to convert once
    ahead of a search.

    Parameters
    ----------
    X : awkward array, DataFrame, dict of columns, NumPy array or list
        One entry per jet, with the momenta of its constituents in GeV.
    columns : sequence of str, optional
        Names for the last axis of a zero-padded array of shape (jets, particles, columns).
    collection : str, optional
        The field or column prefix of the constituents, where there are several.

    Returns
    -------
    jets : ak.Array
        ``jets * {constituents: var * {px, py, pz, E, ...}, ...}`` with float32 momenta and no
        padding. Particles keep their order and their other fields; per-jet fields ride along.

    Examples
    --------
    >>> from skjet import as_jets
    >>> jets = as_jets({"part_pt": [[3.0, 0.0]], "part_eta": [[0, 0]], "part_phi": [[0, 0]]})
    >>> jets.constituents.tolist()
    [[{'px': 3.0, 'py': 0.0, 'pz': 0.0, 'E': 3.0}]]
    """
    return flatten_jets(X, columns=columns, collection=collection).to_awkward()


def flatten_jets(
    X: Any, *, columns: Sequence[str] | None = None, collection: str | None = None
) -> FlatJets:
    """Validate jets as :func:`as_jets` does, and return their flat buffers."""
    if hasattr(type(X), "_gather"):  # file-backed jets, which validate through this module
        return X._gather()
    array = to_awkward(X, columns)
    if not array.fields or (not len(array) and array.layout.minmax_depth[1] < 2):
        return FlatJets.of(np.zeros(1, np.int64), {name: np.empty(0, np.float32) for name in P4})
    particle_columns, per_jet = split_fields(array.layout, collection)
    main = array.layout[COLLECTION] if COLLECTION in array.fields else array.layout
    schema = parse_schema(main.purelist_parameter(PARAMETER) if collection is None else None)
    constituents = Collection(*read_columns(particle_columns), schema)
    labels = {name: label for name, (label, _) in particle_columns.items()}
    jets = validate(FlatJets({COLLECTION: constituents}, per_jet, attachments_of(array)), labels)
    for name, column in per_jet.items():
        if column.fields and column.purelist_parameter(PARAMETER):  # a transformer has seen it
            jets = open_collection(jets, name)
    return jets


def open_collection(jets: FlatJets, name: str) -> FlatJets:
    """The jets with this among their collections, if so far it has only ridden along."""
    if name in jets.collections:
        return jets
    lists = [n for n, x in jets.per_jet.items() if x.fields and x.minmax_depth[1] > 1]
    if name not in lists:
        raise ValueError(
            f"The jets have no collection {name!r}; they have {[*jets.collections, *lists]}. Read "
            f"it with other_collections={{{name!r}: its prefix}}."
        )
    per_jet = dict(jets.per_jet)
    layout = per_jet.pop(name)
    columns = nested_columns(layout, f"{name}.")
    collection = Collection(
        *read_columns(columns), parse_schema(layout.purelist_parameter(PARAMETER))
    )
    if has_momentum(columns):
        collection = validate_collection(collection, {n: c[0] for n, c in columns.items()})
    return replace(jets, per_jet=per_jet).with_collection(name, collection)


def validate(jets: FlatJets, labels: dict[str, str]) -> FlatJets:
    """Canonical jets from raw ones. ``labels`` has the user's name for each particle field."""
    return jets.with_collection(COLLECTION, validate_collection(jets.constituents, labels))


def validate_collection(collection: Collection, labels: dict[str, str]) -> Collection:
    collection, labels = _rename(collection, labels)
    collection = _drop_padding(collection)
    if (counts := collection.counts).max(initial=0) > MAX_PARTICLES:
        raise ValueError(
            f"Jet {counts.argmax()} has {counts.max()} particles; the limit is {MAX_PARTICLES}. "
            "Check that each entry is one jet, or keep only its hardest particles."
        )
    others = {name: values for name, values in collection.fields.items() if name not in KINEMATIC}
    return replace(collection, fields=_four_momenta(collection, labels) | others)


def _rename(collection: Collection, labels: dict[str, str]) -> tuple[Collection, dict[str, str]]:
    """Give fields their canonical names, and remember the user's for error messages."""
    particles: dict[str, np.ndarray] = {}
    renamed: dict[str, str] = {}
    for given, name in canonical_particle_names(collection.fields).items():
        values = collection.fields[given]
        if name in KINEMATIC and (values.dtype.kind not in "iuf" or values.ndim != 1):
            raise ValueError(
                f"{labels[given]!r} must hold one real number per particle, not {values.dtype} "
                f"of shape {values.shape[1:]}. For events × jets × particles, flatten the events."
            )
        if name in particles:
            collection.reject(
                np.ma.filled(particles[name] != values, False),
                f"The field {name} is ambiguous: {renamed[name]!r} and {labels[given]!r} differ",
                "Drop or rename one of them.",
            )
        particles[name], renamed[name] = values, labels[given]
    if missing := missing_momentum_fields(particles):
        raise ValueError(
            f"The particles lack {' and '.join(map(repr, missing))}; their fields are "
            f"{list(labels.values())}. Provide px, py, pz or pt, eta (or rapidity), phi, "
            "optionally with energy or mass."
        )
    return replace(collection, fields=particles), renamed


def _drop_padding(collection: Collection) -> Collection:
    """Drop particles with zero pT or without any momentum; other Nones become NaN."""
    particles = collection.fields
    transverse = ("px", "py") if "px" in particles and "py" in particles else ("pt",)
    padding = np.logical_and.reduce([np.ma.filled(particles[n] == 0, False) for n in transverse])
    momenta = [values for name, values in particles.items() if name in KINEMATIC]
    if all(np.ma.isMaskedArray(values) for values in momenta):
        padding |= np.logical_and.reduce([np.ma.getmaskarray(values) for values in momenta])
    if padding.any():
        collection = collection.keep_particles(~padding)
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
