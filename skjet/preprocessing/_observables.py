"""Substructure observables: as a table for boosted trees, or beside the particles for a network."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from skjet._jets import FlatJets
from skjet._jets.axis import UNTRUNCATED
from skjet._jets.flat import COLLECTION, BadJetsError
from skjet._jets.stream import Jets
from skjet._utils.sklearn_private import Interval
from skjet.physics import P4
from skjet.physics.observables import (
    ANGULAR,
    BETAS,
    CORRELATORS,
    FORMULAS,
    KT_TAUS,
    LEADING,
    MEDOID_TAUS,
    OBSERVABLES,
    SOFT_DROP,
    SUMS,
    Substructure,
    without_ending,
)
from skjet.preprocessing._base import JaggedTransformer, JetTransformer, require_momenta
from skjet.preprocessing._selection import Rule, select

_MAX_PAIRED_PARTICLES = 1024  # e3 takes n³ steps
_BATCH = 1 << 14  # slots; a batch then stays in the cache
_LEAST_SLOTS = 32  # what a smaller jet costs, too
_PLACEHOLDER = np.array([[1, 0, 0, 1]], np.float32)


@dataclass(repr=False, eq=False)
class _Observables(JetTransformer):
    observables: Sequence[str] | None = None
    radius: float = 0.8
    beta: float = 1.0
    _: KW_ONLY
    softdrop_z_cut: float = 0.1
    softdrop_beta: float = 0.0

    _DEFAULT: ClassVar[tuple[str, ...]]
    _parameter_constraints: ClassVar[dict] = {
        "observables": [list, tuple, None],
        "radius": [Interval(Real, 0, None, closed="neither")],
        "beta": [Interval(Real, 0, None, closed="neither")],
        "softdrop_z_cut": [Interval(Real, 0, 1, closed="left")],
        "softdrop_beta": [Interval(Real, 0, None, closed="left")],
    }

    def _chosen(self) -> list[str]:
        names = list(self._DEFAULT if self.observables is None else self.observables)
        if not names or any(name not in OBSERVABLES for name in names):
            raise ValueError(
                f"observables must be among {list(FORMULAS)}, and those with angles may end in "
                f"{' or '.join(BETAS)}; got {names}."
            )
        return names

    def _among(self, formulas: Any) -> list[str]:
        return [name for name in self._chosen() if without_ending(name, 1)[0] in formulas]

    def _grooming(self) -> tuple[float, float]:
        return float(self.softdrop_z_cut), float(self.softdrop_beta)

    def _fit(self, jets: Jets) -> None:
        self._chosen()

    def _columns(self, jets: Substructure) -> Tensor:
        return jets.observables(self._chosen(), float(self.beta))

    def _values(self, jets: FlatJets) -> np.ndarray:
        require_momenta(jets, type(self).__name__)
        paired, counts = self._among(CORRELATORS), jets.counts
        if paired and len(rows := np.flatnonzero(counts > _MAX_PAIRED_PARTICLES)):
            raise BadJetsError(
                f"Jet {rows[0]} has {counts[rows[0]]} particles, but energy correlators are "
                f"limited to {_MAX_PAIRED_PARTICLES}. Leave {paired} out of observables.",
                rows,
            )
        table = np.empty((len(jets), len(self._chosen())))
        for rows, batch in _batches(jets, float(self.radius), self._grooming()):
            table[rows] = self._columns(batch).numpy()
        return table


@dataclass(repr=False, eq=False)
class JetObservables(_Observables):
    """One row of substructure observables for each jet: the baseline that a tagger has to beat.

    ``set_output(transform="pandas")`` gives a DataFrame. N-subjettiness and the energy
    correlators have FastJet's values. A ratio with a zero denominator is 0.

    Parameters
    ----------
    observables : sequence of str, optional
        By default ``mass, multiplicity, girth, pt_dispersion, tau1, tau2, tau3, tau21, tau32, e2,
        e3, C2, D2``. ``softdrop_mass``, ``softdrop_zg``, ``softdrop_rg`` and those of
        :class:`JetObservableEncoder` may be named too. All come from the constituents alone.
    radius : float, default=0.8
        The jet radius, which normalises τ_N and soft drop's angle.
    beta : float, default=1
        The angular exponent of τ_N (one-pass kT axes) and of the correlators. A name that ends in
        ``_beta05`` or ``_beta2`` has 0.5 or 2 instead.
    softdrop_z_cut : float, default=0.1
    softdrop_beta : float, default=0
        Soft drop takes the softer branch off the Cambridge/Aachen tree until a splitting has
        z > z_cut (Δ / radius)^β, as FastJet does. If one particle is left, z_g and R_g are 0.

    Examples
    --------
    >>> from skjet import JetObservables
    >>> jet = {"px": [[4.0, 4.0]], "py": [[3.0, -3.0]], "pz": [[0.0, 0.0]]}
    >>> JetObservables(["mass", "multiplicity"]).fit_transform(jet)
    array([[6., 2.]])
    """

    _DEFAULT: ClassVar[tuple[str, ...]] = (*SUMS, *KT_TAUS, *CORRELATORS)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns."""
        return np.array(self._chosen(), dtype=object)

    def _transform(self, jets: FlatJets) -> np.ndarray:
        return self._values(jets)


@dataclass(repr=False, eq=False)
class JetObservableEncoder(JaggedTransformer, _Observables):
    """Add substructure observables to the jets, for a network to take beside the particles.

    Put it first, so that it sees all the particles. The network takes the observables after its
    ``jet_features`` without being told, and :func:`skjet.export.to_onnx` computes them in the file.
    They are the per-jet fields ``obs_log_mass``, ``obs_log_e2`` and so on.

    Parameters
    ----------
    observables : sequence of str, optional
        By default ``mass, multiplicity, girth, pt_dispersion``; the correlators ``e2, e3, C2, D2,
        e2_beta05, e2_beta2, C2_beta2, D2_beta2``; ``leading_N2`` and ``leading_N3``, of the 12
        hardest particles; and ``medoid_tau1`` to ``medoid_tau4`` with the ratios ``medoid_tau21``,
        ``32`` and ``43``, whose axes are chosen among the 32 hardest particles. Those of the
        subjets about these axes, such as ``subjets3_mass1``, may be named too. So may ``tau1`` and
        the others with kT axes, and those of soft drop, but they cannot be exported.
    radius : float, default=0.8
    beta : float, default=1
    softdrop_z_cut : float, default=0.1
    softdrop_beta : float, default=0
        As for :class:`JetObservables`.
    log : bool, default=True
        Give the logarithm of each value plus a small floor, which is finite even for an empty
        jet. Otherwise the fields are the plain values: ``obs_mass``.

    Examples
    --------
    >>> from skjet import JetObservableEncoder
    >>> jet = {"px": [[4.0, 4.0]], "py": [[3.0, -3.0]], "pz": [[0.0, 0.0]]}
    >>> JetObservableEncoder(["mass"], log=False).fit_transform(jet).obs_mass.tolist()
    [6.0]
    """

    log: bool = True

    _DEFAULT: ClassVar[tuple[str, ...]] = (
        *SUMS,
        *CORRELATORS,
        *("e2_beta05", "e2_beta2", "C2_beta2", "D2_beta2"),
        *LEADING,
        *MEDOID_TAUS,
    )
    _parameter_constraints: ClassVar[dict] = {
        **_Observables._parameter_constraints,
        "log": ["boolean"],
    }

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the fields that it adds."""
        return np.array(self._jet_fields_out(), dtype=object)

    def _jet_fields_out(self) -> list[str]:
        return [f"obs_{'log_' * bool(self.log)}{name}" for name in self._chosen()]

    def _columns(self, jets: Substructure) -> Tensor:
        return jets.observables(self._chosen(), float(self.beta), self.log)

    def _definition(self, name: str) -> str:
        formula, beta = without_ending(name, float(self.beta))
        settings = [f"beta={beta}"] * (formula in ANGULAR)
        settings += ["z_cut={}, beta={}".format(*self._grooming())] * (formula in SOFT_DROP)
        settings += [f"radius={float(self.radius)}"] * (
            formula in KT_TAUS | MEDOID_TAUS | SOFT_DROP
        )
        return f"{formula}({', '.join(settings)})"

    def _transform(self, jets: FlatJets) -> FlatJets:
        schema, fields = jets.constituents.schema, self._jet_fields_out()
        if schema.truncated or schema.given_vectors:
            raise ValueError(
                "JetObservableEncoder needs all of a jet's particles with their own momenta, but "
                "a featurizer has been at them. Put it first in the pipeline."
            )
        columns = np.ascontiguousarray(self._values(jets).T, np.float32)
        added = dict(zip(fields, map(ak.contents.NumpyArray, columns), strict=True))
        definitions = zip(fields, map(self._definition, self._chosen()), strict=True)
        observables = tuple((dict(schema.observables) | dict(definitions)).items())
        jets = replace(jets, per_jet=jets.per_jet | added)
        return jets.with_constituents(schema=replace(schema, observables=observables))


def _batches(
    jets: FlatJets, radius: float, grooming: tuple[float, float]
) -> Iterator[tuple[np.ndarray, Substructure]]:
    """Jets of like size, with their rows."""
    from skjet.physics.fast_observables import FastSubstructure  # Numba is slow to import

    momenta = replace(jets.constituents, fields={name: jets.particles[name] for name in P4})
    per_jet = {name: x for name, x in jets.per_jet.items() if name == UNTRUNCATED}
    for chunk in select(FlatJets({COLLECTION: momenta}, per_jet), Rule()):
        assert chunk.summed is not None
        particles, counts = chunk.particles, chunk.particles.counts
        p4 = np.concatenate([np.stack([particles.fields[name] for name in P4], 1), _PLACEHOLDER])
        order = np.argsort(-counts, kind="stable")
        while len(order):
            slots = np.arange(max(counts[order[0]], 1))
            rows, order = np.split(order, [_BATCH // max(len(slots), _LEAST_SLOTS)])
            mask = slots < counts[rows, None]
            padded = p4.take(np.where(mask, particles.offsets[rows, None] + slots, -1), axis=0)
            p4s, masks, totals = map(torch.from_numpy, (padded, mask, chunk.summed[rows]))
            yield chunk.first_jet + rows, FastSubstructure(p4s, masks, totals, radius, grooming)
