"""The jets of one process, from one run of Pythia."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from skjet._utils.optional import import_optional
from skjet.datasets._detector import GENERATED, detect, summed_momentum
from skjet.datasets._processes import Process
from skjet.datasets._truth import Origin, contained_resonance, hadron_flavour, origin_and_vertex

_MAX_ETA = 2.0
_PT_BINS, _ETA_BINS = 8, 3
_PARTICLE = np.dtype(
    [("px", "f4"), ("py", "f4"), ("pz", "f4"), ("E", "f4"), ("pdgId", "i4"), ("charge", "i1")]
)


class _TrueJet(NamedTuple):
    """Valid until the next event is generated."""

    event: Any
    axis: Any
    members: list[Any]
    resonance: Any


def simulate(process: Process, n_jets: int, seed: int) -> ak.Array:
    generated = _generate(process, seed)
    if process.detector:
        jets = list(_detected(generated, process, n_jets, np.random.default_rng(seed)))
    else:
        jets = list(islice(_undetected(generated, process), n_jets))
    particles = [jet.pop("constituents") for jet in jets]
    fields = {name: np.array([jet[name] for jet in jets], np.float32) for name in jets[0]}
    constituents = ak.unflatten(np.concatenate(particles), [len(jet) for jet in particles])
    return ak.Array({"constituents": constituents, **fields})


def _generate(process: Process, seed: int) -> Iterator[_TrueJet]:
    pythia8 = import_optional("pythia8mc", "pythia")
    generator = pythia8.Pythia("", False)
    for setting in (
        "Print:quiet = on",
        "Beams:eCM = 14000",
        "PartonLevel:MPI = off",
        "Random:setSeed = on",
        f"Random:seed = {seed}",
        f"PhaseSpace:pTHatMin = {process.hard_pt_range[0]}",
        f"PhaseSpace:pTHatMax = {process.hard_pt_range[1]}",
        *process.settings,
    ):
        if not generator.readString(setting):
            raise RuntimeError(f"This version of Pythia does not know the setting {setting!r}.")
    if not generator.init():
        raise RuntimeError(f"Pythia failed to initialise with {process.settings}.")
    # Anti-kT within |η| < 4, with true masses. Before a detector, the true jet has its neutrinos,
    # and may be softer than the measured one.
    all_particles, visible_particles = 1, 2
    selection = all_particles if process.detector else visible_particles
    min_pt = process.pt_range[0] * (0.5 if process.detector else 1)
    finder = pythia8.SlowJet(-1, process.radius, min_pt, 4.0, selection, 2)
    while True:
        if not generator.next():
            continue
        event = generator.event
        finder.analyze(event)
        for jet in range(min(finder.sizeJet(), process.jets_per_event)):
            axis, resonance = finder.p(jet), None
            if process.resonance is not None:
                resonance = contained_resonance(event, process.resonance, axis, process.radius)
                if resonance is None:
                    continue
            yield _TrueJet(event, axis, [event[i] for i in finder.constituents(jet)], resonance)


def _undetected(generated: Iterator[_TrueJet], process: Process) -> Iterator[dict[str, Any]]:
    for jet in generated:
        if jet.axis.pT() <= process.pt_range[1] and abs(jet.axis.eta()) <= _MAX_ETA:
            members = sorted(jet.members, key=lambda p: -p.pT())
            rows = [(p.px(), p.py(), p.pz(), p.e(), p.id(), p.charge()) for p in members]
            yield {"constituents": np.array(rows, _PARTICLE)}


def _detected(
    generated: Iterator[_TrueJet], process: Process, n_jets: int, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Each jet's cell of pT and |η| is drawn beforehand, so that neither tells its class."""
    n_cells = _PT_BINS * _ETA_BINS
    wanted = rng.multinomial(n_jets, np.full(n_cells, 1 / n_cells)).reshape(_PT_BINS, _ETA_BINS)
    pt_edges = np.geomspace(*process.pt_range, _PT_BINS + 1)
    while wanted.any():
        jet = next(generated)
        particles = detect(_visible_particles(jet), rng)
        if not len(particles):
            continue
        measured = summed_momentum(particles)
        i = np.searchsorted(pt_edges, measured["pt"]) - 1
        j = int(abs(measured["eta"]) / _MAX_ETA * _ETA_BINS)
        if not (0 <= i < _PT_BINS and j < _ETA_BINS and wanted[i, j]):
            continue
        if process.flavour is not None and hadron_flavour(jet.event, jet.axis) != process.flavour:
            continue
        wanted[i, j] -= 1
        yield {
            "constituents": particles,
            **{f"jet_{name}": value for name, value in measured.items()},
            "gen_pt": jet.axis.pT(),
            "gen_mass": max(jet.axis.mCalc(), 0) if jet.resonance is None else jet.resonance.m(),
        }


def _visible_particles(jet: _TrueJet) -> np.ndarray:
    rows = [
        (
            *(p.pT(), p.eta(), p.phi(), p.xProd(), p.yProd(), p.zProd(), p.id(), p.charge()),
            *(origin_and_vertex(jet.event, p) if p.isCharged() else (Origin.MISSING, -1)),
        )
        for p in jet.members
        if p.isVisible()
    ]
    return np.array(rows, GENERATED)
