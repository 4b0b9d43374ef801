"""Sequential recombination of each jet's particles into one, as FastJet does it at unlimited R.

The pair with the least min(pT_i, pT_j)^(2p) ΔR² merges first, by adding four-momenta. ΔR is in
rapidity and azimuth. The exponent p is 1 for kT and 0 for Cambridge/Aachen.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from skjet._utils.jit import compiled
from skjet._utils.limits import MAX_PARTICLES

KT, CAMBRIDGE_AACHEN = 1.0, 0.0

# Non-negative floats sort as their bits do. With a slot's number in the lowest bits, the search
# for the least is a minimum of integers, which vectorises.
_SLOT = MAX_PARTICLES - 1
_NONE = np.iinfo(np.int64).max
_LANES = 16  # loops run over a multiple of this many slots, and so have no remainder
_FAR = 1e100  # the rapidity of an empty slot
_LEAST_PT2 = 1e-60

_kernel = partial(compiled, error_model="numpy")
_inline = njit(inline="always", error_model="numpy")


class History(NamedTuple):
    """The trees of some jets. Their nodes are all the particles, and then all the merges.

    Jet i has the merges ``offsets[i]:offsets[i + 1]``, one fewer than it has particles, in the
    order in which they happened. So its last is the whole jet, and children precede their parent.
    """

    offsets: np.ndarray  # (jets + 1,)
    children: np.ndarray  # (merges, 2) nodes, the one of greater pT first
    momenta: np.ndarray  # (nodes, 4): px, py, pz, E
    coordinates: np.ndarray  # (nodes, 3): pT, rapidity, and φ in [-π, π]

    @property
    def n_particles(self) -> int:
        """Merge m is the node ``n_particles + m``."""
        return len(self.momenta) - len(self.children)


def merge_history(p4: np.ndarray, offsets: np.ndarray, exponent: float) -> History:
    """Cluster ``p4`` (particles, 4), of which jet i has ``offsets[i]:offsets[i + 1]``.

    Exact ties are broken by the order of the particles.

    >>> p4 = [[9.0, 0, 0, 9], [4.0, 3, 0, 5], [12.0, 5, 0, 13]]
    >>> merge_history(np.array(p4), np.array([0, 3]), CAMBRIDGE_AACHEN).children.tolist()
    [[2, 1], [3, 0]]
    """
    counts = np.diff(offsets)
    if offsets[0] != 0 or offsets[-1] != len(p4) or counts.min(initial=0) < 0:
        raise ValueError(f"The offsets must rise from 0 to the {len(p4)} particles.")
    if (largest := counts.max(initial=0)) > MAX_PARTICLES:
        raise ValueError(f"A jet has {largest} particles; clustering takes {MAX_PARTICLES}.")
    # The kernel checks no bounds, and relies on every real distance being less than _FAR's.
    if not (abs(exponent) <= 1 and np.abs(p4).max(initial=0) < 1e20 and (p4[:, 3] > 0).all()):
        raise ValueError("Clustering needs finite momenta, E > 0 and an exponent from -1 to 1.")
    merges = np.concatenate([[0], np.cumsum((counts - 1).clip(min=0))])
    nodes = len(p4) + merges[-1]
    history = History(
        merges, np.empty((merges[-1], 2), np.int64), np.empty((nodes, 4)), np.empty((nodes, 3))
    )
    history.momenta[: len(p4)] = p4
    _cluster(np.ascontiguousarray(offsets, np.int64), float(exponent), largest, *history)
    return history


@_inline
def _locate(node: int, momenta: np.ndarray, coordinates: np.ndarray) -> None:
    """Where rounding has left the mass imaginary, the rapidity is that of a massless particle."""
    px, py, pz, energy = momenta[node, 0], momenta[node, 1], momenta[node, 2], momenta[node, 3]
    pt2 = max(px * px + py * py, _LEAST_PT2)
    mt2 = max(pt2, (energy + pz) * (energy - pz))
    coordinates[node, 0] = math.sqrt(pt2)
    coordinates[node, 1] = math.copysign(0.5, pz) * math.log((energy + abs(pz)) ** 2 / mt2)
    coordinates[node, 2] = math.atan2(py, px)


@_inline
def _weight(pt: float, exponent: float) -> float:
    return 1.0 if exponent == 0 else pt * pt if exponent == 1 else pt ** (2 * exponent)


@_inline
def _nearest(
    ys: np.ndarray, phis: np.ndarray, weights: np.ndarray, n: int, y: float, phi: float, w: float
) -> int:
    """The least distance to one of the first n slots, with that slot in its lowest bits."""
    least = _NONE
    for slot in range((n + _LANES - 1) & -_LANES):
        dy, dphi = ys[slot] - y, math.pi - abs(math.pi - abs(phis[slot] - phi))
        distance = (weights[slot] if weights[slot] < w else w) * (dy * dy + dphi * dphi)
        bits: Any = np.float64(distance).view(np.int64)
        least = min(least, (bits & ~_SLOT) | slot)
    return least


@_kernel
def _cluster(
    offsets: np.ndarray,
    exponent: float,
    largest: int,
    merges: np.ndarray,
    children: np.ndarray,
    momenta: np.ndarray,
    coordinates: np.ndarray,
) -> None:
    """Each node knows its nearest among those that were there before it, which covers all pairs.

    If that partner is gone, the distance is still a lower bound, and is renewed once it is least.
    """
    size = largest + _LANES
    ys, phis, weights = np.full(size, _FAR), np.zeros(size), np.full(size, np.inf)
    distances = np.full(size, _NONE & ~_SLOT)
    nodes, partners = np.zeros(size, np.int64), np.zeros(size, np.int64)
    slots = np.empty(len(momenta), np.int32)  # of each node; -1 once it has merged
    for jet in range(len(offsets) - 1):
        n, particle, merge = 0, offsets[jet], merges[jet]
        while merge < merges[jet + 1] or particle < offsets[jet + 1]:
            if particle < offsets[jet + 1]:
                node = particle
                particle += 1
                _locate(node, momenta, coordinates)
            else:
                least = _NONE
                for slot in range((n + _LANES - 1) & -_LANES):
                    least = min(least, distances[slot] | slot)
                node, partner = nodes[least & _SLOT], partners[least & _SLOT]
                is_merge = partner >= 0 and slots[partner] >= 0
                for leaving in (node, partner if is_merge else -1):
                    if leaving >= 0:  # the last slot fills the gap
                        gap, n = slots[leaving], n - 1
                        ys[gap], phis[gap], weights[gap] = ys[n], phis[n], weights[n]
                        distances[gap], nodes[gap] = distances[n], nodes[n]
                        partners[gap], slots[nodes[n]] = partners[n], gap
                        ys[n], weights[n], distances[n] = _FAR, np.inf, _NONE & ~_SLOT
                        slots[leaving] = -1
                if is_merge:
                    swap = coordinates[partner, 0] > coordinates[node, 0]
                    harder, softer = (partner, node) if swap else (node, partner)
                    children[merge, 0], children[merge, 1] = harder, softer
                    node = offsets[-1] + merge
                    merge += 1
                    for i in range(4):
                        momenta[node, i] = momenta[harder, i] + momenta[softer, i]
                    _locate(node, momenta, coordinates)
            y, phi = coordinates[node, 1], coordinates[node, 2]
            w = _weight(coordinates[node, 0], exponent)
            least = _nearest(ys, phis, weights, n, y, phi, w)
            ys[n], phis[n], weights[n], distances[n] = y, phi, w, least & ~_SLOT
            nodes[n], partners[n], slots[node] = node, nodes[least & _SLOT] if n else -1, n
            n += 1
        ys[0], weights[0], distances[0] = _FAR, np.inf, _NONE & ~_SLOT
