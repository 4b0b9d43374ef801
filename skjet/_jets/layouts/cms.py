"""CMS's particle-flow candidates: lengths in cm, −1 for no track, and momenta before PUPPI."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.fields import KINEMATIC, canonical_name, has_momentum
from skjet._jets.flat import COLLECTION, Collection
from skjet._jets.layouts.layout import MOMENTA, Column, Group, Layout
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table
from skjet._jets.momenta import to_cartesian

COFFEA = (
    " For coffea's NanoEvents, pass all of them and name the jets, as in "
    "skjet.io.from_events(events, 'FatJet')."
)
PUPPI = "puppiWeight"
_SIGNS = {"d0Err", "dzErr", "pvAssocQuality", "puppiWeightNoLep", "trkQuality", "lostInnerHits"}
_ROUNDING = 0.005  # of the raw pT, from NanoAOD's shortened mantissas


@dataclass(frozen=True)
class Candidates:
    """A :class:`Convention`."""

    errors: dict[str, Column]
    puppi: Column | None
    #: The jet's pT and raw factor, where only they can tell whether it is a PUPPI jet.
    raw_pt: tuple[Column, Column] | None

    @classmethod
    def of(
        cls, group: Group, request: Request, raw_pt: tuple[Column, Column] | None
    ) -> "Candidates":
        columns = {canonical_name(field).lower(): x for field, x in group.offered.values()}
        errors = {name: columns[f"{name}err"] for name in ("d0", "dz") if f"{name}err" in columns}
        unweighted = request.fields.get(PUPPI, "") is None
        return cls(errors, None if unweighted else columns.get(PUPPI.lower()), raw_pt)

    def __call__(self, particles: Collection, jet_values: Callable[[Column], Any]) -> Collection:
        def values(column: Column) -> np.ndarray:
            return np.ma.filled(ak.to_numpy(ak.flatten(jet_values(column), axis=1)), 0)

        fields = dict(particles.fields)
        for name, error in self.errors.items():
            if read := fields.keys() & {name, f"{name}err"}:
                no_track = values(error) < 0
                fields |= {n: np.ma.where(no_track, np.float32(0), fields[n]) for n in read}
        if self.puppi is not None:
            weight = values(self.puppi)
            if self.raw_pt is not None:
                pt, factor = (np.asarray(jet_values(column), np.float64) for column in self.raw_pt)
                plain = _is_unweighted(particles, weight, pt * (1 - factor))
                weight = np.where(plain.repeat(particles.counts), np.float32(1), weight)
            fields |= {name: fields[name] * weight for name in fields.keys() & MOMENTA}
        return replace(particles, fields=fields)


@np.errstate(all="ignore")  # a bad jet is reported when it is validated
def _is_unweighted(particles: Collection, weight: np.ndarray, raw_pt: np.ndarray) -> np.ndarray:
    """``Jet`` is a PUPPI jet in Run 3 but not in Run 2. Each jet tells by its own raw momentum."""
    jet = np.repeat(np.arange(len(raw_pt)), particles.counts)
    momenta = {n: np.ma.filled(x, 0) for n, x in particles.fields.items() if n in KINEMATIC}
    p4 = to_cartesian(momenta)

    def misfit(weight: np.ndarray | float) -> np.ndarray:
        px, py = (np.bincount(jet, p4[name] * weight, len(raw_pt)) for name in ("px", "py"))
        return np.abs(np.hypot(px, py) / raw_pt - 1)

    plain, weighted = misfit(1.0), misfit(weight)
    # PUPPI jets are not made of candidates that PUPPI has removed.
    has_removed = np.bincount(jet, (weight == 0) & (p4["E"] > 0), len(raw_pt)) > 0
    return (has_removed & (plain < _ROUNDING)) | ((weighted > _ROUNDING) & (plain < weighted))


def with_conventions(table: Table, layout: Layout, request: Request) -> Layout:
    """Know NanoAOD's candidates by their fields, also where they have been given to their jets."""
    main = layout.collections[COLLECTION]
    fields = {offer.field for offer in main.offered.values()}
    if not ({"pt", PUPPI} <= fields and has_momentum(fields)):
        return layout
    in_cm = bool(fields & _SIGNS)
    per_jet = {name.lower(): column for name, column in layout.per_jet.items()}
    raw_pt = None
    if {"jet_pt", "jet_rawfactor"} <= per_jet.keys():
        raw_pt = per_jet["jet_pt"], per_jet["jet_rawfactor"]
    elif not in_cm and not table.in_memory:
        return layout  # an ntuple of someone's own, in which the weight may be a mere feature
    convention = Candidates.of(main, request, raw_pt)
    if main.prefix == "PFCands" and str(per_jet.get("jet_pt")).startswith("FatJet"):
        convention = replace(convention, raw_pt=None)  # a PUPPI jet in every era
    elif convention.puppi is not None and raw_pt is None:
        raise ValueError(
            f"These particles have a {PUPPI}, as CMS's candidates do, and only their jets can tell "
            "whether it applies."
            + (
                f"{COFFEA} If the momenta are weighted as they should be, drop that field."
                if table.in_memory
                else " Store jet_pt and jet_rawFactor with them. If the momenta are weighted as "
                f"they should be, pass fields={{{PUPPI!r}: None}}."
            )
        )
    return replace(
        layout,
        collections=layout.collections | {COLLECTION: replace(main, convention=convention)},
        units=replace(layout.units, length="cm" if in_cm else "mm"),
    )
