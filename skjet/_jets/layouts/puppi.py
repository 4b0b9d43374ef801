"""Whether a CMS jet is made of weighted candidates: ``Jet`` is in Run 3, but not in Run 2.

Each jet tells by itself, and by what a variation of the jet energy scale does not move.
"""

from collections.abc import Mapping

import numpy as np

from skjet._jets.fields import KINEMATIC
from skjet._jets.flat import Collection
from skjet._jets.momenta import to_cartesian
from skjet.physics import P4

WEIGHTED, UNKNOWN, PLAIN = 1, 0, -1
# What NanoAOD's shortened mantissas can resolve: a ΔR, and a share of the mass.
_DIRECTION, _MASS = 0.002, 0.003
_BEYOND_VARIATIONS = 0.1  # in ln pT
_OTHER_FAULT, _ODD_SHARE = 0.3, 0.1  # a ΔR, and a share of the jets


@np.errstate(all="ignore")  # a bad jet is reported when it is validated
def verdicts(
    particles: Collection, weight: np.ndarray, jet: Mapping[str, np.ndarray]
) -> np.ndarray:
    """``jet`` has ``pt, eta, phi, mass, rawfactor``, with NaN for those that are not stored."""
    n_jets = len(particles.counts)
    row = np.repeat(np.arange(n_jets), particles.counts)
    p4 = _momenta(particles)
    # Each of these has the plain sum and then the weighted one.
    px, py, pz, energy = (
        np.stack([np.bincount(row, p4[name] * w, n_jets) for w in (1.0, weight)]) for name in P4
    )
    pt = np.hypot(px, py)
    eta, phi, mass = np.arcsinh(pz / pt), np.arctan2(py, px), np.sqrt(energy**2 - pt**2 - pz**2)
    raw = 1 - jet["rawfactor"]

    apart = _distance(eta[0], phi[0], eta[1], phi[1]) > _DIRECTION
    by_direction = _nearer(_distance(eta, phi, jet["eta"], jet["phi"])) * apart
    # PUPPI jets are not made of candidates that PUPPI has removed.
    by_removed = PLAIN * (np.bincount(row, (weight == 0) & (p4["E"] > 0), n_jets) > 0)
    # A variation scales the mass along with the pT, or leaves it alone.
    off = np.fmin(_misfit(mass, jet["mass"] * raw), _misfit(mass / pt, jet["mass"] / jet["pt"]))
    by_mass = _nearer(off) * ((off.min(axis=0) < _MASS) & (np.ptp(off, axis=0) > _MASS))
    found = _first(by_direction, by_removed, by_mass)

    # What is left are jets such as those of one particle, whose weights change only the scale.
    gap, off = _misfit(pt[0], pt[1]), _misfit(pt, jet["pt"] * raw)
    matters = (found == UNKNOWN) & (gap > _BEYOND_VARIATIONS)
    if (matters & (off.max(axis=0) < 2 * off.min(axis=0)) & np.isfinite(off).all(axis=0)).any():
        raise ValueError(
            "In some jets only the raw pT can tell whether PUPPI weights apply, and it fits "
            "neither the weighted candidates nor the plain ones. Where you change a jet's pT, "
            "change its rawFactor too, so that pt * (1 - rawFactor) stays the same."
        )
    return _first(found, _nearer(off) * matters)


@np.errstate(all="ignore")
def point_along(particles: Collection, jet_eta: np.ndarray, jet_phi: np.ndarray) -> bool:
    """Whether the candidates as they are have their jets' directions, as weights would not allow.

    A jet that is far off has a fault of its own, which is reported later.
    """
    p4, row = _momenta(particles), np.repeat(np.arange(len(jet_eta)), particles.counts)
    px, py, pz = (np.bincount(row, p4[name], len(jet_eta)) for name in P4[:3])
    off = _distance(np.arcsinh(pz / np.hypot(px, py)), np.arctan2(py, px), jet_eta, jet_phi)
    off = off[(particles.counts > 1) & (off < _OTHER_FAULT)]
    return bool((off > _DIRECTION).sum() <= _ODD_SHARE * len(off))


def _momenta(particles: Collection) -> dict[str, np.ndarray]:
    given = {n: np.ma.filled(x, 0) for n, x in particles.fields.items() if n in KINEMATIC}
    return to_cartesian(given)


def _distance(eta: np.ndarray, phi: np.ndarray, eta2: np.ndarray, phi2: np.ndarray) -> np.ndarray:
    return np.hypot(eta - eta2, (phi - phi2 + np.pi) % (2 * np.pi) - np.pi)


def _misfit(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.abs(np.log(values / expected))


def _nearer(off: np.ndarray) -> np.ndarray:
    return WEIGHTED * (off[1] < off[0]) + PLAIN * (off[0] < off[1])


def _first(*verdicts: np.ndarray) -> np.ndarray:
    return np.select([x != UNKNOWN for x in verdicts], list(verdicts), UNKNOWN)
