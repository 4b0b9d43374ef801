"""The scale of the momenta that a model was fitted on, by which it notices other units."""

from typing import NamedTuple

import numpy as np

from skjet._jets.flat import FlatJets
from skjet._jets.stream import Jets
from skjet._jets.stretches import on_stretches

_SAMPLE = 2048  # jets
_ODD_SHARE = 0.1
# In GeV: below the one nothing is clustered as a jet, and the LHC makes none above the other.
_SOFTEST, _HARDEST = 3.0, 7000.0


class PtRange(NamedTuple):
    """Where 98% of the training jets lie."""

    low: float
    high: float

    @classmethod
    def of(cls, jets: Jets) -> "PtRange | None":
        pt = np.concatenate(on_stretches(jets, _SAMPLE, _sample_pt))
        return cls(*np.quantile(pt, [0.01, 0.99]).tolist()) if len(pt) else None

    def check(self, jets: FlatJets) -> None:
        """A model may be tried on other jets, but not on impossible ones or 100 times off."""
        pt = _sample_pt(jets)
        floor = min(self.low / 3, max(self.low / 100, _SOFTEST))
        ceiling = max(self.high * 3, min(self.high * 100, _HARDEST))
        for odd, unit in ((pt < floor, "TeV"), (pt > ceiling, "MeV")):
            if odd.sum() > _ODD_SHARE * len(pt):
                raise ValueError(
                    f"This model knows jets with a pT of {self.low:.3g} to {self.high:.3g}, but "
                    f"{odd.mean():.0%} of these have about {np.median(pt[odd]):.3g}. Momenta must "
                    f"be in GeV, in training too. If these are in {unit}, pass "
                    f"momentum_unit={unit!r} to as_jets or read_jets."
                )


def _sample_pt(jets: FlatJets) -> np.ndarray:
    """The summed pT of the constituents, for some of the jets that have any."""
    rows = np.flatnonzero(jets.counts)
    if len(rows) > _SAMPLE:
        rows = np.sort(np.random.default_rng(0).choice(rows, _SAMPLE, replace=False))
    names = ("px", "py") if jets.constituents.has_momenta else ("pt",)
    if not len(rows) or names[0] not in jets.particles:
        return np.empty(0)
    some = jets.with_constituents(fields={n: jets.particles[n] for n in names}).constituents
    some = some.take(rows)
    pt = np.add.reduceat(np.sqrt(sum(x * x for x in some.fields.values())), some.offsets[:-1])
    if "jet_pt" in jets.per_jet:  # tracks alone can carry very little of a jet
        pt = np.fmax(pt, jets.jet_column("jet_pt")[rows] / 10)
    return pt
