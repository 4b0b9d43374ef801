"""Observables of whole jets, on padded tensors and with no loop that depends on the values."""

import math
from collections.abc import Callable, Iterable
from functools import cache, cached_property, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from skjet.physics import kinematics
from skjet.physics.features import Particles
from skjet.physics.lorentz import minkowski
from skjet.physics.subjets import Subjets, split

N_CANDIDATES = 32  # the hardest particles, among which medoids are sought
N_LEADING = 12  # the hardest particles, whose triples and quadruples make N2 and N3
MOST_MEDOIDS = 4
_SAME_DIRECTION = 1e-12  # runtimes round differently, and a ratio would blow that up
_SMALL_ANGLE = 1e-3
#: A name with one of these endings has its own angular exponent.
BETAS = {"_beta05": 0.5, "_beta2": 2.0}


class Substructure:
    """Jets as ``p4`` (jets, slots, 4), hardest first, with any valid particle in the empty slots.

    ``total`` (jets, 4) is each jet's momentum. Observables are float64, of pairs in float32.
    """

    def __init__(self, p4: Tensor, mask: Tensor, total: Tensor, radius: float) -> None:
        self.p4, self.mask, self.total, self.radius = p4, mask, total, radius

    def angular(self, beta: float) -> "Angular":
        return Angular(self, beta)

    @property
    def groomed(self) -> Tensor:
        """``(3, jets)``: the mass, z and Δ after soft drop."""
        raise TypeError("Soft drop needs the jet clustered.")

    def observables(self, names: Iterable[str], beta: float, log: bool = False) -> Tensor:
        """``(jets, names)``. A logarithm is of the value plus a floor, so it is always finite."""
        columns, floors, by_beta = [], [], cache(self.angular)
        for name, exponent in (without_ending(name, beta) for name in names):
            formula, floor, angles = FORMULAS[name]
            columns.append(formula(by_beta(exponent)))
            floors.append(max(floor * _SMALL_ANGLE ** (angles * exponent), 1e-30))
        values, units = torch.stack(columns, 1), torch.tensor(floors, dtype=torch.float64)
        return torch.log(values + units) if log else values

    @cached_property
    def particles(self) -> Particles:
        axis = Particles.of(self.total)
        return Particles.of(self.p4, lambda name: axis[name].float()[:, None])

    @cached_property
    def z(self) -> Tensor:
        """Each particle's share of the scalar sum of pT; 0 in empty slots."""
        pt = self.particles.pt.where(self.mask, 0).double()
        return ratio(pt, pt.sum(1, keepdim=True))

    @cached_property
    def positions(self) -> tuple[Tensor, Tensor]:
        """Rapidity and φ from the hardest particle, on which the empty slots lie."""
        p = Particles.of(self.p4.double())
        # As in FastJet, an imaginary mass counts as none.
        mt2 = torch.maximum(p.px * p.px + p.py * p.py, (p.E + p.pz) * (p.E - p.pz))
        y = 0.5 * p.hemisphere * torch.log((p.E + p.pz.abs()).square() / mt2)
        y, phi = (
            x.where(self.mask & (x.abs() > _SAME_DIRECTION), 0)
            for x in (y - y[:, :1], kinematics.delta_phi(p.phi, p.phi[:, :1]))
        )
        return y, phi

    def first_slots(self, n: int) -> Tensor:
        """Where there are fewer, the first stands in for the others."""
        slots = torch.arange(n)
        return slots * (slots < self.mask.shape[1])

    @cached_property
    def delta_r2(self) -> Tensor:
        """``(jets, slots, slots)``."""
        return self.delta_r2_from(*self.positions)

    @cached_property
    def candidates_delta_r2(self) -> Tensor:
        """``(jets, candidates, slots)``."""
        slots = self.first_slots(N_CANDIDATES)
        return self.delta_r2_from(*(x.index_select(1, slots) for x in self.positions))

    def delta_r2_from(self, y: Tensor, phi: Tensor) -> Tensor:
        pairs = zip((y, phi), self.positions, strict=True)
        dy, dphi = (a.float()[:, :, None] - b.float()[:, None] for a, b in pairs)
        dphi.abs_()
        dphi = torch.minimum(dphi, math.tau - dphi)
        return dy.mul_(dy).add_(dphi.mul_(dphi))


class Angular:
    """What depends on the angular exponent β."""

    def __init__(self, jets: Substructure, beta: float) -> None:
        self.jets, self.beta = jets, beta
        self._axes: list[tuple[Tensor, Tensor]] = []
        self._medoids: list[tuple[Tensor, Tensor]] = []
        self._subjets: dict[int, Subjets] = {}

    @cached_property
    def z(self) -> Tensor:
        return self.jets.z.float()

    @cached_property
    def _angles(self) -> Tensor:
        return self._power(self.jets.delta_r2)

    @cached_property
    def _candidates_angles(self) -> Tensor:
        return self._power(self.jets.candidates_delta_r2)

    def _power(self, squares: Tensor) -> Tensor:
        """ΔR^β."""
        if self.beta in (0.5, 1):  # several times faster than a power
            return squares.sqrt() if self.beta == 1 else squares.sqrt().sqrt_()
        return squares if self.beta == 2 else squares ** (self.beta / 2)

    @cached_property
    def e2(self) -> Tensor:
        return ((self.z[:, None] @ self._angles)[:, 0].double() * self.jets.z).sum(1) / 2

    @cached_property
    def e3(self) -> Tensor:
        """The trace of (zθ)³ counts each triple six times, and repeated particles not at all."""
        paths = ((self._angles * self.z[:, None]) @ self._angles).mul_(self._angles)
        return ((self.z[:, None] @ paths)[:, 0].double() * self.jets.z).sum(1) / 6

    def kt_tau(self, n: int) -> Tensor:
        raise TypeError("N-subjettiness about kT axes needs the jet clustered.")

    def medoids(self, n: int) -> tuple[Tensor, Tensor]:
        """τ_n about particles, and their slots. Each new axis is the one that lowers τ most, and
        then each of the earlier ones in turn is chosen again in the same way."""
        axes = self._axes
        while len(axes) < n:
            tau, new = self._best_axis(axes)
            axes.append(new)
            for i in range(len(axes) - 1):
                tau, axes[i] = self._best_axis(axes[:i] + axes[i + 1 :])
            chosen = torch.stack([candidate for candidate, _ in axes], 1)
            slots = chosen * (chosen < self.jets.mask.shape[1])
            self._medoids.append((tau.double() / self.jets.radius**self.beta, slots))
        return self._medoids[n - 1]

    def subjets(self, n: int) -> Subjets:
        """Each particle belongs to the nearest of n medoids."""
        if n not in self._subjets:
            jets, slots = self.jets, self.medoids(n)[1]
            distances = jets.delta_r2_from(*(x.gather(1, slots) for x in jets.positions))
            self._subjets[n] = split(jets.p4, jets.z, jets.mask, distances)
        return self._subjets[n]

    def _best_axis(self, others: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Any]:
        """An axis is a candidate, with each particle's z ΔR^β from it, ``(jets, 1, slots)``."""
        terms = candidates = self._candidates
        if others:
            terms = torch.minimum(candidates, reduce(torch.minimum, (x for _, x in others)))
        tau, best = terms.sum(2).min(1)
        rows = candidates.flatten(0, 1).index_select(0, self._first_candidate + best)
        return tau, (best, rows[:, None])

    @cached_property
    def _candidates(self) -> Tensor:
        return self._candidates_angles * self.z[:, None]

    @cached_property
    def _first_candidate(self) -> Tensor:
        return torch.arange(self.z.shape[0]) * N_CANDIDATES

    def leading_correlator(self, n_angles: int, n_particles: int) -> Tensor:
        """Over the sets of so many leading particles, Σ Πz × the one or two smallest angles."""
        z, angles = self._leading
        members = _subsets(n_particles)
        terms = reduce(torch.mul, (z.index_select(0, torch.tensor(m)) for m in members))
        pairs = (torch.tensor(a * N_LEADING + b) for a, b in combinations(members, 2))
        least, *others = (angles.index_select(0, index) for index in pairs)
        losers = []
        for x in others:
            losers += [torch.maximum(least, x)] if n_angles == 2 else []
            least = torch.minimum(least, x)
        terms = terms * reduce(torch.minimum, losers) if losers else terms
        return (terms * least).sum(0).double()

    @cached_property
    def _leading(self) -> tuple[Tensor, Tensor]:
        """Their shares among themselves and their pairs' angles, with the jets on the last axis."""
        z, slots = F.pad(self.z, (0, N_LEADING))[:, :N_LEADING], self.jets.first_slots(N_LEADING)
        angles = self._candidates_angles[:, :N_LEADING].index_select(2, slots)
        return ratio(z, z.sum(1, keepdim=True)).T.contiguous(), angles.flatten(1).T.contiguous()


class Formula(NamedTuple):
    compute: Callable[[Angular], Tensor]
    #: Before a logarithm, this is added, times a small angle to the power of β × ``angles``.
    floor: float = 1e-3
    angles: int = 0


def ratio(a: Tensor, b: Tensor) -> Tensor:
    """0 where ``b`` is."""
    return (a / b).where(b != 0, 0)


def without_ending(name: str, beta: float) -> tuple[str, float]:
    """The name of an observable's formula, and its exponent: its own, or else ``beta``."""
    ending = next((ending for ending in BETAS if name.endswith(ending)), "")
    return name.removesuffix(ending), BETAS.get(ending, beta)


@cache
def _subsets(size: int) -> np.ndarray:
    """Of the leading particles, as ``(size, subsets)``."""
    return np.array(list(combinations(range(N_LEADING), size))).T.copy()


def _taus(prefix: str, tau: Callable[[Angular, int], Tensor], most: int) -> dict[str, Formula]:
    def plain(n: int) -> Formula:
        return Formula(lambda a: tau(a, n), 0.1, 1)

    def over_previous(n: int) -> Formula:
        return Formula(lambda a: ratio(tau(a, n), tau(a, n - 1)))

    formulas = {f"{prefix}{n}": plain(n) for n in range(1, most + 1)}
    return formulas | {f"{prefix}{n}{n - 1}": over_previous(n) for n in range(2, most + 1)}


def _leading_n(n: int) -> Formula:
    return Formula(
        lambda a: ratio(a.leading_correlator(2, n + 1), a.leading_correlator(1, n).square())
    )


def _of_subjets(n: int) -> dict[str, Formula]:
    def column(field: str, i: int, floor: float) -> Formula:
        return Formula(lambda a: getattr(a.subjets(n), field)[:, i].double(), floor)

    floors = {"z": 1e-3, "mass": 1.0, "multiplicity": 1.0, "pair_mass": 10.0}
    counts = dict.fromkeys(floors, n) | {"pair_mass": math.comb(n, 2) * (n > 2)}
    return {
        f"subjets{n}_{field}{i + 1}": column(field, i, floor)
        for field, floor in floors.items()
        for i in range(counts[field])
    }


SUMS = {
    "mass": Formula(lambda a: minkowski(a.jets.total, a.jets.total).clamp(min=0).sqrt(), 1.0),
    "multiplicity": Formula(lambda a: a.jets.mask.double().sum(1), 1.0),
    "girth": Formula(lambda a: (a.jets.z * a.jets.particles.delta_r.where(a.jets.mask, 0)).sum(1)),
    "pt_dispersion": Formula(lambda a: a.jets.z.square().sum(1).sqrt()),
}
#: These need the jet clustered, which no static graph can do.
KT_TAUS = _taus("tau", lambda a, n: a.kt_tau(n), 3)
SOFT_DROP = {
    "softdrop_mass": Formula(lambda a: a.jets.groomed[0], 1.0),
    "softdrop_zg": Formula(lambda a: a.jets.groomed[1]),
    "softdrop_rg": Formula(lambda a: a.jets.groomed[2]),
}
CORRELATORS = {
    "e2": Formula(lambda a: a.e2, 0.1, 1),
    "e3": Formula(lambda a: a.e3, 0.1, 3),
    "C2": Formula(lambda a: ratio(a.e3, a.e2.square()), 0.1, 1),
    "D2": Formula(lambda a: ratio(a.e3, a.e2.square() * a.e2)),
}
MEDOID_TAUS = _taus("medoid_tau", lambda a, n: a.medoids(n)[0], MOST_MEDOIDS)
SUBJETS = _of_subjets(2) | _of_subjets(3) | _of_subjets(4)
LEADING = {"leading_N2": _leading_n(2), "leading_N3": _leading_n(3)}
FORMULAS = SUMS | KT_TAUS | CORRELATORS | MEDOID_TAUS | SUBJETS | LEADING | SOFT_DROP
ANGULAR = [name for name in FORMULAS if name not in SUMS | SOFT_DROP]
OBSERVABLES = (*FORMULAS, *(name + end for name in ANGULAR for end in BETAS))
