"""The scale of the momenta that a model was fitted on, by which it notices other units."""

from typing import NamedTuple

import numpy as np

from skjet._jets.flat import BadJetsError, FlatJets
from skjet._jets.stream import Jets
from skjet._jets.stretches import on_stretches

_SAMPLE = 2048  # jets
_ODD_SHARE = 0.1
# In GeV: below the one nothing is clustered as a jet, and the LHC makes none above the other.
_SOFTEST, _HARDEST = 3.0, 7000.0
_IMPOSSIBLE = 10_000.0  # with room for mismeasurement
# A soft jet has few particles. One whose many particles average less than this is in TeV.
_FAINT, _MANY = 0.1, 3


class _Scales(NamedTuple):
    """Of the jets that have constituents."""

    rows: np.ndarray
    #: Summed over the constituents.
    pt: np.ndarray
    softest: np.ndarray
    is_faint: np.ndarray


class PtRange(NamedTuple):
    """Where 98% of the training jets lie."""

    low: float
    high: float

    @classmethod
    def of(cls, jets: Jets) -> "PtRange | None":
        parts = on_stretches(jets, _SAMPLE, _scales)
        scales = _Scales(*map(np.concatenate, zip(*parts, strict=True)))
        if not len(scales.pt):
            return None
        _check_one_unit(scales)
        return cls(*np.quantile(scales.pt, [0.01, 0.99]).tolist())

    def check(self, jets: FlatJets) -> None:
        """A model may be tried on other jets, but not on impossible ones or 100 times off."""
        rows, pt, _, is_faint = _scales(jets)
        floor = min(self.low / 3, max(self.low / 100, _SOFTEST))
        ceiling = max(self.high * 3, min(self.high * 100, _HARDEST))
        known = f"This model knows jets with a pT of {self.low:.3g} to {self.high:.3g}, but"
        for odd, impossible, unit in (
            (pt < floor, is_faint, "TeV"),
            (pt > ceiling, pt > _IMPOSSIBLE, "MeV"),
        ):
            if odd.sum() > _ODD_SHARE * len(pt):
                found = f"{odd.mean():.0%} of these have about {np.median(pt[odd]):.3g}"
                raise ValueError(f"{known} {found}. {_cure(unit)}")
            if len(bad := np.flatnonzero(odd & impossible)):
                found = f"jet {rows[bad[0]]} has {pt[bad[0]]:.3g}"
                raise BadJetsError(f"{known} {found}. {_cure(unit)}", rows[bad])


def _check_one_unit(scales: _Scales) -> None:
    """A wide spectrum has no gap, and its hard jets have soft particles too."""
    pt, softest = scales.pt, scales.softest
    for odd, unit in ((scales.is_faint & (pt < _SOFTEST), "TeV"), (pt > _IMPOSSIBLE, "MeV")):
        if odd.all() or not odd.any():
            continue
        low, high = (odd, ~odd) if unit == "TeV" else (~odd, odd)
        has_gap = np.quantile(pt[high], 0.05) > 3 * np.quantile(pt[low], 0.99)
        if has_gap and np.median(softest[high]) > 30 * np.median(softest[low]):
            raise ValueError(
                f"These jets seem to be in different units: {odd.mean():.1%} have a pT of about "
                f"{np.median(pt[odd]):.3g}, and the others {np.median(pt[~odd]):.3g}. "
                f"{_cure(unit)} Read the samples one by one, and concatenate them."
            )


def _cure(unit: str) -> str:
    return (
        f"Momenta must be in GeV, in training too. If these are in {unit}, pass "
        f"momentum_unit={unit!r} to as_jets or read_jets."
    )


def _scales(jets: FlatJets) -> _Scales:
    rows = np.flatnonzero(counts := jets.counts)
    names = ("px", "py") if jets.constituents.has_momenta else ("pt",)
    if not len(rows) or names[0] not in jets.particles:
        return _Scales(rows[:0], np.empty(0), np.empty(0), np.empty(0, bool))
    each = np.sqrt(sum(jets.particles[name] ** 2 for name in names))
    pt, softest = (f.reduceat(each, jets.offsets[rows]) for f in (np.add, np.minimum))
    if "jet_pt" in jets.per_jet:  # tracks alone can carry very little of a jet
        pt = np.fmax(pt, jets.jet_column("jet_pt")[rows] / 10)
    return _Scales(rows, pt, softest, (counts[rows] >= _MANY) & (pt < _FAINT * counts[rows]))
