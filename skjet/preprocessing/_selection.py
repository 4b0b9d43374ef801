"""The kept particles of a collection and their jet's axis, chunk by chunk."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from skjet._jets import FlatJets
from skjet._jets.axis import UNTRUNCATED, Correction, stored_axis, summed_axis
from skjet._jets.checks import check_agreement, check_momenta
from skjet._jets.flat import (
    COLLECTION,
    BadJetsError,
    Collection,
    chunk_slices,
    offsets_from,
    ranges,
)
from skjet._jets.order import hardest_first
from skjet._jets.padding import input_lengths
from skjet._jets.schema import INPUT_POSITION, input_count_field
from skjet._utils.limits import MAX_PARTICLES
from skjet._utils.threads import map_in_threads
from skjet.physics import P4
from skjet.physics.features import Particles
from skjet.preprocessing._variables import jet_axis, particle_variables

_CHUNK = 1 << 19  # particles; bounds the temporaries
_MAX_THREADS = 8  # each holds the temporaries of a chunk
_ROWS_IN_CACHE = 1 << 13  # of features, while their columns are written in turn
_OWN_AXIS = " To use the sum instead, pass jet_axis='constituents'."


@dataclass(frozen=True)
class Rule:
    """Which particles a transformer takes, and from where it measures them.

    Particles fall by :meth:`sort_key`, and among equal ones rise by each of :meth:`tie_breakers`.
    Then the first :meth:`kept` stay. :func:`select` does so in memory, and an export on its slots.
    """

    collection: str = COLLECTION
    max_particles: int | None = None
    #: How many components of a stored jet momentum to use; None for all that there are.
    axis_columns: int | None = 0
    #: Gives the value by which particles fall, or None to keep their order. By default, pT.
    key: Callable[[Particles], Tensor | None] | None = None
    #: Whether anything is measured from the jet's axis.
    has_axis: bool = True
    axis_correction: Correction = "optional"

    def sort_key(self, particles: Particles) -> Tensor | None:
        if self.key:
            return self.key(particles)
        if particles._has_momenta:
            return particles.px * particles.px + particles.py * particles.py
        return particles.pt if "pt" in particles or "px" in particles else None

    @staticmethod
    def tie_breakers(fields: Mapping[str, Any], read: Container[str]) -> list[str]:
        """The fields that are ``read`` decide before the others, which an export does not have."""
        momenta = P4[::-1] if all(name in fields for name in P4) else ()
        others = {name for name, x in fields.items() if x.ndim == 1} - {*momenta, INPUT_POSITION}
        return [*momenta, *sorted(others, key=lambda name: (name in read, name), reverse=True)]

    def kept(self, counts: Any) -> Any:
        """For counts in NumPy or torch."""
        return counts.clip(max=self.max_particles or MAX_PARTICLES)


@dataclass
class Selection:
    """The kept particles of some consecutive jets, in their new order."""

    jets: FlatJets
    particles: Collection
    first_jet: int
    stored: np.ndarray  # (jets, 0, 3 or 4)
    summed: np.ndarray | None  # (jets, 4), of the constituents before truncation
    fields_read: set[str] = field(default_factory=set)

    def variables(self, checked: bool = True) -> Particles:
        """Unless ``checked``, fields may hold NaN."""
        counts = self.particles.counts

        def load(name: str) -> Tensor:
            return self._tensor(name, self._field(name), checked)

        return particle_variables(
            self.particles.fields,
            load,
            self.jets.per_jet,
            self._jet_field,
            self.axis(),
            lambda values: torch.from_numpy(np.repeat(values.numpy(), counts)),
        )

    def axis(self) -> Particles:
        summed = None if self.summed is None else torch.from_numpy(self.summed)
        return jet_axis(torch.from_numpy(self.stored), summed, self.jets.per_jet, self._jet_field)

    def require_finite(self, values: np.ndarray, what: str, cure: str) -> None:
        self._reject(~np.isfinite(values), f"{what} is NaN, infinite or None", cure)

    def _reject(self, bad: np.ndarray, problem: str, cure: str) -> None:
        if bad.any():
            jet = self.first_jet + self.particles.jet_of(bad.argmax())
            raise ValueError(f"{problem} in jet {jet}. {cure}")

    def _jet_field(self, name: str) -> Tensor:
        self.fields_read.add(name)
        return torch.from_numpy(self.jets.jet_column(name))

    def _field(self, name: str) -> np.ndarray:
        self.fields_read.add(name)
        values = self.particles.fields[name]
        if values.ndim != 1 or values.dtype.kind not in "biuf":
            raise ValueError(f"The field {name!r} must hold one number for each particle.")
        return values

    def _tensor(self, name: str, values: np.ndarray, checked: bool) -> Tensor:
        is_validated = name in P4 and self.particles.has_momenta
        if values.dtype.kind == "f" and (checked or name == "pdgId") and not is_validated:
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
    jets: FlatJets, rule: Rule, compute: Callable[[Selection], Any] | None = None
) -> Iterator[Selection]:
    """``compute`` is what will be done with each selection, and so shows which fields count."""
    return (_kept(check(), rule, compute) for check in _chunks(jets, rule))


def _kept(whole: Selection, rule: Rule, compute: Callable[[Selection], Any] | None) -> Selection:
    particles = whole.particles
    order = _order(whole, rule, partial(_tie_breakers, whole, rule, compute))
    offsets = offsets_from(rule.kept(particles.counts))
    fields = {name: values.take(order, axis=0) for name, values in particles.fields.items()}
    if INPUT_POSITION not in fields:
        starts = np.repeat(particles.offsets[:-1], np.diff(offsets))
        fields[INPUT_POSITION] = (order - starts).astype(np.int16)
    return replace(whole, particles=Collection(offsets, fields))


def check_values(jets: FlatJets, rule: Rule, fields: Container[str]) -> None:
    """Refuse the momenta, axes and PDG ids that a transformer with this rule would refuse."""
    for check in _chunks(jets, rule):
        whole = check()
        if "pdgId" in fields:
            whole.variables()["pdgId"]


def add_fields(
    jets: FlatJets,
    rule: Rule,
    compute: Callable[[Selection], dict[str, Tensor | list[Tensor]]],
    axis_from_fit: bool,
    in_threads: bool = False,
) -> FlatJets:
    """The selected particles with new fields. A list of tensors becomes one field of vectors.

    With ``in_threads``, chunks are shared among as many threads as torch would use.
    """
    before = jets.collections[rule.collection]
    offsets = offsets_from(rule.kept(before.counts))
    fields: dict[str, np.ndarray] = {}

    def output(name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if name not in fields:
            fields.setdefault(name, np.empty((offsets[-1], *shape), dtype))  # the first thread's
        return fields[name]

    def fill(check: Callable[[], Selection]) -> tuple[set[str], np.ndarray | None, int]:
        selection = _kept(check(), rule, compute)
        rows = slice(
            offsets[selection.first_jet], offsets[selection.first_jet + len(selection.jets)]
        )
        for name, values in (selection.particles.fields | compute(selection)).items():
            if isinstance(values, list):
                vectors = output(name, (len(values),), np.dtype(np.float32))
                _interleave([column.numpy() for column in values], vectors[rows])
            else:
                array = np.asarray(values)
                output(name, array.shape[1:], array.dtype)[rows] = array
        return selection.fields_read, selection.summed, selection.stored.shape[1]

    n_threads = min(torch.get_num_threads(), _MAX_THREADS) if in_threads else 1
    read, sums, axis_columns = zip(
        *map_in_threads(fill, _chunks(jets, rule), n_threads), strict=True
    )
    per_jet, truncates = dict(jets.per_jet), rule.max_particles is not None
    if INPUT_POSITION not in before.fields:
        per_jet |= input_lengths(rule.collection, before)
    if truncates and not before.schema.truncated:
        per_jet[input_count_field(rule.collection)] = ak.to_layout(before.counts.astype(np.int16))
        if rule.collection == COLLECTION and sums[0] is not None:
            per_jet[UNTRUNCATED] = ak.to_layout(np.concatenate(sums))
    schema = replace(
        before.schema,
        axis_columns=axis_columns[0],
        axis_from_fit=axis_from_fit,
        axis_correction=rule.axis_correction,
        truncated=before.schema.truncated or truncates,
        fields_read=tuple(sorted(set(before.schema.fields_read).union(*read))),
    )
    return replace(jets, per_jet=per_jet).with_collection(
        rule.collection, Collection(offsets, fields, schema)
    )


def _chunks(jets: FlatJets, rule: Rule) -> list[Callable[[], Selection]]:
    """Each checks some consecutive jets, and gives all their particles in the given order."""
    stored = stored_axis(jets, rule.axis_columns, rule.axis_correction)

    def checked(rows: slice) -> Selection:
        chunk = jets.take(np.arange(rows.start, rows.stop))
        particles = chunk.collections[rule.collection]
        summed = summed_axis(chunk) if rule.has_axis and chunk.constituents.has_momenta else None
        # A jet without particles may have anything stored.
        given = np.where((particles.counts > 0)[:, None], stored[rows], 0)
        whole = Selection(chunk, particles, rows.start, given, summed)
        _check_axis(whole)
        return whole

    offsets = jets.collections[rule.collection].offsets
    return [partial(checked, rows) for rows in chunk_slices(offsets, _CHUNK)]


def _order(whole: Selection, rule: Rule, tie_breakers: Callable[[], list[str]]) -> np.ndarray:
    """The rows of the kept particles."""
    particles, counts = whole.particles, whole.particles.counts
    if rule.key is None and particles.has_momenta:  # the same order, several times faster
        return hardest_first(particles.fields, counts, rule.max_particles, tie_breakers)
    kept = ranges(particles.offsets[:-1], rule.kept(counts))
    if (key := rule.sort_key(whole.variables())) is None:
        return kept
    whole.require_finite(key.numpy(), "The value that orders the particles", "Guard its formula.")
    jet = np.repeat(np.arange(len(counts)), counts)
    order = np.lexsort([-key.numpy(), jet])
    if ((np.diff(key.numpy()[order]) == 0) & (np.diff(jet) == 0)).any():
        others = [particles.fields[name] for name in reversed(tie_breakers())]
        order = np.lexsort([*others, -key.numpy(), jet])
    return order[kept]


def _tie_breakers(
    whole: Selection, rule: Rule, compute: Callable[[Selection], Any] | None
) -> list[str]:
    particles = whole.particles
    if compute:  # on no particles, only to see what it reads
        fields = {name: values[:0] for name, values in particles.fields.items()}
        compute(replace(whole, particles=Collection(np.zeros_like(particles.offsets), fields)))
    return rule.tie_breakers(particles.fields, {*particles.schema.fields_read, *whole.fields_read})


def _interleave(columns: list[np.ndarray], out: np.ndarray) -> None:
    for start in range(0, len(out), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        for i, column in enumerate(columns):
            out[rows, i] = column[rows]


def _check_axis(whole: Selection) -> None:
    try:
        for p4 in (whole.summed, whole.stored):
            if p4 is not None and p4.shape[1]:
                check_momenta(p4)
        if whole.summed is not None and whole.stored.shape[1]:
            occupied = whole.particles.counts[:, None] > 0
            check_agreement(whole.stored, whole.summed * occupied, _OWN_AXIS)
    except BadJetsError as error:
        raise error.among(whole.first_jet + np.arange(len(whole.jets))) from None
