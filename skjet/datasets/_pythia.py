"""Balanced samples of jets from Pythia 8."""

from numbers import Integral

import awkward as ak
import numpy as np
from joblib import Parallel, delayed
from sklearn.utils import check_random_state, check_scalar

from skjet._jets import as_jets
from skjet._utils.optional import import_optional
from skjet.datasets._processes import PROCESSES
from skjet.datasets._simulation import simulate

_JETS_PER_JOB = 250  # fixed, so that the sample does not depend on n_jobs
_MAX_SEED = 900_000_000


def make_jets(
    n_jets: int = 1000,
    task: str = "top",
    *,
    random_state: int | np.random.RandomState | None = None,
    n_jobs: int | None = None,
) -> tuple[ak.Array, np.ndarray]:
    """Simulate a balanced, shuffled sample of jets with Pythia 8 (the ``pythia`` extra).

    At 14 TeV, without multi-parton interactions. Jets have ``|η|`` < 2.

    Parameters
    ----------
    n_jets : int, default=1000
    task : {"top", "quark_gluon", "flavour", "boosted"}, default="top"
        - ``"top"``: hadronic top (label 1) against QCD; anti-kT 0.8, 550–650 GeV; no detector.
        - ``"quark_gluon"``: quark (1) against gluon; anti-kT 0.4, 500–550 GeV; no detector.
        - ``"flavour"``: "b", "c" and "light" (u, d, s and gluons), by the heaviest hadron above
          5 GeV within ΔR = 0.3 of the axis; anti-kT 0.4, 30–250 GeV; a toy detector.
        - ``"boosted"``: "W", "Z", "Hbb", "top" and "QCD"; anti-kT 0.8, 500–1000 GeV; a toy
          detector. Each resonance's mass is spread over ±25% of its real value.
    random_state : int, RandomState or None
        With a given version of Pythia, fixes the sample whatever ``n_jobs`` is.
    n_jobs : int, optional
        Number of joblib processes.

    Returns
    -------
    X : ak.Array
        Jets whose constituents have ``px, py, pz, E`` (GeV), ``pdgId`` and ``charge``. With the
        toy detector they also have:

        - ``d0, d0err, dz, dzerr`` in mm, which are 0 for neutrals. ``d0`` and ``dz`` have the
          lifetime sign: positive if the track crosses the jet's axis in front of the primary
          vertex, as seen along the beam for ``d0`` and from the side for ``dz``.
        - ``origin``, the true source of a track: 0 primary, 1 a b hadron, 2 a c hadron from a b
          hadron, 3 another c hadron, 4 another decay in flight (strange hadrons, τ); −1 for
          neutrals.
        - ``vertex``, equal for the tracks of a jet that were made at one point: 0 at the primary
          vertex, from 1 up elsewhere; −1 for neutrals.

        The jets then have ``jet_pt, jet_eta, jet_phi, jet_mass``, from the sum of what was
        detected; ``gen_pt``, of the true jet with its neutrinos; and ``gen_mass``, of the
        resonance if there is one and otherwise of the true jet. All classes are drawn evenly from
        the same 8 × 3 bins of ln pT and ``|η|``, so these say next to nothing of the label.
    y : ndarray of shape (n_jets,)

    Notes
    -----
    The detector is a toy, for learning and testing; results on it say nothing of a real one. It
    smears each particle alone, loses soft particles and 5% of the tracks, and measures 80% of the
    energy of neutral hadrons. It has no magnetic field, material, fake tracks or pile-up.
    """
    check_scalar(n_jets, "n_jets", Integral, min_val=1)
    if task not in PROCESSES:
        raise ValueError(f"task must be one of {list(PROCESSES)}; got {task!r}.")
    import_optional("pythia8mc", "pythia")
    rng, processes = check_random_state(random_state), PROCESSES[task]
    sizes = [len(range(first, n_jets, len(processes))) for first in range(len(processes))]
    jobs = [
        (process, min(_JETS_PER_JOB, size - start))
        for process, size in zip(processes.values(), sizes, strict=True)
        for start in range(0, size, _JETS_PER_JOB)
    ]
    # Consecutive seeds cannot collide, which would duplicate jets.
    first_seed = rng.randint(1, _MAX_SEED - len(jobs))
    parts = Parallel(n_jobs)(delayed(simulate)(*job, first_seed + i) for i, job in enumerate(jobs))
    order = rng.permutation(n_jets)
    return as_jets(ak.concatenate(parts)[order]), np.repeat(list(processes), sizes)[order]
