"""The jet axis: stored beside the constituents, or their sum."""

import re
from collections import defaultdict
from dataclasses import replace

import awkward as ak
import numpy as np

from skjet._jets.fields import KINEMATIC, canonical_name, missing_momentum_fields
from skjet._jets.flat import FlatJets
from skjet._jets.momenta import to_cartesian
from skjet.physics import P4

_JET_FIELD = re.compile(r"(?:(jet|fjet|fatjet)[_.]?)?(.+)", re.IGNORECASE)
#: The per-jet field in which a transformer that truncates leaves the sum of all the particles.
UNTRUNCATED = "untruncated_p4"
_CURE = "Correct the field, or pass jet_axis='constituents' to use the sum of the constituents."


def stored_axis(jets: FlatJets, columns: int | None = None) -> np.ndarray:
    """The stored (px, py, pz, E) of each jet; no columns unless a whole momentum is stored.

    The last column is left out where neither energy nor mass is stored. ``columns`` asks for as
    many as a fit had, since a stored momentum and the constituents' sum give different scores.
    """
    if columns == 0 or (columns and not len(jets)):
        return np.empty((len(jets), columns))
    axis = _stored_axis(jets)
    if columns and axis.shape[1] < columns:
        lacking = "jet_energy or jet_mass" if axis.shape[1] else "jet_pt, jet_eta and jet_phi"
        raise ValueError(
            f"This was fitted on jets with a stored momentum, but these lack {lacking}, and their "
            "constituents' sum would give other scores. Add the fields, or fit with "
            "jet_axis='constituents'."
        )
    return axis[:, :columns]


def _stored_axis(jets: FlatJets) -> np.ndarray:
    jets = _with_records_opened(jets)
    by_prefix: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for field in jets.per_jet:
        prefix, quantity = axis_quantity(field)
        if quantity:
            by_prefix[prefix][quantity].append(field)
    complete = [names for names in by_prefix.values() if not missing_momentum_fields(names)]
    if not complete:
        return np.empty((len(jets), 0))
    fields = [field for names in complete for spellings in names.values() for field in spellings]
    if len(fields) > len(complete[0]):
        raise ValueError(
            f"The jet axis is ambiguous among {fields}. Rename or drop the extra fields, or pass "
            "jet_axis='constituents' to use the sum of the constituents."
        )
    given = {name: jets.jet_column(field) for name, (field,) in complete[0].items()}
    occupied = jets.counts > 0
    for name, values in given.items():
        invalid = ~np.isfinite(values) | ((values <= 0) if name in ("pt", "E") else False)
        if (bad := invalid & occupied).any():
            jet = bad.argmax()
            raise ValueError(f"{complete[0][name][0]!r} is {values[jet]} in jet {jet}. {_CURE}")
    with np.errstate(all="ignore"):  # an absurd axis is refused when it meets the constituents
        p4 = to_cartesian(given)
    return np.stack([p4[name] for name in (P4 if given.keys() & {"E", "mass"} else P4[:3])], 1)


def summed_axis(jets: FlatJets) -> np.ndarray:
    """The (px, py, pz, E) of all of each jet's constituents together, in float64."""
    if UNTRUNCATED in jets.per_jet:
        return np.array(ak.to_numpy(jets.per_jet[UNTRUNCATED]), np.float64)
    if jets.constituents.schema.truncated:
        raise ValueError(
            f"These jets were truncated, and have lost the field {UNTRUNCATED!r} with the sum of "
            "all their particles. Keep that field, or pass the jets from before the featurizer."
        )
    particles, counts = jets.particles, jets.counts
    axis, starts = np.zeros((len(counts), 4)), jets.offsets[:-1][counts > 0]
    for i, name in enumerate(P4):
        axis[counts > 0, i] = np.add.reduceat(particles[name].astype(np.float64), starts)
    return axis


def describe_fields(jets: FlatJets) -> dict[str, list[str]]:
    """The fields that jets come with. An export takes the same as the fit saw."""
    per_jet = [name for name in _with_records_opened(jets).per_jet if name != UNTRUNCATED]
    return {"particles": list(jets.particles), "jets": per_jet}


def axis_quantity(field: str) -> tuple[str, str | None]:
    """A per-jet field's prefix, and the part of a momentum that it is, if any."""
    match = _JET_FIELD.fullmatch(field)
    prefix, name = (match[1] or "", match[2]) if match else ("", "")
    # A bare y is the label, more often than not.
    name = "rapidity" if prefix and name.lower() == "y" else canonical_name(name)
    return prefix.lower(), name if name in KINEMATIC else None


def _with_records_opened(jets: FlatJets) -> FlatJets:
    records = [f for f, x in jets.per_jet.items() if x.fields and x.minmax_depth == (1, 1)]
    nested = {f"{f}.{n}": jets.per_jet[f][n] for f in records for n in jets.per_jet[f].fields}
    return replace(jets, per_jet=jets.per_jet | nested)
