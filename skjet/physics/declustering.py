"""A clustering history read from its root: the Lund tree (arXiv:1807.04758) and soft drop."""

import math
from typing import NamedTuple

import numpy as np

from skjet._utils.jit import compiled
from skjet.physics.clustering import History
from skjet.physics.pairs import FLOOR


class Splittings(NamedTuple):
    """Each is ``(merges,)``, for the harder subjet a and the softer b."""

    z: np.ndarray  # pT_b / (pT_a + pT_b)
    delta: np.ndarray  # in rapidity and azimuth
    psi: np.ndarray  # atan(Δy / Δφ)
    m2: np.ndarray  # of a + b, which rounding in the particles can leave below 0
    kt: np.ndarray  # pT_b Δ

    @classmethod
    def of(cls, history: History) -> "Splittings":
        a, b = (history.coordinates.take(side, axis=0).T for side in history.children.T)
        dy, dphi = b[1] - a[1], b[2] - a[2]
        dphi -= math.tau * np.round(dphi / math.tau)
        delta = np.sqrt(dy * dy + dphi * dphi)
        psi = np.arctan2(np.where(dphi < 0, -dy, dy), np.abs(dphi))
        m2 = _mass2(history.momenta[history.n_particles :])
        return cls(b[0] / (a[0] + b[0]), delta, psi, m2, b[0] * delta)


class LundTree(NamedTuple):
    """Jet i has the nodes ``offsets[i]:offsets[i + 1]``: a node, its harder branch, its softer."""

    offsets: np.ndarray
    parent: np.ndarray  # its place in the jet; -1 for the root
    plane: np.ndarray  # how many softer branches lead to the node
    coordinates: dict[str, np.ndarray]


def lund_tree(history: History, kt_min: float, delta_min: float) -> LundTree:
    """A splitting below ``kt_min`` loses its softer branch, and one below ``delta_min`` both."""
    found = Splittings.of(history)
    branches = history.children - history.n_particles
    offsets, (merges, parent, plane) = _depth_first(
        history.offsets, branches, found.kt >= kt_min, found.delta >= delta_min
    )
    z, delta, psi, m2, kt = (values[merges] for values in found)
    coordinates = {
        "ln_z": _ln(z),
        "ln_delta": _ln(delta),
        "psi": psi,
        "ln_m": _ln(np.abs(m2)) / 2,
        "ln_kt": _ln(kt),
    }
    return LundTree(offsets, parent, plane, coordinates)


def soft_drop(
    history: History, offsets: np.ndarray, z_cut: float, beta: float, radius: float
) -> np.ndarray:
    """``(3, jets)``: m, z and Δ of the first primary splitting with z > z_cut (Δ / radius)^β.

    See arXiv:1402.2657. ``offsets`` are those of the particles. Where no splitting passes, one
    particle is left: m is its mass, and z and Δ are 0. An empty jet has three zeros.
    """
    found, n_particles = Splittings.of(history), history.n_particles
    fails = found.z <= z_cut * (found.delta / radius) ** beta
    counts, result = np.diff(offsets), np.zeros((3, len(offsets) - 1))
    node = np.where(counts > 1, n_particles + history.offsets[1:] - 1, offsets[:-1])
    going = np.flatnonzero(counts > 1)
    while len(going := going[fails[node[going] - n_particles]]):
        node[going] = history.children[node[going] - n_particles, 0]
        going = going[node[going] >= n_particles]
    result[0, counts > 0] = np.sqrt(_mass2(history.momenta[node[counts > 0]]).clip(min=0))
    passed = (counts > 1) & (node >= n_particles)
    result[1:, passed] = [x[node[passed] - n_particles] for x in (found.z, found.delta)]
    return result


def _mass2(p4: np.ndarray) -> np.ndarray:
    px, py, pz, energy = p4.T
    return (energy + pz) * (energy - pz) - px * px - py * py


def _ln(x: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(x, FLOOR))


@compiled
def _depth_first(
    merges: np.ndarray, branches: np.ndarray, is_hard: np.ndarray, is_wide: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes' offsets, and their merges, parents and planes. A negative branch is a particle."""
    offsets, nodes = np.zeros_like(merges), np.empty((3, len(branches)), np.int64)
    waiting = np.empty((len(branches) + 1, 3), np.int64)  # softer branches, like nodes
    n = 0
    for jet in range(len(merges) - 1):
        merge = merges[jet + 1] - 1 if merges[jet + 1] > merges[jet] else -1
        parent, plane, n_waiting = -1, 0, 0
        while True:
            if merge >= 0 and is_wide[merge]:
                if is_hard[merge]:
                    nodes[0, n], nodes[1, n], nodes[2, n] = merge, parent, plane
                    parent = n - offsets[jet]
                    softer = waiting[n_waiting]
                    softer[0], softer[1], softer[2] = branches[merge, 1], parent, plane + 1
                    n, n_waiting = n + 1, n_waiting + 1
                merge = branches[merge, 0]
            elif n_waiting:
                n_waiting -= 1
                softer = waiting[n_waiting]
                merge, parent, plane = softer[0], softer[1], softer[2]
            else:
                break
        offsets[jet + 1] = n
    return offsets, nodes[:, :n]
