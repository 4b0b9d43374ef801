"""A jet's hardest particles and its axis, chunk by chunk, as variables for the formulas."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from skjet._jets import FlatJets
from skjet._jets.axis import UNTRUNCATED, stored_axis, summed_axis
from skjet._jets.fields import PARTICLE_FIELDS
from skjet._jets.flat import chunk_slices, offsets_from
from skjet._jets.order import hardest_first
from skjet.physics import P4
from skjet.physics.features import VARIABLES, Particles
from skjet.physics.kinematics import delta_phi

_CHUNK = 1 << 19  # particles; bounds the temporaries
_ROWS_IN_CACHE = 1 << 13  # of features, while their columns are written in turn
_MAX_AXIS_SHIFT = 1.5  # ΔR; the largest jet radius in use
_MAX_JET_PT = 50_000  # GeV; the beam energy of a 100 TeV collider


@dataclass
class Selection:
    """The kept particles of some consecutive jets, hardest first."""

    jets: FlatJets
    first_jet: int
    axis: np.ndarray  # (jets, 4)
    summed: np.ndarray  # (jets, 4), before truncation
    fields_read: set[str] = field(default_factory=set)

    def variables(self) -> Particles:
        axis = Particles.of(torch.from_numpy(self.axis))
        counts = self.jets.counts
        return Particles(
            {*self.jets.particles, *jet_fields_for_particles(self.jets.per_jet)},
            self._load,
            lambda name: torch.from_numpy(np.repeat(axis[name].float().numpy(), counts)),
        )

    def require_finite(self, values: np.ndarray, what: str, cure: str) -> None:
        self._reject(~np.isfinite(values), f"{what} is NaN, infinite or None", cure)

    def _reject(self, bad: np.ndarray, problem: str, cure: str) -> None:
        if bad.any():
            jet = self.first_jet + self.jets.constituents.jet_of(bad.argmax())
            raise ValueError(f"{problem} in jet {jet}. {cure}")

    def _load(self, name: str) -> Tensor:
        self.fields_read.add(name)
        if name in self.jets.particles:
            values = self.jets.particles[name]
            if values.ndim != 1 or values.dtype.kind not in "biuf":
                raise ValueError(f"The field {name!r} must hold one number for each particle.")
        else:
            values = np.repeat(self.jets.jet_column(name), self.jets.counts)
        if name not in P4 and values.dtype.kind == "f":
            cure = "Fill in a value, for example with ak.nan_to_num or ak.fill_none."
            self.require_finite(values, f"The field {name!r}", cure)
            if name == "pdgId":
                cure = "PDG ids are whole numbers; undo any remapping of them."
                self._reject(values != np.round(values), "pdgId is fractional", cure)
        if name == "pdgId":
            cure = "If these are type indices, rename the field; types need PDG ids or flags."
            self._reject((values > 2) & (values < 10), "pdgId is that of a quark", cure)
        return torch.from_numpy(values.astype(np.int64 if name == "pdgId" else np.float32))


def select(
    jets: FlatJets, max_particles: int | None, axis_columns: int | None
) -> Iterator[Selection]:
    stored = stored_axis(jets, axis_columns)
    for rows in chunk_slices(jets.offsets, _CHUNK):
        chunk = jets.take(np.arange(rows.start, rows.stop))
        counts, axis = chunk.counts, (summed := summed_axis(chunk))
        _check_units(axis, rows.start)
        if stored.shape[1]:
            axis = summed.copy()
            axis[:, : stored.shape[1]] = stored[rows]
            axis[counts == 0] = 0
            _check_units(axis, rows.start)
            _check_agreement(axis, summed, stored.shape[1] == 4, rows.start)
        order = hardest_first(chunk.particles, counts, max_particles)
        kept = FlatJets.of(
            offsets_from(_kept_counts(counts, max_particles)),
            {name: values.take(order, axis=0) for name, values in chunk.particles.items()},
            chunk.per_jet,
        )
        yield Selection(kept, rows.start, axis, summed)


def add_fields(
    jets: FlatJets,
    max_particles: int | None,
    axis_columns: int | None,
    compute: Callable[[Selection], dict[str, Tensor | list[Tensor]]],
) -> FlatJets:
    """The selected particles with new fields. A list of tensors becomes one field of vectors."""
    offsets = offsets_from(_kept_counts(jets.counts, max_particles))
    fields: dict[str, np.ndarray] = {}
    sums = []
    read = set(jets.constituents.schema.fields_read)

    def output(name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if name not in fields:
            fields[name] = np.empty((offsets[-1], *shape), dtype)
        return fields[name]

    for selection in select(jets, max_particles, axis_columns):
        rows = slice(
            offsets[selection.first_jet], offsets[selection.first_jet + len(selection.jets)]
        )
        for name, values in (selection.jets.particles | compute(selection)).items():
            if isinstance(values, list):
                vectors = output(name, (len(values),), np.dtype(np.float32))
                _interleave([column.numpy() for column in values], vectors[rows])
            else:
                array = np.asarray(values)
                output(name, array.shape[1:], array.dtype)[rows] = array
        read |= selection.fields_read
        sums.append(selection.summed)
    per_jet = jets.per_jet
    if max_particles is not None:
        per_jet = per_jet | {UNTRUNCATED: ak.to_layout(np.concatenate(sums))}
    truncated = UNTRUNCATED in per_jet
    schema = replace(jets.constituents.schema, fields_read=tuple(sorted(read)), truncated=truncated)
    return replace(jets, per_jet=per_jet).with_constituents(
        offsets=offsets, fields=fields, schema=schema
    )


def _interleave(columns: list[np.ndarray], out: np.ndarray) -> None:
    for start in range(0, len(out), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        for i, column in enumerate(columns):
            out[rows, i] = column[rows]


def _kept_counts(counts: np.ndarray, max_particles: int | None) -> np.ndarray:
    return counts if max_particles is None else np.minimum(counts, max_particles)


def jet_fields_for_particles(names: Iterable[str]) -> set[str]:
    """A jet's own charge or PDG id must never pass for its particles'."""
    return set(names) - {*VARIABLES, *PARTICLE_FIELDS}


def _check_units(axis: np.ndarray, first_jet: int) -> None:
    jet_pt = np.hypot(axis[:, 0], axis[:, 1])
    if (too_hard := jet_pt > _MAX_JET_PT).any():
        raise ValueError(
            f"Jet {first_jet + too_hard.argmax()} has a pT of {jet_pt[too_hard][0]:.0f}, which no "
            "collider reaches in GeV. If the momenta are in MeV, divide them by 1000."
        )


def _check_agreement(
    stored: np.ndarray, summed: np.ndarray, has_energy: bool, first_jet: int
) -> None:
    """Calibration, pile-up and missing neutrals move an axis, but not out of the jet."""
    a, b = Particles.of(torch.from_numpy(stored)), Particles.of(torch.from_numpy(summed))
    distance = torch.hypot(a.eta - b.eta, delta_phi(a.phi, b.phi))
    agrees = (distance < _MAX_AXIS_SHIFT) & (a.pt > b.pt / 50)
    if has_energy:
        agrees &= a.p / 2 < a.E
    if (bad := ~agrees.numpy() & (summed[:, 3] > 0)).any():
        jet = int(bad.argmax())
        found = [
            f"({', '.join(f'{p[n][jet]:.3g}' for n in ('pt', 'eta', 'phi', 'E'))})" for p in (a, b)
        ]
        raise ValueError(
            f"In jet {first_jet + jet}, the stored (pT, η, φ, E) = {found[0]} does not fit the sum "
            f"of the constituents, {found[1]}. Check units and row order, and that the particles' "
            "angles are absolute; or pass jet_axis='constituents'."
        )
