"""The jet axis that a file stores beside the constituents."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from skjet._jets.fields import KINEMATIC, canonical_name, missing_momentum_fields
from skjet._jets.flat import FlatJets
from skjet._jets.momenta import to_cartesian
from skjet.physics import P4

_JET_FIELD = re.compile(r"(?:(jet|fjet|fatjet)[_.]?)?(.+)", re.IGNORECASE)
_CURE = "Correct the field, or pass jet_axis='constituents' to use the sum of the constituents."


def stored_axis(jets: FlatJets) -> np.ndarray | None:
    """The stored (px, py, pz, E) of each jet, or None unless a whole momentum is stored.

    The last column is left out where neither energy nor mass is stored.
    """
    jets, complete = _complete_momenta(jets)
    if not complete:
        return None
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


def stored_axis_columns(jets: FlatJets) -> int:
    """How many columns :func:`stored_axis` has: 0, 3 or 4."""
    complete = _complete_momenta(jets)[1]
    return 3 + bool(complete[0].keys() & {"E", "mass"}) if complete else 0


def _complete_momenta(jets: FlatJets) -> tuple[FlatJets, list[dict[str, list[str]]]]:
    """The jets with their records opened, and each whole momentum's fields by quantity."""
    by_prefix: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    records = [f for f, x in jets.per_jet.items() if x.fields and x.minmax_depth == (1, 1)]
    nested = {f"{f}.{n}": jets.per_jet[f][n] for f in records for n in jets.per_jet[f].fields}
    jets = replace(jets, per_jet=jets.per_jet | nested)
    for field in jets.per_jet:
        if match := _JET_FIELD.fullmatch(field):
            # A bare y is the label, more often than not.
            name = "rapidity" if match[1] and match[2].lower() == "y" else canonical_name(match[2])
            if name in KINEMATIC:
                by_prefix[(match[1] or "").lower()][name].append(field)
    return jets, [names for names in by_prefix.values() if not missing_momentum_fields(names)]
