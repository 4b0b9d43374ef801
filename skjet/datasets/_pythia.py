"""Particle-level jets from Pythia 8, after the recipes of the public benchmarks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any

import awkward as ak
import numpy as np
from joblib import Parallel, delayed
from sklearn.utils import check_random_state, check_scalar

from skjet._jets import as_jets
from skjet._utils.optional import import_optional

_JETS_PER_JOB = 250  # fixed, so that the sample does not depend on n_jobs
_MAX_SEED = 900_000_000
_MAX_ETA = 2.0
_PARTICLE = np.dtype(
    [("px", "f4"), ("py", "f4"), ("pz", "f4"), ("E", "f4"), ("pdgId", "i4"), ("charge", "i1")]
)


@dataclass(frozen=True)
class _Process:
    settings: tuple[str, ...]
    radius: float
    pt_range: tuple[float, float]
    jets_per_event: int
    match_top: bool = False


_HADRONIC_TOPS = (
    "Top:gg2ttbar = on",
    "Top:qqbar2ttbar = on",
    "24:onMode = off",
    "24:onIfAny = 1 2 3 4 5",
)
_INVISIBLE_Z = ("WeakZ0:gmZmode = 2", "23:onMode = off", "23:onIfAny = 12 14 16")
# Background (label 0), then signal (label 1).
_TASKS = {
    "top": (
        _Process(("HardQCD:all = on",), 0.8, (550, 650), 2),
        _Process(_HADRONIC_TOPS, 0.8, (550, 650), 2, match_top=True),
    ),
    "quark_gluon": (
        _Process(("WeakBosonAndParton:qqbar2gmZg = on", *_INVISIBLE_Z), 0.4, (500, 550), 1),
        _Process(("WeakBosonAndParton:qg2gmZq = on", *_INVISIBLE_Z), 0.4, (500, 550), 1),
    ),
}


def make_jets(
    n_jets: int = 1000,
    task: str = "top",
    *,
    random_state: int | np.random.RandomState | None = None,
    n_jobs: int | None = None,
) -> tuple[ak.Array, np.ndarray]:
    """Simulate a balanced, shuffled sample of jets with Pythia 8 (the ``pythia`` extra).

    At 14 TeV, without multi-parton interactions or a detector. Jets have ``|η|`` < 2.

    Parameters
    ----------
    n_jets : int, default=1000
    task : {"top", "quark_gluon"}, default="top"
        Hadronic top (label 1) against QCD, anti-kT 0.8, 550–650 GeV; or quark (label 1) against
        gluon, anti-kT 0.4, 500–550 GeV.
    random_state : int, RandomState or None
        With a given version of Pythia, fixes the sample whatever ``n_jobs`` is.
    n_jobs : int, optional
        Number of joblib processes.

    Returns
    -------
    X : ak.Array
        Jets whose constituents have ``px, py, pz, E`` (GeV), ``pdgId`` and ``charge``.
    y : ndarray of shape (n_jets,)
    """
    check_scalar(n_jets, "n_jets", Integral, min_val=1)
    if task not in _TASKS:
        raise ValueError(f"task must be one of {list(_TASKS)}; got {task!r}.")
    import_optional("pythia8mc", "pythia")
    rng = check_random_state(random_state)
    sizes = (n_jets - n_jets // 2, n_jets // 2)
    jobs = [
        (process, min(_JETS_PER_JOB, size - start))
        for process, size in zip(_TASKS[task], sizes, strict=True)
        for start in range(0, size, _JETS_PER_JOB)
    ]
    # Consecutive seeds cannot collide, which would duplicate jets.
    first_seed = rng.randint(1, _MAX_SEED - len(jobs))
    parts = Parallel(n_jobs)(delayed(_simulate)(*job, first_seed + i) for i, job in enumerate(jobs))
    order = rng.permutation(n_jets)
    return as_jets(ak.concatenate(parts)[order]), np.repeat([0, 1], sizes)[order]


def _simulate(process: _Process, n_jets: int, seed: int) -> ak.Array:
    jets = list(islice(_generate(process, seed), n_jets))
    return ak.unflatten(np.concatenate(jets), [len(jet) for jet in jets])


def _generate(process: _Process, seed: int) -> Iterator[np.ndarray]:
    pythia8 = import_optional("pythia8mc", "pythia")
    low, high = process.pt_range
    generator = pythia8.Pythia("", False)
    for setting in (
        "Print:quiet = on",
        "Beams:eCM = 14000",
        "PartonLevel:MPI = off",
        "Random:setSeed = on",
        f"Random:seed = {seed}",
        f"PhaseSpace:pTHatMin = {low - 30}",
        f"PhaseSpace:pTHatMax = {high + 50}",
        *process.settings,
    ):
        generator.readString(setting)
    if not generator.init():
        raise RuntimeError(f"Pythia failed to initialise with {process.settings}.")
    # Anti-kT on the visible particles within |η| < 4, with their true masses.
    finder = pythia8.SlowJet(-1, process.radius, low, 4.0, 2, 2)
    while True:
        if not generator.next():
            continue
        event = generator.event
        finder.analyze(event)
        for jet in range(min(finder.sizeJet(), process.jets_per_event)):
            axis = finder.p(jet)
            if axis.pT() > high or abs(axis.eta()) > _MAX_ETA:
                continue
            if process.match_top and not _contains_top_decay(event, axis, process.radius):
                continue
            members = sorted((event[i] for i in finder.constituents(jet)), key=lambda p: -p.pT())
            rows = [(p.px(), p.py(), p.pz(), p.e(), p.id(), p.charge()) for p in members]
            yield np.array(rows, _PARTICLE)


def _contains_top_decay(event: Any, axis: Any, radius: float) -> bool:
    """Whether one top quark and the three quarks of its decay all lie within the jet."""

    def daughters(particle: Any) -> list[Any]:
        return [event[i] for i in event[particle.iBotCopyId()].daughterList()]

    def inside(particle: Any) -> bool:
        dphi = math.remainder(particle.phi() - axis.phi(), math.tau)
        return math.hypot(particle.y() - axis.rap(), dphi) < radius

    for outgoing in (5, 6):  # where Pythia lists the products of the hard process
        top = event[event[outgoing].iBotCopyId()]
        w, b = sorted(daughters(top), key=lambda particle: -particle.idAbs())[:2]
        if all(map(inside, (top, b, *daughters(w)))):
            return True
    return False
