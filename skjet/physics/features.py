"""Per-particle variables by name, and the published sets and scaling."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch import Tensor

from skjet.physics import P4, kinematics, particle_types
from skjet.physics.particle_types import SPECIES_CODES, TYPE_FLAGS


class Scaling(NamedTuple):
    """``clip((x - shift) * scale, low, high)``."""

    shift: float = 0.0
    scale: float = 1.0
    low: float = -math.inf
    high: float = math.inf

    def __call__(self, values: Tensor) -> Tensor:
        if self == Scaling():
            return values
        return (values - self.shift).mul_(self.scale).clamp_(self.low, self.high)


CLIP = 5.0
_MIN_MASS = 1e-3  # GeV; keeps ρ finite for a single massless particle
PUBLISHED_SCALING = {
    "log_pt": Scaling(1.7, 0.7, -CLIP, CLIP),
    "log_energy": Scaling(2.0, 0.7, -CLIP, CLIP),
    "log_pt_rel": Scaling(-4.7, 0.7, -CLIP, CLIP),
    "log_energy_rel": Scaling(-4.7, 0.7, -CLIP, CLIP),
    "delta_r": Scaling(0.2, 4.0, -CLIP, CLIP),
    "d0err": Scaling(low=0.0, high=1.0),
    "dzerr": Scaling(low=0.0, high=1.0),
}
CATEGORICAL = ("charge", *TYPE_FLAGS, *SPECIES_CODES)

_KINEMATIC = ("log_pt", "log_energy", "log_pt_rel", "log_energy_rel", "delta_r")
_DISPLACEMENT = ("tanh_d0", "d0err", "tanh_dz", "dzerr")
POSITION = ("delta_eta", "delta_phi")
#: How collections without momenta spell them, in lower case and without underscores.
RELATIVE_ANGLES = {
    "delta_eta": ("etarel", "deta", "deltaeta"),
    "delta_phi": ("phirel", "dphi", "deltaphi"),
}
FEATURE_SETS = {
    "kin": (*_KINEMATIC, *POSITION),
    "kinpid": (*_KINEMATIC, "charge", *TYPE_FLAGS, *POSITION),
    "kinpid_full": (*_KINEMATIC, "charge", *SPECIES_CODES, *TYPE_FLAGS[2:], *POSITION),
    "full": (*_KINEMATIC, "charge", *TYPE_FLAGS, *_DISPLACEMENT, *POSITION),
}


class MissingFieldError(AttributeError):
    """A variable is neither stored nor derivable."""


class Particles:
    """Variables of some particles, as tensors computed on first use: ``p.pt`` or ``p["pt"]``.

    ``load`` gives each of ``fields``. ``axis`` gives any variable of the jet's axis, for each
    particle: ``p.axis("pt")``. Without ``px, py, pz, E``, stored fields stand in for what those
    would give, such as ``pt`` and the angles to the jet.
    """

    def __init__(
        self,
        fields: Collection[str],
        load: Callable[[str], Tensor],
        axis: Callable[[str], Tensor] | None = None,
    ) -> None:
        self._fields, self._load, self._axis = fields, load, axis
        self._has_momenta = all(name in fields for name in P4)
        self._cache: dict[str, Tensor] = {}

    @classmethod
    def of(cls, p4: Tensor, axis: Callable[[str], Tensor] | None = None) -> "Particles":
        """From momenta of shape ``(..., 4)``."""
        return cls(P4, lambda name: p4[..., P4.index(name)], axis)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._cache:
            self._cache[name] = self._compute(name)
        return self._cache[name]

    def _compute(self, name: str) -> Tensor:
        derived = name in VARIABLES and name not in CATEGORICAL and self._has_momenta
        if name in self._fields and not derived:
            return self._load(name)
        spellings = RELATIVE_ANGLES.get(name, ())
        stored = [field for field in self._fields if field.lower().replace("_", "") in spellings]
        if stored and not (self._has_momenta and self._knows_axis()):
            if len(stored) > 1:
                raise ValueError(f"The angle to the jet is ambiguous among {stored}. Keep one.")
            return self._load(stored[0])
        if name not in VARIABLES:
            raise MissingFieldError(name)
        return VARIABLES[name](self).to(self._dtype())

    def _dtype(self) -> torch.dtype:
        return self["px"].dtype if self._has_momenta else torch.float32

    def _knows_axis(self) -> bool:
        try:
            self.axis("phi")
        except MissingFieldError:
            return False
        return True

    def __contains__(self, field: str) -> bool:
        return field in self._fields

    def __getattr__(self, name: str) -> Tensor:
        return self[name]

    def axis(self, name: str) -> Tensor:
        if self._axis is None:
            raise MissingFieldError("axis")
        return self._axis(name)

    def _flag(self, name: str) -> Tensor:
        if name not in self._cache:
            flags = particle_types.type_flags(self.pdgId, self.charge)
            self._cache |= {
                flag: values.to(self._dtype())
                for flag, values in flags.items()
                if flag not in self._fields
            }
        return self._cache[name]


def _flag(name: str) -> Callable[[Particles], Tensor]:
    return lambda p: p._flag(name)


def _species(name: str) -> Callable[[Particles], Tensor]:
    return lambda p: particle_types.species_code(p.pdgId, SPECIES_CODES[name])


VARIABLES: dict[str, Callable[[Particles], Tensor]] = {
    "pt": lambda p: kinematics.transverse_momentum(p.px, p.py),
    "eta": lambda p: kinematics.pseudorapidity(p.pt, p.pz),
    "phi": lambda p: kinematics.azimuth(p.px, p.py),
    "rapidity": lambda p: kinematics.rapidity(p.pz, p.E),
    "p": lambda p: torch.sqrt(p.pt**2 + p.pz**2),
    "mass2": lambda p: p.E**2 - p.px**2 - p.py**2 - p.pz**2,
    "mass": lambda p: p.mass2.clamp(min=0).sqrt(),
    "energy": lambda p: p.E,
    "hemisphere": lambda p: 1 - 2 * (p.pz < 0).to(p.pz.dtype),
    "log_pt": lambda p: torch.log(p.pt),
    "log_energy": lambda p: torch.log(p.E),
    "pt_rel": lambda p: p.pt / p.axis("pt"),
    "energy_rel": lambda p: p.E / p.axis("E"),
    "log_pt_rel": lambda p: p.log_pt - p.axis("log_pt"),
    "log_energy_rel": lambda p: p.log_energy - p.axis("log_energy"),
    "delta_eta": lambda p: (p.eta - p.axis("eta")) * p.axis("hemisphere"),
    "delta_phi": lambda p: kinematics.delta_phi(p.phi, p.axis("phi")),
    "delta_r": lambda p: torch.sqrt(p.delta_eta**2 + p.delta_phi**2),
    "tanh_d0": lambda p: torch.tanh(p.d0),
    "tanh_dz": lambda p: torch.tanh(p.dz),
    "charge": lambda p: particle_types.charge_from_pdg_id(p.pdgId),
    **{name: _flag(name) for name in TYPE_FLAGS},
    **{name: _species(name) for name in SPECIES_CODES},
}

#: Of a whole jet, for binning and decorrelating.
JET_VARIABLES: dict[str, Callable[[Particles], Tensor]] = {
    "pt": lambda jet: jet.pt,
    "eta": lambda jet: jet.eta,
    "abs_eta": lambda jet: jet.eta.abs(),
    "mass": lambda jet: jet.mass,
    "rho": lambda jet: 2 * torch.log(jet.mass.clamp(min=_MIN_MASS) / jet.pt),
}
