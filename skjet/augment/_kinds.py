"""The augmentations that skjet brings, and which of them ``augment="auto"`` is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from skjet._jets.flat import COLLECTION, ranges
from skjet._utils.sklearn_private import Interval
from skjet.augment._base import Augmentation, Positions
from skjet.nn.batch import JetBatch


@dataclass(repr=False, eq=False)
class Rotation(Augmentation):
    """Turn each jet about its axis in (Δη, Δφ), by a random angle. Particles keep pT and mass.

    The parameters are those of :class:`Augmentation`.
    """

    is_rigid: ClassVar[bool] = True

    def move(self, particles: Positions, rng: np.random.Generator) -> None:
        angle = rng.uniform(0, math.tau, particles.n_jets)
        cos, sin = particles.per_jet(np.cos(angle)), particles.per_jet(np.sin(angle))
        x, y = particles.delta_eta, particles.delta_phi
        particles.delta_eta, particles.delta_phi = x * cos - y * sin, x * sin + y * cos


@dataclass(repr=False, eq=False)
class Reflection(Augmentation):
    """Change the sign of Δφ in a random half of the jets.

    The parameters are those of :class:`Augmentation`.
    """

    is_rigid: ClassVar[bool] = True

    def move(self, particles: Positions, rng: np.random.Generator) -> None:
        sign = np.where(rng.random(particles.n_jets) < 0.5, -1, 1)
        particles.delta_phi = particles.delta_phi * particles.per_jet(sign)


@dataclass(repr=False, eq=False)
class Smearing(Augmentation):
    """Give each particle's pT and direction Gaussian errors. Particles keep their order.

    Parameters
    ----------
    pt : float, default=0.02
        The standard deviation of log pT.
    angle : float, default=0.005
        That of Δη and of Δφ.
    until, invariant
        As in :class:`Augmentation`.
    """

    pt: float = 0.02
    angle: float = 0.005

    _parameter_constraints: ClassVar[dict] = Augmentation._parameter_constraints | {
        "pt": [Interval(Real, 0, 1, closed="both")],
        "angle": [Interval(Real, 0, 1, closed="both")],
    }

    def move(self, particles: Positions, rng: np.random.Generator) -> None:
        noise = rng.standard_normal((len(particles), 3), np.float32)
        errors = particles.per_particle(noise * np.array([self.angle, self.angle, self.pt], "f4"))
        particles.delta_eta = particles.delta_eta + errors[:, 0]
        particles.delta_phi = particles.delta_phi + errors[:, 1]
        particles.pt = particles.pt * errors[:, 2].exp()


@dataclass(repr=False, eq=False)
class ParticleDropout(Augmentation):
    """Hide random particles from the network, together with their targets.

    As under truncation, the axis and the observables go on describing the whole jet. A jet always
    keeps its first particle, which a featurizer makes the hardest.

    Parameters
    ----------
    rate : float in [0, 1), default=0.05
        The chance of each other particle to be hidden.
    collection : str, default="constituents"
    until, invariant
        As in :class:`Augmentation`.
    """

    rate: float = 0.05
    collection: str = COLLECTION

    _parameter_constraints: ClassVar[dict] = Augmentation._parameter_constraints | {
        "rate": [Interval(Real, 0, 1, closed="left")],
        "collection": [str],
    }

    def _thinned(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return counts - rng.binomial(np.maximum(counts - 1, 0), self.rate)


def kept_rows(counts: np.ndarray, kept: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of jets with ``counts`` particles, the rows of the first and of others, ``kept`` in all."""
    starts = counts.cumsum() - counts
    draws = rng.random(counts.sum())
    draws[starts[counts > 0]] = -1
    order = np.argsort(np.repeat(2.0 * np.arange(len(counts)), counts) + draws)
    return np.sort(order[ranges(starts, kept)])


#: What ``augment="auto"`` applies, as far as each is safe.
AUTO: tuple[Augmentation, ...] = (
    Rotation(until=0.75),
    Reflection(until=0.75),
)

_BY_NAME = {
    "rotation": Rotation,
    "reflection": Reflection,
    "dropout": ParticleDropout,
    "smearing": Smearing,
}


@dataclass(repr=False, eq=False)
class _Function(Augmentation):
    function: Callable[[JetBatch, np.random.Generator], Any]

    def edit(self, batch: JetBatch, rng: np.random.Generator) -> None:
        if (result := self.function(batch, rng)) is not None and result is not batch:
            raise TypeError(f"{self._name} must change the batch in place, and return nothing.")

    def _describe(self) -> str:
        return self._name

    @property
    def _name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def listed(augment: str | Sequence[Any] | None) -> list[Augmentation]:
    """What an estimator's parameter asks for."""
    return [_checked(item) for item in (AUTO if augment == "auto" else augment or ())]


def _checked(item: Any) -> Augmentation:
    if isinstance(item, str) and item.lower() in _BY_NAME:
        return _BY_NAME[item.lower()]()
    if isinstance(item, Augmentation):
        item._validate_params()
        return item
    if callable(item) and not isinstance(item, type):
        return _Function(item, until=1.0)
    raise ValueError(
        f"augment lists {item!r}. Give one of {list(_BY_NAME)}, an instance such as "
        "skjet.augment.Rotation(), or a function of (batch, rng)."
    )
