"""Features of pairs of particles, by name."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from skjet.physics import kinematics
from skjet.physics.features import Particles

FLOOR = 1e-8  # of every logarithm's argument, as in the published weights


class Side:
    """One particle of every pair. Variables are computed per particle, then gathered."""

    def __init__(self, particles: Particles, rows: Tensor) -> None:
        self._particles, self._rows = particles, rows
        self._cache: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._cache:
            self._cache[name] = self._particles[name].gather(0, self._rows)
        return self._cache[name]

    def __getattr__(self, name: str) -> Tensor:
        return self[name]

    def is_same(self, other: "Side") -> Tensor:
        """Where a pair is a particle with itself."""
        return self._rows == other._rows


PairFormula = Callable[[Side, Side], Tensor]


def _ln(x: Tensor) -> Tensor:
    return x.clamp(min=FLOOR).log()


def _root(x: Tensor) -> Tensor:
    """The square root, with a finite gradient at a self-pair's zero."""
    return x.clamp(min=torch.finfo(x.dtype).tiny).sqrt()


def _delta(a: Side, b: Side) -> Tensor:
    return _root((a.rapidity - b.rapidity) ** 2 + kinematics.delta_phi(a.phi, b.phi) ** 2)


def _dot(a: Side, b: Side) -> Tensor:
    return a.px * b.px + a.py * b.py + a.pz * b.pz


def _cos_angle(a: Side, b: Side) -> Tensor:
    return (_dot(a, b) / (a.p * b.p)).clamp(-1, 1)


def _sin_angle(a: Side, b: Side) -> Tensor:
    cross = (a.py * b.pz - a.pz * b.py, a.pz * b.px - a.px * b.pz, a.px * b.py - a.py * b.px)
    return (_root(cross[0] ** 2 + cross[1] ** 2 + cross[2] ** 2) / (a.p * b.p)).clamp(max=1)


def _mass2(a: Side, b: Side) -> Tensor:
    return a.mass2 + b.mass2 + 2 * (a.E * b.E - _dot(a, b))


#: A particle paired with itself has four times its own m², which in float32 momenta is mostly
#: rounding noise. New networks get the floor there, as in kT and Δ; these are for weights that
#: were trained on the noise.
NOISY_SELF_PAIRS: dict[str, PairFormula] = {"ln_m2": lambda a, b: _ln(_mass2(a, b))}

PAIR_FEATURES: dict[str, PairFormula] = {
    "ln_kt": lambda a, b: _ln(torch.minimum(a.pt, b.pt) * _delta(a, b)),
    "ln_z": lambda a, b: _ln(torch.minimum(a.pt, b.pt) / (a.pt + b.pt)),
    "ln_delta": lambda a, b: _ln(_delta(a, b)),
    "ln_m2": lambda a, b: _ln(torch.where(a.is_same(b), 0.0, _mass2(a, b))),
    "cos_angle": _cos_angle,
    "sin_angle": _sin_angle,
    "ln_kt_ee": lambda a, b: _ln(torch.minimum(a.p, b.p) * _sin_angle(a, b)),
    "ln_z_ee": lambda a, b: _ln(torch.minimum(a.p, b.p) / (a.p + b.p)),
    "ln_jade": lambda a, b: _ln(a.E * b.E * (1 - _cos_angle(a, b))),
}
PAIR_SETS = {
    "pp": ("ln_kt", "ln_z", "ln_delta", "ln_m2"),
    "ee": ("ln_m2", "cos_angle", "sin_angle", "ln_kt_ee", "ln_z_ee", "ln_jade"),
}


def pair_features(
    formulas: Mapping[str, PairFormula | None],
    fields: Mapping[str, Tensor],
    first: Tensor,
    second: Tensor,
) -> Tensor:
    """``(pairs, features)`` for the particles in rows ``first`` and ``second``.

    A formula of None is the built-in one of that name. All work in float64: in float32, m² of
    two nearly collinear particles is rounding noise.
    """
    particles = Particles(
        fields, lambda n: fields[n].long() if n == "pdgId" else fields[n].double()
    )
    a, b = Side(particles, first), Side(particles, second)
    columns = []
    for name, formula in formulas.items():
        values = (formula or PAIR_FEATURES[name])(a, b)
        if not isinstance(values, Tensor) or values.shape != first.shape:
            raise ValueError(f"The pair feature {name!r} must return a tensor, one value per pair.")
        columns.append(values.to(fields["px"].dtype))
    return torch.stack(columns, dim=1)
