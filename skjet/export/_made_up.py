"""Jets with the fields that a fit saw, for an export that is given none."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np
import torch

from skjet._expressions import Expression, is_expression
from skjet._jets import FlatJets, flatten_jets
from skjet._jets.axis import axis_quantity, raw_factor_prefix, summed_axis
from skjet._jets.fields import canonical_name
from skjet._jets.flat import COLLECTION, Collection, ranges
from skjet.datasets import load_top_sample
from skjet.export._probes import N_JETS
from skjet.physics import P4
from skjet.physics.features import CATEGORICAL, RELATIVE_ANGLES, VARIABLES, Particles
from skjet.preprocessing import JetConstituentFeaturizer

_USUAL_FIELDS = (*P4, "pdgId", "charge", "d0", "d0err", "dz", "dzerr")
_USUAL_AXIS = ("jet_pt", "jet_eta", "jet_phi", "jet_energy")
_ANGLES = {spelling for spellings in RELATIVE_ANGLES.values() for spelling in spellings}
# Nothing says where an expression such as log(n - 1) is finite, so these are tried in turn.
_RANGES = ((0.01, 1.0), (2.0, 50.0), (-1.0, -0.01))
_ATTEMPTS = 40
#: By collection, and under None for the jets themselves.
Fields = dict[str | None, list[str]]


def fields_seen(chain: list[Any]) -> Fields | None:
    """Each collection as the first step saw it that knows it."""
    fields: Fields = {}
    for step in reversed(chain):
        if seen := getattr(step, "fields_in_", None):
            fields |= {COLLECTION: seen["particles"], None: seen["jets"]}
            fields |= seen.get("other_collections", {})
    return fields or None


def jets_for(chain: list[Any], transform: Callable[[FlatJets], Any]) -> FlatJets:
    """From the shipped jets, with random numbers for other fields that ``transform`` accepts."""
    fields = _fields_named(chain) | (fields_seen(chain) or {})
    fields[None] = [name for name in fields[None] if name not in fields]  # those rode along
    real = flatten_jets(load_top_sample(return_X_y=True)[0][:N_JETS])
    vectors = {
        field: component
        for step in chain
        if isinstance(step, JetConstituentFeaturizer) and step.vectors
        for field, component in zip(step.vectors, P4, strict=True)
    }
    rng, first_error = np.random.default_rng(0), None
    for attempt in range(_ATTEMPTS):

        def draw(size: int, choices: int = min(1 + attempt, 2 + attempt % 2)) -> np.ndarray:
            return rng.uniform(*_RANGES[rng.integers(choices)], size).astype(np.float32)

        collections = {
            name: _collection(real.constituents, name, names, draw, vectors)
            for name, names in fields.items()
            if name is not None
        }
        try:
            transform(jets := FlatJets(collections, _per_jet(real, fields[None], draw)))
            return jets
        except ValueError as error:
            first_error = first_error or error
    raise ValueError(
        "The export is tried on made-up jets, which this pipeline refuses. Pass some real ones as "
        f"X. The reason was: {first_error}"
    )


def _fields_named(chain: list[Any]) -> Fields:
    """For imported weights, which have seen no jets."""
    of_jets = [*chain[-1].input_spec_.jet_features, *_USUAL_AXIS]
    fields: Fields = {}
    for step in chain:
        if isinstance(step, JetConstituentFeaturizer):
            texts: list[Any] = [formula or name for name, formula in step._all_formulas().items()]
            texts += [step.order] * (step.order not in ("auto", None))
            names = [name for text in texts if isinstance(text, str) for name in _names_in(text)]
            own = [canonical_name(n) for n in names if n not in VARIABLES and n not in of_jets]
            usual = step._variables().values() if step.configuration else _USUAL_FIELDS
            fields[step.collection] = [*fields.get(step.collection, usual), *own]
    return {COLLECTION: [*_USUAL_FIELDS], None: of_jets} | fields


def _names_in(text: str) -> list[str]:
    return list(Expression(text).names) if is_expression(text) else [text]


def _collection(
    real: Collection, name: str, fields: list[str], draw: Callable, vectors: dict[str, str]
) -> Collection:
    if name != COLLECTION:  # a few of the particles, moved so that they are nobody's twins
        position = ranges(np.zeros_like(real.counts), real.counts)
        real = real.keep_particles((position % 3 == 1) & (position < 24))
        turned = np.complex64(np.exp(0.03j)) * (real.fields["px"] + 1j * real.fields["py"])
        real = replace(real, fields=real.fields | {"px": turned.real, "py": turned.imag})
    known = Particles(real.fields, lambda field: torch.tensor(real.fields[field]))
    size, values = int(real.offsets[-1]), {}
    for field in fields:
        if field in (*P4, "pdgId", "pt", "eta", "phi", *CATEGORICAL, *vectors):
            values[field] = known[vectors.get(field, field)].numpy()
        elif field.lower().replace("_", "") in _ANGLES:
            values[field] = np.random.default_rng(len(values)).normal(0, 0.2, size).astype("f4")
        else:
            values[field] = draw(size)
    return Collection(real.offsets, values)


def _per_jet(real: FlatJets, fields: list[str], draw: Callable) -> dict[str, Any]:
    # A stored momentum differs a little from the sum, as a calibrated one does.
    rng = np.random.default_rng(0)
    p4 = summed_axis(real) * rng.uniform(1, 1.1, (len(real), 1))
    p4[:, :2] *= rng.uniform(0.99, 1, (len(real), 2))
    axis, per_jet = Particles.of(torch.from_numpy(p4)), {}
    for name in fields:
        quantity = axis_quantity(name)[1]
        if quantity == "theta":
            values = torch.atan2(axis.pt, axis.pz).numpy()
        elif raw_factor_prefix(name) is not None:
            values = rng.uniform(0, 0.1, len(real))
        else:
            values = axis[quantity].numpy() if quantity else draw(len(real))
        per_jet[name] = ak.to_layout(values.astype(np.float32))
    return per_jet
