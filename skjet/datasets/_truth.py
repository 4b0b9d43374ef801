"""What Pythia's event record says about a jet and its particles."""

import math
from enum import IntEnum
from typing import Any

_MIN_FLIGHT = 1e-3  # mm of cτ; above the π⁰'s and below that of every weak decay
_HADRON_CONE, _HADRON_MIN_PT = 0.3, 5.0


class Origin(IntEnum):
    """The last particle that flew before it decayed to a track."""

    MISSING = -1
    PRIMARY = 0
    FROM_B = 1
    FROM_B_TO_C = 2
    FROM_C = 3
    OTHER_SECONDARY = 4


def origin_and_vertex(event: Any, particle: Any) -> tuple[Origin, int]:
    """A vertex is named by the index of the particle that decayed there; 0 is the primary one."""
    ancestors = []
    while particle.tProd() > 0:
        particle = event[particle.mother1()]
        if particle.tau0() > _MIN_FLIGHT:
            ancestors.append(particle)
    if not ancestors:
        return Origin.PRIMARY, 0
    last, *earlier = map(_heaviest_quark, ancestors)
    charm = Origin.FROM_B_TO_C if 5 in earlier else Origin.FROM_C
    return {5: Origin.FROM_B, 4: charm}.get(last, Origin.OTHER_SECONDARY), ancestors[0].index()


def hadron_flavour(event: Any, axis: Any) -> int:
    """5 or 4 if a weakly decaying b or c hadron lies near the axis, and otherwise 0."""
    near = (
        _heaviest_quark(p)
        for p in map(event.__getitem__, range(event.size()))
        if p.tau0() > _MIN_FLIGHT and p.pT() > _HADRON_MIN_PT and _is_within(p, axis, _HADRON_CONE)
    )
    return max((quark for quark in near if quark >= 4), default=0)


def contained_resonance(event: Any, pdg_id: int, axis: Any, radius: float) -> Any:
    """The particle of this kind that lies within the jet with its decay's quarks, or None."""

    def daughters(particle: Any) -> list[Any]:
        return [event[i] for i in event[particle.iBotCopyId()].daughterList()]

    for outgoing in (5, 6):  # where Pythia lists the products of the hard process
        resonance = event[event[outgoing].iBotCopyId()]
        if resonance.idAbs() != pdg_id:
            continue
        quarks = daughters(resonance)
        if pdg_id == 6:
            w, b = sorted(quarks, key=lambda particle: -particle.idAbs())[:2]
            quarks = [b, *daughters(w)]
        if all(_is_within(p, axis, radius) for p in (resonance, *quarks)):
            return resonance
    return None


def _is_within(particle: Any, axis: Any, radius: float) -> bool:
    dphi = math.remainder(particle.phi() - axis.phi(), math.tau)
    return math.hypot(particle.y() - axis.rap(), dphi) < radius


def _heaviest_quark(particle: Any) -> int:
    """From the digits of a hadron's PDG id; 0 for a lepton."""
    return max(particle.idAbs() // 100 % 10, particle.idAbs() // 1000 % 10)
