"""Classic substructure observables, as a table for boosted trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import awkward as ak
import numpy as np
import torch

from skjet._jets import FlatJets
from skjet._jets.flat import Collection, offsets_from
from skjet._utils.optional import import_optional
from skjet._utils.sklearn_private import Interval
from skjet.nn import ops
from skjet.nn.packing import Packing
from skjet.physics import P4
from skjet.physics.lorentz import minkowski
from skjet.preprocessing._base import JetTransformer, require_momenta
from skjet.preprocessing._selection import Rule, Selection, select

_SUMS = ("mass", "multiplicity", "girth", "pt_dispersion")
_SUBJETTINESS = ("tau1", "tau2", "tau3", "tau21", "tau32")
_CORRELATORS = ("e2", "e3", "C2", "D2")
OBSERVABLES = (*_SUMS, *_SUBJETTINESS, *_CORRELATORS)
_MAX_CORRELATOR_PARTICLES = 1024  # e3 takes n³ steps
_LARGEST_RADIUS = 1000.0  # that FastJet allows; clusters all constituents into one jet


@dataclass(repr=False, eq=False)
class JetObservables(JetTransformer):
    """One row of substructure observables for each jet: the baseline that a tagger has to beat.

    ``set_output(transform="pandas")`` gives a DataFrame. N-subjettiness and the energy
    correlators come from FastJet (the ``fastjet`` extra). A ratio with a zero denominator is 0.

    Parameters
    ----------
    observables : sequence of str, optional
        By default all: ``mass, multiplicity, girth, pt_dispersion, tau1, tau2, tau3, tau21,
        tau32, e2, e3, C2, D2``. All are computed from the constituents alone.
    radius : float, default=0.8
        The jet radius, which normalises τ_N.
    beta : float, default=1
        The angular exponent of τ_N (one-pass kT axes) and of the correlators.

    Examples
    --------
    >>> from skjet import JetObservables
    >>> jet = {"px": [[4.0, 4.0]], "py": [[3.0, -3.0]], "pz": [[0.0, 0.0]]}
    >>> JetObservables(["mass", "multiplicity"]).fit_transform(jet)
    array([[6., 2.]])
    """

    observables: Sequence[str] | None = None
    radius: float = 0.8
    beta: float = 1.0

    _parameter_constraints: ClassVar[dict] = {
        "observables": [list, tuple, None],
        "radius": [Interval(Real, 0, None, closed="neither")],
        "beta": [Interval(Real, 0, None, closed="neither")],
    }

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns."""
        names = OBSERVABLES if self.observables is None else self.observables
        if not names or not set(names) <= set(OBSERVABLES):
            raise ValueError(f"observables must be among {OBSERVABLES}; got {names}.")
        return np.array(names, dtype=object)

    def _transform(self, jets: FlatJets) -> np.ndarray:
        require_momenta(jets, "JetObservables")
        names, counts = self.get_feature_names_out(), jets.counts
        if set(names) & set(_CORRELATORS) and counts.max(initial=0) > _MAX_CORRELATOR_PARTICLES:
            raise ValueError(
                f"Jet {counts.argmax()} has {counts.max()} particles, but energy correlators are "
                f"limited to {_MAX_CORRELATOR_PARTICLES}. Leave {_CORRELATORS} out of observables."
            )
        table = np.empty((len(jets), len(names)))
        for selection in select(jets, Rule()):
            columns = _sums(selection)
            if not set(names) <= set(_SUMS):
                columns |= self._substructure(selection.particles, set(names))
            rows = slice(selection.first_jet, selection.first_jet + len(selection.jets))
            table[rows] = np.stack([columns[name] for name in names], axis=1)
        return table

    def _substructure(self, particles: Collection, names: set[str]) -> dict[str, np.ndarray]:
        fastjet, counts = import_optional("fastjet", "fastjet"), particles.counts
        tau, (e2, e3) = np.zeros((len(counts), 3)), np.zeros((2, len(counts)))
        if (occupied := counts > 0).any():  # FastJet refuses an empty jet
            momenta = {name: particles.fields[name].astype(np.float64) for name in P4}
            filled = Collection(offsets_from(counts[occupied]), momenta)
            definition = fastjet.JetDefinition(fastjet.kt_algorithm, _LARGEST_RADIUS)
            sequence = fastjet.ClusterSequence(ak.Array(filled.to_layout()), definition)
            if names & set(_SUBJETTINESS):
                tau[occupied] = sequence.njettiness(njets=[1, 2, 3], beta=self.beta, R0=self.radius)
            if names & set(_CORRELATORS):
                e2[occupied], e3[occupied] = (
                    sequence.exclusive_jets_energy_correlator(1, self.beta, n, func="generalized")
                    for n in (2, 3)
                )
        tau1, tau2, tau3 = tau.T
        subjettiness = tau1, tau2, tau3, _ratio(tau2, tau1), _ratio(tau3, tau2)
        correlators = e2, e3, _ratio(e3, e2**2), _ratio(e3, e2**3)
        return dict(zip((*_SUBJETTINESS, *_CORRELATORS), subjettiness + correlators, strict=True))


def _sums(selection: Selection) -> dict[str, np.ndarray]:
    p, counts = selection.variables(), selection.particles.counts
    terms = torch.stack([p.pt, p.pt**2, p.pt * p.delta_r], dim=1).double()
    packing = Packing.from_counts(torch.from_numpy(counts))
    pt, pt2, spread = ops.segment_sum(terms, packing).numpy().T
    axis = torch.as_tensor(selection.summed)
    mass = minkowski(axis, axis).clamp(min=0).sqrt().numpy()
    return dict(
        zip(_SUMS, (mass, counts, _ratio(spread, pt), _ratio(np.sqrt(pt2), pt)), strict=True)
    )


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)
