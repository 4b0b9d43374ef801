"""The jet axis: stored beside the constituents, or their sum."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import awkward as ak
import numpy as np

from skjet._jets.fields import KINEMATIC, canonical_name, field_names, missing_momentum_fields
from skjet._jets.flat import COLLECTION, BadJetsError, FlatJets
from skjet._jets.momenta import to_cartesian
from skjet._jets.schema import INPUT_POSITION, input_length_field
from skjet.physics import P4

_JET_FIELD = re.compile(r"(?:(jet|fjet|fatjet)[_.]?)?(.+)", re.IGNORECASE)
#: The per-jet field in which a transformer that truncates leaves the sum of all the particles.
UNTRUNCATED = "untruncated_p4"
#: The jet energy correction is "removed" by a raw factor that the jets must have, or "kept" in the
#: momentum. For what has seen only uncalibrated jets, or none, that factor is "optional".
Correction = Literal["removed", "kept", "optional"]
_TELLING_JETS = 16  # as many as a fit on files looks at
_UNCALIBRATED = 0.005  # the share by which such a momentum misses the constituents' sum
_CURE = (
    "Correct or drop the field, or give the transformers jet_axis='constituents' to use the sum "
    "of the constituents."
)


class AmbiguousAxisError(ValueError):
    """The jets have several stored momenta."""


def stored_axis(
    jets: FlatJets, columns: int | None = None, correction: Correction = "optional"
) -> np.ndarray:
    """The stored (px, py, pz, E) of each jet; no columns unless a whole momentum is stored.

    The last column is left out where neither energy nor mass is stored. ``columns`` asks for as
    many as a fit had, since a stored momentum and the constituents' sum give different scores.

    Constituents are not calibrated, so a ``rawFactor`` beside the momentum takes the jet energy
    correction out again, as far as ``correction`` asks for that.
    """
    if columns == 0 or (columns and not len(jets)):
        return np.empty((len(jets), columns))
    axis = _stored_axis(jets, correction)
    if columns and axis.shape[1] < columns:
        lacking = "jet_energy or jet_mass" if axis.shape[1] else "jet_pt, jet_eta and jet_phi"
        raise ValueError(
            f"This was fitted on jets with a stored momentum, but these lack {lacking}, and their "
            "constituents' sum would give other scores. Add the fields, or fit with "
            "jet_axis='constituents'."
        )
    return axis[:, :columns]


def correction_in(jets: FlatJets) -> Correction:
    """What a fit on these jets is to do with the correction of later ones."""
    jets = jets.take(np.arange(min(len(jets), _TELLING_JETS)))
    prefixes = _stored_momenta(jets)
    if any(raw_factor_prefix(field) in prefixes for field in _with_records_opened(jets).per_jet):
        return "removed"
    if not jets.constituents.has_momenta or not jets.counts.any():
        return "kept"
    stored, summed = (
        np.hypot(*p4[jets.counts > 0, :2].T) for p4 in (stored_axis(jets), summed_axis(jets))
    )
    return "optional" if np.median(np.abs(summed / stored - 1)) < _UNCALIBRATED else "kept"


def has_direction(jets: FlatJets) -> bool:
    """Whether the constituents or a stored momentum say where the jets point."""
    return not missing_momentum_fields(jets.particles) or bool(_stored_momenta(jets))


def _stored_momenta(jets: FlatJets) -> dict[str, dict[str, list[str]]]:
    """The fields of each whole momentum, by prefix and quantity."""
    by_prefix: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for field in _with_records_opened(jets).per_jet:
        prefix, quantity = axis_quantity(field)
        if quantity:
            by_prefix[prefix][quantity].append(field)
    return {p: names for p, names in by_prefix.items() if not missing_momentum_fields(names)}


def _stored_axis(jets: FlatJets, correction: Correction) -> np.ndarray:
    if not (momenta := _stored_momenta(jets)):
        return np.empty((len(jets), 0))
    jets, (prefix, names) = _with_records_opened(jets), next(iter(momenta.items()))
    fields = [field for found in momenta.values() for some in found.values() for field in some]
    if len(fields) > len(names):
        raise AmbiguousAxisError(
            f"The jet axis is ambiguous among {fields}. Rename or drop the extra fields, or pass "
            "jet_axis='constituents' to use the sum of the constituents."
        )
    given = {}
    for name, (field,) in names.items():
        given[name] = values = jets.jet_column(field)
        _require(jets, field, np.isfinite(values) & ((values > 0) | (name not in ("pt", "E"))))
    with np.errstate(all="ignore"):  # an absurd axis is refused when it meets the constituents
        p4 = to_cartesian(given)
    axis = np.stack([p4[name] for name in (P4 if given.keys() & {"E", "mass"} else P4[:3])], 1)
    raw = [field for field in jets.per_jet if raw_factor_prefix(field) == prefix]
    if not raw and correction == "removed":
        raise ValueError(
            "This was fitted on jets with a jet_rawFactor, and measures from their raw momentum. "
            "These lack it, and their corrected momentum would give other scores. Keep the field; "
            "or, if their momentum has no correction, add it with the value 0."
        )
    if raw and correction != "kept":
        factor = jets.jet_column(raw[0])
        _require(jets, raw[0], np.isfinite(factor) & (factor < 1))
        axis *= 1 - factor[:, None]
    return axis


def _require(jets: FlatJets, field: str, valid: np.ndarray) -> None:
    if len(rows := np.flatnonzero(~valid & (jets.counts > 0))):
        value = jets.jet_column(field)[rows[0]]
        raise BadJetsError(f"{field!r} is {value} in jet {rows[0]}. {_CURE}", rows)


def raw_factor_prefix(field: str) -> str | None:
    """The prefix of the momentum whose 1 − raw / corrected this field is, if it is one."""
    match = _JET_FIELD.fullmatch(field)
    is_factor = match and match[2].lower().replace("_", "") == "rawfactor"
    return (match[1] or "").lower() if match and is_factor else None


def is_of_axis(field: str) -> bool:
    """Whether the stored axis depends on this per-jet field."""
    return axis_quantity(field)[1] is not None or raw_factor_prefix(field) is not None


def summed_axis(jets: FlatJets) -> np.ndarray:
    """The (px, py, pz, E) of all of each jet's constituents together, in float64."""
    if UNTRUNCATED in jets.per_jet:
        return np.array(ak.to_numpy(jets.per_jet[UNTRUNCATED]), np.float64)
    if jets.constituents.schema.truncated:
        raise ValueError(
            f"These jets were truncated, and have lost the field {UNTRUNCATED!r} with the sum of "
            "all their particles. Keep that field, or pass the jets from before the featurizer."
        )
    if not jets.constituents.has_momenta:
        raise ValueError(
            "This needs the sum of the constituents, but they have no four-momenta. Name one of "
            f"the jets' own fields instead: {list(jets.per_jet)}."
        )
    particles, counts = jets.particles, jets.counts
    axis, starts = np.zeros((len(counts), 4)), jets.offsets[:-1][counts > 0]
    for i, name in enumerate(P4):
        axis[counts > 0, i] = np.add.reduceat(particles[name].astype(np.float64), starts)
    return axis


def describe_fields(jets: FlatJets) -> dict[str, Any]:
    """The fields that jets come with. An export takes the same as the fit saw."""
    own = {UNTRUNCATED, INPUT_POSITION, *map(input_length_field, jets.collections)}
    per_jet = [name for name in _with_records_opened(jets).per_jet if name not in own]
    others = {key: [n for n in x.fields if n not in own] for key, x in jets.collections.items()}
    return {"particles": others.pop(COLLECTION), "jets": per_jet, "other_collections": others}


@lru_cache(4096)
def axis_quantity(field: str) -> tuple[str, str | None]:
    """A per-jet field's prefix, and the part of a momentum that it is, if any."""
    match = _JET_FIELD.fullmatch(field)
    prefix, name = (match[1] or "", match[2]) if match else ("", "")
    # A bare y is the label, more often than not.
    name = "rapidity" if prefix and name.lower() == "y" else canonical_name(name)
    return prefix.lower(), name if name in KINEMATIC else None


def _with_records_opened(jets: FlatJets) -> FlatJets:
    records = [f for f, x in jets.per_jet.items() if x.fields and x.minmax_depth == (1, 1)]
    nested = {
        f"{field}.{name}": jets.per_jet[field][stored]
        for field in records
        for stored, name in field_names(jets.per_jet[field]).items()
    }
    return replace(jets, per_jet=jets.per_jet | nested)
