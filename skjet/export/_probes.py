"""Jets on which an export is compared with its pipeline."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from skjet._jets import FlatJets, flatten_jets
from skjet._jets.convert import open_collection
from skjet._jets.flat import Collection, offsets_from, ranges
from skjet._jets.schema import INPUT_POSITION
from skjet._jets.stream import FileBackedJets
from skjet._utils.limits import MAX_PARTICLES
from skjet.physics import P4

N_JETS, _JETS_PER_SHAPE = 48, 8
_SEARCHED_JETS = 2048
_SPARE_SLOTS = 3
#: The name of the jets as they were given.
AS_GIVEN = "many jets"


def sample_of(X: Any, collections: Iterable[str]) -> FlatJets:
    """Some of the user's jets, with particles in every collection if there are such."""
    jets = flatten_jets(X[:_SEARCHED_JETS] if isinstance(X, FileBackedJets) else X)
    filled = np.zeros(len(jets), int)
    for name in dict.fromkeys([*collections] or jets.collections):
        particles = (jets := open_collection(jets, name)).collections[name]
        if not particles.offsets[-1]:
            raise ValueError(f"X has no particles in {name!r}. Pass some real jets, or none.")
        if INPUT_POSITION in particles.fields:
            raise ValueError(
                "X has been transformed already. Pass jets as the pipeline takes them."
            )
        filled += particles.counts > 0
    return jets.take(np.resize(np.flatnonzero(filled == filled.max()), N_JETS))


def shapes(jets: FlatJets, limits: Mapping[str, int | None]) -> dict[str, list[FlatJets]]:
    """Batches by what is special about them. ``limits`` has the collections' ``max_particles``."""
    few, row = jets.take(np.arange(_JETS_PER_SHAPE)), np.arange(_JETS_PER_SHAPE)
    counts = {name: few.collections[name].counts for name in limits}

    def alone(jets: FlatJets) -> list[FlatJets]:
        return [jets.take(np.array([row])) for row in range(len(jets))]

    def resized(sizes: Mapping[str, Any]) -> FlatJets:
        changed = {name: _resized(few.collections[name], size) for name, size in sizes.items()}
        return replace(few, collections=few.collections | changed)

    crowded = {name: min((limit or 128) + 37, MAX_PARTICLES) for name, limit in limits.items()}
    batches = {
        "one jet": alone(resized(counts)),
        AS_GIVEN: [jets],
        "one particle": alone(resized(dict.fromkeys(limits, 1))),
        "fewer particles than neighbours": alone(resized(dict.fromkeys(limits, 2 + row % 5))),
        "more than max_particles": alone(resized(crowded)),
        "an empty jet": alone(resized(dict.fromkeys(limits, 0)))[:1],
        "empty jets among others": [resized({name: n * (row % 2) for name, n in counts.items()})],
    }
    for name in limits if len(limits) > 1 else ():
        batches[f"no {name}"] = alone(resized({name: 0}))
    return batches


def with_gaps(particles: Collection, always: bool = False) -> np.ndarray:
    """A mask with empty slots at random places. Without particles it may have no slots at all."""
    slots = particles.counts.max() + _SPARE_SLOTS * bool(always or particles.offsets[-1])
    order = np.random.default_rng(0).random((len(particles.counts), slots)).argsort(axis=1)
    return order < particles.counts[:, None]


def _resized(particles: Collection, sizes: Any) -> Collection:
    """Each jet's first particles, and if need be softer copies a little to the side; shuffled."""
    counts, rng = np.where(particles.counts > 0, sizes, 0), np.random.default_rng(0)
    position, own = ranges(np.zeros_like(counts), counts), particles.counts.repeat(counts)
    jet = np.arange(len(counts)).repeat(counts)
    position = position[np.lexsort([rng.random(len(jet)), jet])]
    rows = particles.offsets[:-1].repeat(counts) + position % own
    fields = {name: values[rows] for name, values in particles.fields.items()}
    if particles.has_momenta:
        is_copy = position >= own
        factor = np.where(is_copy, rng.uniform(0.02, 0.2, len(rows)) * own / counts[jet], 1)
        turn = np.exp(0.1j * is_copy * rng.normal(size=len(rows)))
        turned = turn * (fields["px"] + 1j * fields["py"])
        moved = zip(P4, (turned.real, turned.imag, fields["pz"], fields["E"]), strict=True)
        fields |= {name: (values * factor).astype(np.float32) for name, values in moved}
    return replace(particles, offsets=offsets_from(counts), fields=fields)
