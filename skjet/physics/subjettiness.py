"""N-subjettiness as FastJet has it: from exclusive kT axes, moved to the nearest minimum."""

import math
from functools import partial

import numpy as np
from numba import njit

from skjet._utils.jit import compiled
from skjet.physics.clustering import KT, merge_history

_MAX_STEPS = 1000
_ACCURACY = 1e-4  # in ΔR: axes stop at a mean step this small, which also softens their weights
_FAR = 1e50  # the rapidity of an axis that is not in use

_kernel = partial(compiled, error_model="numpy", fastmath=True)


def one_pass_kt_taus(p4: np.ndarray, offsets: np.ndarray, beta: float) -> np.ndarray:
    """Σ z ΔR^β to the nearest of 1, 2 and 3 axes, as ``(jets, 3)``; 0 with no more particles."""
    history, taus = merge_history(p4, offsets, KT), np.zeros((len(offsets) - 1, 3))
    offsets = np.ascontiguousarray(offsets, np.int64)
    _taus(offsets, history.offsets, history.children, history.coordinates, float(beta), taus)
    return taus


@njit(inline="always", error_model="numpy", fastmath=True)
def _apart(y: float, phi: float, axis_y: float, axis_phi: float) -> tuple[float, float, float]:
    dy, dphi = y - axis_y, phi - axis_phi
    dphi -= math.tau * np.rint(dphi / math.tau)
    return dy, dphi, dy * dy + dphi * dphi


@_kernel
def _measure(particles: np.ndarray, axes: np.ndarray, found: np.ndarray) -> None:
    """Each particle's nearest axis, and its Δy, Δφ and ΔR² from that."""
    y0, y1, y2 = axes[0, 0], axes[1, 0], axes[2, 0]
    phi0, phi1, phi2 = axes[0, 1], axes[1, 1], axes[2, 1]
    for i in range(particles.shape[1]):
        y, phi = particles[1, i], particles[2, i]
        nearest, best = 0.0, _apart(y, phi, y0, phi0)
        second, third = _apart(y, phi, y1, phi1), _apart(y, phi, y2, phi2)
        if second[2] < best[2]:
            nearest, best = 1.0, second
        if third[2] < best[2]:
            nearest, best = 2.0, third
        found[0, i], found[1, i], found[2, i], found[3, i] = nearest, best[0], best[1], best[2]


@_kernel
def _step(pt: np.ndarray, found: np.ndarray, beta: float, axes: np.ndarray) -> float:
    """Move each axis to the mean of its particles, weighted by pT ΔR^(β − 2). Returns how far."""
    weights, moved = found[3], 0.0
    if beta == 1:
        for i in range(len(pt)):
            weights[i] = pt[i] / math.sqrt(weights[i] + _ACCURACY**2)
    else:
        for i in range(len(pt)):
            weights[i] = pt[i] * (weights[i] + _ACCURACY**2) ** (beta / 2 - 1)
    for axis in range(len(axes)):
        total, dy, dphi = 0.0, 0.0, 0.0
        for i in range(len(pt)):
            weight = weights[i] * (found[0, i] == axis)
            total, dy, dphi = total + weight, dy + weight * found[1, i], dphi + weight * found[2, i]
        if total > 0:
            axes[axis, 0] += dy / total
            axes[axis, 1] += dphi / total
            moved += math.sqrt((dy / total) ** 2 + (dphi / total) ** 2)
    return moved


@_kernel
def _taus(
    offsets: np.ndarray,
    merges: np.ndarray,
    children: np.ndarray,
    coordinates: np.ndarray,
    beta: float,
    taus: np.ndarray,
) -> None:
    subjets, axes = np.zeros(3, np.int64), np.zeros((3, 2))
    for jet in range(len(taus)):
        count = offsets[jet + 1] - offsets[jet]
        particles = np.zeros((3, (count + 15) & -16))  # loops then have no remainder
        for i in range(count):
            for row in range(3):
                particles[row, i] = coordinates[offsets[jet] + i, row]
        pt, found = particles[0], np.empty((4, particles.shape[1]))
        subjets[0] = offsets[-1] + merges[jet + 1] - 1
        for n in range(1, min(count, 4)):
            if n > 1:  # undo the latest merge
                latest = 0 if n == 2 or subjets[0] > subjets[1] else 1
                merge = subjets[latest] - offsets[-1]
                subjets[latest], subjets[n - 1] = children[merge, 0], children[merge, 1]
            for axis in range(3):
                axes[axis, 0] = coordinates[subjets[axis], 1] if axis < n else _FAR
                axes[axis, 1] = coordinates[subjets[axis], 2] if axis < n else 0.0
            _measure(particles, axes, found)
            for _ in range(_MAX_STEPS):
                moved = _step(pt, found, beta, axes[:n])
                _measure(particles, axes, found)
                if moved <= n * _ACCURACY:
                    break
            spread, total = 0.0, 0.0
            for i in range(count):
                angle = math.sqrt(found[3, i])
                spread, total = (
                    spread + pt[i] * (angle if beta == 1 else angle**beta),
                    total + pt[i],
                )
            taus[jet, n - 1] = spread / total
