"""The energy correlators e2 and e3 in Numba. A test holds them to their twins in torch."""

import math
from functools import partial

import numpy as np

from skjet._utils.jit import compiled

_LANES = 16  # loops run over a multiple of this many particles, and so have no remainder
_ROWS = 8  # summed in one pass

_kernel = partial(compiled, error_model="numpy", fastmath=True)


@_kernel
def correlators(
    z: np.ndarray, y: np.ndarray, phi: np.ndarray, counts: np.ndarray, beta: float, triples: bool
) -> np.ndarray:
    """``(2, jets)`` from ``(jets, slots)``, with φ in [-π, π]. Without ``triples``, e3 stays 0."""
    result = np.zeros((2, len(counts)))
    size = (z.shape[1] + _LANES - 1) & -_LANES
    zs, ys, phis, weighted = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    angles = np.zeros((size, size))  # ΔR^β below the diagonal, and otherwise 0
    for jet in range(len(counts)):
        for i in range(counts[jet]):
            zs[i], ys[i], phis[i] = z[jet, i], y[jet, i], phi[jet, i]
        for i in range(counts[jet]):
            row, end, own_y, own_phi = angles[i], (i + _LANES - 1) & -_LANES, ys[i], phis[i]
            for k in range(end):
                dy, dphi = ys[k] - own_y, abs(phis[k] - own_phi)
                dphi = math.tau - dphi if dphi > math.pi else dphi
                row[k] = (dy * dy + dphi * dphi) * (k < i)
            if beta in (0.5, 1.0):
                for _ in range(1 if beta == 1 else 2):
                    for k in range(end):
                        row[k] = math.sqrt(row[k])
            elif beta != 2:
                for k in range(i):
                    row[k] **= beta / 2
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
