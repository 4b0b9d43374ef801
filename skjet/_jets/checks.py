"""What each jet must satisfy as a whole: a possible momentum, and an axis among its particles."""

import numpy as np

from skjet._jets.axis import AmbiguousAxisError, stored_axis, summed_axis
from skjet._jets.flat import BadJetsError, FlatJets

MAX_JET_PT = 50_000  # GeV; the beam energy of a 100 TeV collider
_MAX_AXIS_SHIFT = 1.5  # ΔR; the largest jet radius in use
_MAX_EXCESS = 50  # of the constituents' pT over the jet's


def check_jets(jets: FlatJets, max_link_shift: float | None = None) -> FlatJets:
    if not jets.constituents.has_momenta or jets.constituents.schema.truncated:
        return jets
    summed, stored = summed_axis(jets), usable_axis(jets)
    check_momenta(summed)
    if stored.shape[1]:
        check_momenta(np.where(summed[:, 3:] > 0, stored, 0))
        if max_link_shift:
            _check_links(stored, summed, max_link_shift)
        check_agreement(stored, summed)
    return jets


def _check_links(stored: np.ndarray, summed: np.ndarray, limit: float) -> None:
    shift, _ = offsets_from_axis(stored, summed)
    if len(rows := np.flatnonzero((shift > limit) & (summed[:, 3] > 0))):
        raise BadJetsError(
            f"The particles of jet {rows[0]} lie ΔR = {shift[rows[0]]:.2g} from its axis, so the "
            "indices that link them are wrong. That happens when jets are sorted or dropped and "
            "their link table is not. Read the jets first, and sort or select them afterwards.",
            rows,
        )


def usable_axis(jets: FlatJets) -> np.ndarray:
    """The stored axis. Of several, none can be held against the particles."""
    try:
        return stored_axis(jets)
    except AmbiguousAxisError:
        return np.empty((len(jets), 0))


def check_momenta(axis: np.ndarray) -> None:
    pt = np.hypot(axis[:, 0], axis[:, 1])
    if len(rows := np.flatnonzero(pt > MAX_JET_PT)):
        raise BadJetsError(
            f"Jet {rows[0]} has a pT of {pt[rows[0]]:.0f}, which no collider reaches in GeV. It is "
            "mismeasured; or, if the momenta of all jets are in MeV, pass momentum_unit='MeV'.",
            rows,
        )


def check_agreement(stored: np.ndarray, summed: np.ndarray, other_cure: str = "") -> None:
    """Calibration, pile-up and missing neutrals move an axis, but not out of the jet."""
    shift, ratio = offsets_from_axis(stored, summed)
    agrees = (shift < _MAX_AXIS_SHIFT) & (ratio < _MAX_EXCESS)
    if stored.shape[1] == 4:
        agrees &= np.linalg.norm(stored[:, :3], axis=1) / 2 < stored[:, 3]
    if len(rows := np.flatnonzero(~agrees & (summed[:, 3] > 0))):
        found = [
            ", ".join(f"{x[0]:.3g}" for x in (*_polar(p4), *p4.T[3:]))
            for p4 in (stored[rows[:1]], summed[rows[:1]])
        ]
        raise BadJetsError(
            f"In jet {rows[0]}, the stored (pT, η, φ, E) = ({found[0]}) does not fit the sum of "
            f"the constituents, ({found[1]}). Check units and row order, and that the particles' "
            f"angles are absolute.{other_cure}",
            rows,
        )


@np.errstate(all="ignore")  # empty jets give NaN
def offsets_from_axis(stored: np.ndarray, summed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ΔR between the two, and the ratio of the summed to the stored pT."""
    (pt, eta, phi), (summed_pt, summed_eta, summed_phi) = _polar(stored), _polar(summed)
    return np.hypot(eta - summed_eta, np.arccos(np.cos(phi - summed_phi))), summed_pt / pt


def _polar(p4: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pt = np.hypot(p4[:, 0], p4[:, 1])
    return pt, np.arcsinh(p4[:, 2] / pt), np.arctan2(p4[:, 1], p4[:, 0])
