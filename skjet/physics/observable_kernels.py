"""Numba twins of the costly formulas in ``observables.py``. A test holds them together.

Jets are ``z, y, phi`` of shape (jets, slots), hardest first, with φ in [-π, π].
"""

import math
from functools import partial

import numpy as np
from numba import njit

from skjet._utils.jit import compiled
from skjet.physics.observables import MOST_MEDOIDS, N_CANDIDATES, N_LEADING

_LANES = 16  # loops run over a multiple of this many particles, and so have no remainder
_FAR = 1e300
_ROWS = 8  # summed in one pass

_kernel = partial(compiled, error_model="numpy", fastmath=True)
_inline = njit(inline="always", error_model="numpy", fastmath=True)


@_inline
def _measure(y: np.ndarray, phi: np.ndarray, i: int, n: int, beta: float, row: np.ndarray) -> None:
    """ΔR^β from particle i to the first n, and then zeros up to a multiple of the lanes."""
    end, own_y, own_phi = (n + _LANES - 1) & -_LANES, y[i], phi[i]
    for k in range(end):
        dy, dphi = y[k] - own_y, abs(phi[k] - own_phi)
        dphi = math.tau - dphi if dphi > math.pi else dphi
        row[k] = (dy * dy + dphi * dphi) * (k < n)
    if beta in (0.5, 1.0):
        for _ in range(1 if beta == 1 else 2):
            for k in range(end):
                row[k] = math.sqrt(row[k])
    elif beta != 2:
        for k in range(n):
            row[k] **= beta / 2


@_kernel
def correlators(
    z: np.ndarray, y: np.ndarray, phi: np.ndarray, counts: np.ndarray, beta: float, triples: bool
) -> np.ndarray:
    """e2 and e3, as ``(2, jets)``. Without ``triples``, e3 stays 0."""
    result = np.zeros((2, len(counts)))
    size = (z.shape[1] + _LANES - 1) & -_LANES
    zs, ys, phis, weighted = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    angles = np.zeros((size, size))  # ΔR^β below the diagonal, and otherwise 0
    for jet in range(len(counts)):
        for i in range(counts[jet]):
            zs[i], ys[i], phis[i] = z[jet, i], y[jet, i], phi[jet, i]
        for i in range(counts[jet]):
            row, end = angles[i], (i + _LANES - 1) & -_LANES
            _measure(ys, phis, i, i, beta, row)
            of_pairs, of_triples = 0.0, 0.0
            for k in range(end):
                weighted[k] = zs[k] * row[k]
                of_pairs += weighted[k]
            for block in range((i + _ROWS - 1) // _ROWS * triples):
                first = block * _ROWS
                rows, weights = angles[first : first + _ROWS], weighted[first : first + _ROWS]
                for k in range((first + _ROWS + _LANES - 1) & -_LANES):
                    through = 0.0
                    for j in range(_ROWS):
                        through += weights[j] * rows[j, k]
                    of_triples += through * weighted[k]
            result[0, jet] += zs[i] * of_pairs
            result[1, jet] += zs[i] * of_triples
    return result


@_kernel
def medoid_taus(
    z: np.ndarray, y: np.ndarray, phi: np.ndarray, counts: np.ndarray, beta: float
) -> tuple[np.ndarray, np.ndarray]:
    """For 1, 2, ... axes: Σ z ΔR^β to the nearest, ``(axes, jets)``, and the axes' slots."""
    result = np.zeros((MOST_MEDOIDS, len(counts)))
    slots = np.zeros((MOST_MEDOIDS, len(counts), MOST_MEDOIDS), np.int64)
    size = (z.shape[1] + _LANES - 1) & -_LANES
    ys, phis, nearest = np.zeros(size), np.zeros(size), np.zeros(size)
    terms, axes = np.zeros((N_CANDIDATES, size)), np.zeros(MOST_MEDOIDS, np.int64)
    for jet in range(len(counts)):
        n, end = counts[jet], (counts[jet] + _LANES - 1) & -_LANES
        for i in range(n):
            ys[i], phis[i] = y[jet, i], phi[jet, i]
        for i in range(min(n, N_CANDIDATES)):
            _measure(ys, phis, i, n, beta, terms[i])
            for k in range(n):
                terms[i, k] *= z[jet, k]
        for n_axes in range(1, min(n, MOST_MEDOIDS) + 1):
            for turn in range(n_axes):
                chosen, least = (turn or n_axes) - 1, _FAR  # the new axis, and then the others
                nearest[:end] = _FAR
                for other in range(n_axes):
                    row = terms[axes[other]]
                    for k in range(end * (other != chosen)):
                        nearest[k] = row[k] if row[k] < nearest[k] else nearest[k]
                for i in range(min(n, N_CANDIDATES)):
                    row, tau = terms[i], 0.0
                    for k in range(end):
                        tau += row[k] if row[k] < nearest[k] else nearest[k]
                    if tau < least:
                        least, axes[chosen] = tau, i
                result[n_axes - 1, jet] = least
            for more in range(n_axes - 1, MOST_MEDOIDS):  # stands, if the particles run out
                for i in range(n_axes):
                    slots[more, jet, i] = axes[i]
    return result, slots


@_inline
def _two_least(least: float, second: float, x: float) -> tuple[float, float]:
    larger = x if x > least else least
    return x if x < least else least, larger if larger < second else second


@_kernel
def leading_correlators(
    z: np.ndarray, y: np.ndarray, phi: np.ndarray, counts: np.ndarray, beta: float
) -> np.ndarray:
    """₁e₂, ₁e₃, ₂e₃ and ₂e₄ of the leading particles, at ``[angles, particles, jet]``."""
    result = np.zeros((3, 5, len(counts)))
    size = (N_LEADING + _LANES - 1) & -_LANES
    zs, ys, phis, angles = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros((size, size))
    for jet in range(len(counts)):
        n, total = min(counts[jet], N_LEADING), 0.0
        for i in range(n):
            total += z[jet, i]
        for i in range(n):
            zs[i], ys[i], phis[i] = z[jet, i] / total, y[jet, i], phi[jet, i]
        e12 = e13 = e23 = e24 = 0.0
        for i in range(n):
            _measure(ys, phis, i, i, beta, angles[i])
            for j in range(i):
                e12 += zs[i] * zs[j] * angles[i, j]
                for k in range(j):
                    shares = zs[i] * zs[j] * zs[k]
                    least, second = _two_least(angles[i, j], _FAR, angles[i, k])
                    least, second = _two_least(least, second, angles[j, k])
                    e13, e23 = e13 + shares * least, e23 + shares * least * second
                    for m in range(k):
                        a, b = _two_least(least, second, angles[i, m])
                        a, b = _two_least(a, b, angles[j, m])
                        a, b = _two_least(a, b, angles[k, m])
                        e24 += shares * zs[m] * a * b
        result[1, 2, jet], result[1, 3, jet] = e12, e13
        result[2, 3, jet], result[2, 4, jet] = e23, e24
    return result
