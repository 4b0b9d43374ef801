"""Jets on which an export is compared with its pipeline."""

from typing import Any

import awkward as ak
import numpy as np
import torch

from skjet._jets import FlatJets, as_jets, flatten_jets
from skjet._jets.axis import UNTRUNCATED, axis_quantity, raw_factor_prefix, summed_axis
from skjet._jets.fields import canonical_name
from skjet._jets.flat import offsets_from, ranges
from skjet._jets.stream import FileBackedJets
from skjet._utils.limits import MAX_PARTICLES
from skjet.datasets import load_top_sample
from skjet.physics import P4
from skjet.physics.features import CATEGORICAL, VARIABLES, Particles

_JETS, _JETS_PER_SHAPE = 48, 8
_USUAL_FIELDS = ("pdgId", "charge", "d0", "d0err", "dz", "dzerr")


def sample_jets(chain: list[Any], X: Any) -> FlatJets:
    """Some of the user's jets, or else ours with the fields that the fit saw."""
    if X is not None:
        jets = flatten_jets((X if isinstance(X, FileBackedJets) else as_jets(X))[: 4 * _JETS])
        if not jets.offsets[-1]:
            raise ValueError("X has no particles. Pass some real jets, or none.")
        if UNTRUNCATED in jets.per_jet:
            raise ValueError(
                "X has been transformed already. Pass jets as the pipeline takes them."
            )
        return jets.take(np.resize(np.flatnonzero(jets.counts), _JETS))
    seen = next((s.fields_in_ for s in chain if getattr(s, "fields_in_", None)), None)
    if seen is None:
        named = [
            n
            for s in chain
            if hasattr(s, "max_particles")
            for n, f in s._formulas().items()
            if not f
        ]
        own = [canonical_name(name) for name in named if name not in VARIABLES]
        seen = {
            "particles": [*_USUAL_FIELDS, *own],
            "jets": list(chain[-1].architecture_["jet_features"]),
        }
    return _with_fields(flatten_jets(load_top_sample(return_X_y=True)[0][:_JETS]), seen)


def shapes(jets: FlatJets, max_particles: int | None) -> dict[str, list[FlatJets]]:
    """Batches by what is special about them."""
    few = jets.take(np.arange(_JETS_PER_SHAPE))

    def alone(jets: FlatJets) -> list[FlatJets]:
        return [jets.take(np.array([row])) for row in range(len(jets))]

    crowded = min((max_particles or 128) + 37, MAX_PARTICLES)
    return {
        "one jet": alone(few),
        "many jets": [jets],
        "one particle": alone(_resized(few, np.ones(len(few), np.int64))),
        "fewer particles than neighbours": alone(_resized(few, 2 + np.arange(len(few)) % 5)),
        "more than max_particles": alone(_resized(few, np.full(len(few), crowded))),
        "an empty jet": alone(_resized(few, np.zeros(len(few), np.int64)))[:1],
        "empty jets among others": [_resized(few, few.counts * (np.arange(len(few)) % 2))],
    }


def scrambled(feeds: dict[str, np.ndarray], particle_inputs: list[str]) -> dict[str, np.ndarray]:
    """The same jets with their slots in a random order, and junk in the empty ones."""
    mask = feeds["mask"]
    order = np.random.default_rng(0).random(mask.shape).argsort(axis=1)
    result = dict(feeds)
    for name in particle_inputs:
        values = feeds[name].copy()
        if name != "mask":
            values[~mask] = 7
        result[name] = values[np.arange(len(mask))[:, None], order]
    return result


def _resized(jets: FlatJets, counts: np.ndarray) -> FlatJets:
    """Each jet's first particles, followed if need be by softer copies a little to the side."""
    position, own = ranges(np.zeros_like(counts), counts), jets.counts.repeat(counts)
    rows = jets.offsets[:-1].repeat(counts) + position % own
    particles = {name: values[rows] for name, values in jets.particles.items()}
    is_copy, rng = position >= own, np.random.default_rng(0)
    factor = np.where(is_copy, rng.uniform(0.02, 0.2, len(rows)) * own / counts.repeat(counts), 1)
    turn = np.exp(1j * is_copy * rng.normal(0, 0.1, len(rows))) * (
        particles["px"] + 1j * particles["py"]
    )
    moved = zip(P4, (turn.real, turn.imag, particles["pz"], particles["E"]), strict=True)
    particles |= {name: (values * factor).astype(np.float32) for name, values in moved}
    return jets.with_constituents(offsets=offsets_from(counts), fields=particles)


def _with_fields(jets: FlatJets, fields: dict[str, list[str]]) -> FlatJets:
    rng = np.random.default_rng(0)
    known = Particles(
        jets.particles,
        lambda name: torch.tensor(jets.particles[name]).to(
            torch.int64 if name == "pdgId" else torch.float32
        ),
    )
    particles = {name: jets.particles[name] for name in P4}
    for name in fields["particles"]:
        real = name in jets.particles or name in CATEGORICAL
        particles[name] = known[name].numpy() if real else rng.random(jets.offsets[-1], np.float32)
    # A stored momentum differs a little from the sum, as a calibrated one does.
    p4 = summed_axis(jets) * rng.uniform(1, 1.1, (len(jets), 1))
    p4[:, :2] *= rng.uniform(0.99, 1, (len(jets), 2))
    axis, per_jet = Particles.of(torch.from_numpy(p4)), {}
    for name in fields["jets"]:
        quantity = axis_quantity(name)[1]
        if quantity == "theta":
            values = torch.atan2(axis.pt, axis.pz).numpy()
        else:
            values = axis[quantity].numpy() if quantity else rng.random(len(jets))
            values = values if raw_factor_prefix(name) is None else values / 10
        per_jet[name] = ak.to_layout(values.astype(np.float32))
    return FlatJets.of(jets.offsets, particles, per_jet)
