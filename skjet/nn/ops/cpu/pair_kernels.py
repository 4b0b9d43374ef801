"""The pair features of proton collisions. They mirror ``physics/pairs.py``, as a test checks."""

import math
from typing import Any

import numpy as np

from skjet.nn.ops.cpu.compiling import kernel, share
from skjet.nn.ops.cpu.native import poke
from skjet.physics.pairs import FLOOR


@kernel
def before_logarithms(thread: int, threads: int, arguments: Any) -> None:
    """kT, z, Δ and m² of each row of ``first`` with each of its ``others``; ones where none is."""
    variables, first, others, with_self_mass, result = arguments
    px, py, pz, energy, pt, rapidity, phi, mass2 = 0, 1, 2, 3, 4, 5, 6, 7
    (start, end), k = share(len(first), thread, threads), others.shape[1]
    for row in range(start, end):
        i = np.uintp(first[row])
        a = variables[i]
        for rank in range(k):
            j, at = np.uintp(others[row, rank]), result + 4 * (row * k + rank)
            values = 1.0, 1.0, 1.0, 1.0
            if j < np.uintp(len(variables)):
                b = variables[j]
                turn, softer = abs(a[phi] - b[phi]), min(a[pt], b[pt])
                turn = min(turn, 2 * math.pi - turn)
                delta = math.sqrt((a[rapidity] - b[rapidity]) ** 2 + turn**2)
                product = a[energy] * b[energy] - (a[px] * b[px] + a[py] * b[py] + a[pz] * b[pz])
                pair_mass2 = a[mass2] + b[mass2] + 2 * product if with_self_mass or i != j else 0.0
                values = softer * delta, softer / (a[pt] + b[pt]), delta, pair_mass2
            for column in range(4):
                poke(at + column, FLOOR if values[column] < FLOOR else values[column])
