"""The pair features of proton collisions. They mirror ``physics/pairs.py``, as a test checks."""

import math
from typing import Any

import numpy as np

from skjet.nn.ops.cpu.compiling import kernel, share
from skjet.nn.ops.cpu.native import poke


@kernel
def before_logarithms(thread: int, threads: int, arguments: Any) -> None:
    """kT, z, Δ and m², in float64 until they are stored."""
    variables, first, second, with_self_mass, result = arguments
    px, py, pz, energy, pt, rapidity, phi, mass2 = 0, 1, 2, 3, 4, 5, 6, 7
    start, end = share(len(first), thread, threads)
    for pair in range(start, end):
        i, j, at = np.uintp(first[pair]), np.uintp(second[pair]), result + 4 * pair
        a, b = variables[i], variables[j]
        turn, softer = abs(a[phi] - b[phi]), min(a[pt], b[pt])
        delta = math.sqrt((a[rapidity] - b[rapidity]) ** 2 + min(turn, 2 * math.pi - turn) ** 2)
        product = a[energy] * b[energy] - (a[px] * b[px] + a[py] * b[py] + a[pz] * b[pz])
        poke(at, softer * delta)
        poke(at + 1, softer / (a[pt] + b[pt]))
        poke(at + 2, delta)
        poke(at + 3, a[mass2] + b[mass2] + 2 * product if with_self_mass or i != j else 0.0)
