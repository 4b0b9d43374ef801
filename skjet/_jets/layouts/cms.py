"""CMS's particle-flow candidates: lengths in cm, −1 for no track, and momenta before PUPPI."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.fields import canonical_name, has_momentum, plain_spelling
from skjet._jets.flat import COLLECTION, Collection
from skjet._jets.layouts import puppi
from skjet._jets.layouts.layout import LENGTHS, MOMENTA, Column, Group, Layout, Reader
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table

COFFEA = (
    " For coffea's NanoEvents, pass all of them and name the jets, as in "
    "skjet.io.from_events(events, 'FatJet')."
)
PUPPI = "puppiWeight"
#: What a jet has stored that can tell whether it is a PUPPI jet.
TELLING = ("pt", "eta", "phi", "mass", "rawfactor")
_NO_TRACK = -1


@dataclass(frozen=True)
class Candidates:
    """A :class:`Convention`."""

    lengths: dict[str, Column]
    puppi: Column | None
    #: The columns of :data:`TELLING`, where only they can tell whether it is a PUPPI jet.
    jet: dict[str, Column] | None = None

    @classmethod
    def of(cls, group: Group, request: Request) -> "Candidates":
        columns = _columns(group)
        lengths = {name: columns[name] for name in LENGTHS if name in columns}
        return cls(lengths, None if is_left_out(request) else columns.get(PUPPI.lower()))

    def __call__(self, particles: Collection, jet_values: Callable[[Column], Any]) -> Collection:
        fields = dict(particles.fields)
        if read := [name for name in fields if canonical_name(name) in self.lengths]:
            no_track = self.marked(jet_values)
            fields |= {n: np.ma.where(no_track, np.float32(0), fields[n]) for n in read}
        if self.puppi is not None:
            weight = _values(jet_values, self.puppi)
            if self.jet is not None:
                plain = self.verdicts(particles, jet_values) == puppi.PLAIN
                weight = np.where(plain.repeat(particles.counts), np.float32(1), weight)
            fields |= {name: fields[name] * weight for name in fields.keys() & MOMENTA}
        return replace(particles, fields=fields)

    def marked(self, jet_values: Callable[[Column], Any]) -> np.ndarray:
        """The candidates without a track."""
        if errors := [c for name, c in self.lengths.items() if name.endswith("err")]:
            return np.logical_or.reduce([_values(jet_values, c) < 0 for c in errors])
        values = [_values(jet_values, column) for column in self.lengths.values()]
        return np.logical_and.reduce([x == _NO_TRACK for x in values])

    def verdicts(self, particles: Collection, jet_values: Callable[[Column], Any]) -> np.ndarray:
        assert self.puppi is not None
        jet = dict.fromkeys(TELLING, np.full(len(particles.counts), np.nan))
        for name, column in (self.jet or {}).items():
            jet[name] = np.ma.filled(ak.to_numpy(jet_values(column)).astype(np.float64), np.nan)
        return puppi.verdicts(particles, _values(jet_values, self.puppi), jet)


@dataclass(frozen=True)
class _TakenAsWeighted:
    """A :class:`Convention` for candidates of unknown origin. It only checks."""

    candidates: Candidates
    cure: str

    def __call__(self, particles: Collection, jet_values: Callable[[Column], Any]) -> Collection:
        if self.candidates.verdicts(particles, jet_values).sum() * puppi.WEIGHTED > 0:
            raise ValueError(
                f"These particles add up to their jets only with their {PUPPI}. Multiply their pT "
                f"and mass by it. {self.cure}"
            )
        return particles


@dataclass(frozen=True)
class WithoutWeights:
    """A :class:`Convention` for candidates that should have a PUPPI weight and have none."""

    candidates: Candidates
    #: The columns of the jets' η and φ, if they are stored.
    direction: tuple[Column, Column] | None
    #: The column that is not there.
    lacking: str
    in_memory: bool

    def __call__(self, particles: Collection, jet_values: Callable[[Column], Any]) -> Collection:
        angles = [ak.to_numpy(jet_values(column)) for column in self.direction or ()]
        if particles.offsets[-1] and not (angles and puppi.point_along(particles, *angles)):
            cure = "add it with ones" if self.in_memory else f"pass fields={{{PUPPI!r}: None}}"
            why = (
                "do not add up to their jets" if angles else "have no jet η and φ to check them by"
            )
            raise ValueError(
                f"There is no {self.lacking!r}, and the candidates {why}, so these may be PUPPI "
                f"jets. Keep that column when slimming. To take the candidates unweighted, {cure}."
            )
        return self.candidates(particles, jet_values)


def is_left_out(request: Request) -> bool:
    """Whether the user has asked for candidates without their PUPPI weights."""
    return any(plain_spelling(n) == PUPPI.lower() and c is None for n, c in request.fields.items())


def with_conventions(table: Table, layout: Layout, request: Request) -> Layout:
    """Know NanoAOD's candidates also where they have been given to their jets.

    An ntuple of someone's own may have the same names, so it takes NanoAOD's markers as well.
    """
    main = layout.collections[COLLECTION]
    fields = _columns(main).keys()
    if not ({"pt", PUPPI.lower()} <= fields and has_momentum(fields)):
        return layout
    if main.prefix == COLLECTION and "px" in fields:
        return layout  # converted before
    candidates = Candidates.of(main, request)
    is_raw = _has_markers(table, layout, candidates)
    is_named_so = main.prefix.lower() == "pfcands"
    if is_raw is False or (is_raw is None and "px" in fields):
        return layout
    per_jet = {plain_spelling(name): column for name, column in layout.per_jet.items()}
    jet = {name: per_jet[f"jet{name}"] for name in TELLING if f"jet{name}" in per_jet}
    drop = "drop that field" if table.in_memory else f"pass fields={{{PUPPI!r}: None}}"
    cure = f"If the momenta are weighted as they should be, {drop}."
    if is_raw or is_named_so:
        layout = replace(layout, units=replace(layout.units, length="cm"))
        if is_named_so and str(jet.get("pt")).lower().startswith("fatjet"):
            return _with(layout, candidates)  # a PUPPI jet in every era
        if candidates.puppi is None or {"pt", "rawfactor"} <= jet.keys():
            return _with(layout, replace(candidates, jet=jet))
    elif candidates.puppi is None:
        return layout
    elif candidates.lengths and not request.length_unit and "rawfactor" in jet:
        raise ValueError(
            f"These particles have a {PUPPI}, as CMS's candidates do, but all have tracks, so "
            "nothing shows whether their lengths are still in cm. Pass length_unit='cm' or 'mm'."
        )
    elif {"pt", "rawfactor"} <= jet.keys():
        return _with(layout, _TakenAsWeighted(replace(candidates, jet=jet), cure))
    elif not table.in_memory or "pt" in jet:
        return layout  # the weight may be a mere feature
    raise ValueError(
        f"These particles have a {PUPPI}, as CMS's candidates do, and only their jets can tell "
        "whether it applies."
        + (COFFEA if table.in_memory else " Store jet_pt and jet_rawFactor with them.")
        + f" {cure}"
    )


def _has_markers(table: Table, layout: Layout, candidates: Candidates) -> bool | None:
    """Whether particles without a track have NanoAOD's −1; None if there are no such particles."""
    if not candidates.lengths:
        return None
    read = Reader.probe(table, layout.anchor)
    values = [
        np.nan_to_num(_values(lambda column: layout.jet_values(read, column), column))
        for column in candidates.lengths.values()
    ]
    if len({len(x) for x in values}) > 1:
        return False  # reading reports it
    marked, blank = (np.logical_and.reduce([x == v for x in values]).sum() for v in (_NO_TRACK, 0))
    if marked > blank:
        return True
    # An ntuple's own markers, which are refused later, do not say that it is in cm.
    errors = [x for name, x in zip(candidates.lengths, values, strict=True) if "err" in name]
    has_others = any((x < 0).any() for x in errors)
    return False if blank or has_others else None


def _with(layout: Layout, convention: Candidates | _TakenAsWeighted) -> Layout:
    main = replace(layout.collections[COLLECTION], convention=convention)
    return replace(layout, collections=layout.collections | {COLLECTION: main})


def _columns(group: Group) -> dict[str, Column]:
    return {plain_spelling(canonical_name(field)): x for field, x in group.offered.values()}


def _values(jet_values: Callable[[Column], Any], column: Column) -> np.ndarray:
    return np.ma.filled(ak.to_numpy(ak.flatten(jet_values(column), axis=1)), 0)
