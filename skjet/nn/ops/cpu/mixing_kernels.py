"""Kernels for ``mix_edges``. In a tile, the rows of (i, j) and (j, i) lie next to each other.

With s = xᵢⱼ + xⱼᵢ and a = xᵢⱼ − xⱼᵢ, both results are S·s ± A·a, which halves the products. The
layers of the table are S, A and the last layer. A thread's work is four tiles.
"""

import math
from typing import Any

import numpy as np

from skjet.nn.ops.cpu.compiling import inlined, kernel, subroutine
from skjet.nn.ops.cpu.edge_tiles import MIXING_ROWS
from skjet.nn.ops.cpu.geometry_kernels import edges_between
from skjet.nn.ops.cpu.message_kernels import times
from skjet.nn.ops.cpu.native import LANES, peek, poke, read, splat, write
from skjet.nn.ops.cpu.simd import at_least, maximum, total


@inlined
def _add(address: int, v: Any) -> None:
    write(address, read(address) + v)


@inlined
def _through_leaky(grad: Any, output: Any, slope: float) -> Any:
    below = at_least(0, output)
    return grad * (1 - below + below * slope)


@subroutine
def _fill(shared: Any, slope: float, jet: Any, pair: int, work: int, edges: Any, ends: Any) -> int:
    """The jet's tile from this pair on: s and a, then y. It returns the number of rows.

    For each row, ``edges`` gets its edge and ``ends`` the offset of its first particle's row.
    """
    x, own, other, weights, step, before, after, _ = shared
    start, n, first_edge = jet
    rows, y = min(MIXING_ROWS, n * (n - 1) - 2 * pair), work + MIXING_ROWS * step
    i = int(0.5 + math.sqrt(2 * pair + 0.5))
    j = pair - i * (i - 1) // 2
    for row in range(0, rows, 2):
        there, back = edges_between(first_edge, n, i, j)
        edges[row], edges[row + 1] = there, back
        ends[row], ends[row + 1] = (start + i) * step, (start + j) * step
        i, j = (i, j + 1) if j + 1 < i else (i + 1, 0)
        for column in range(0, before, LANES):
            p = read(x + there * before + column, before - column)
            q = read(x + back * before + column, before - column)
            write(work + row * step + column, p + q)
            write(work + (row + 1) * step + column, p - q)
    for side in range(2):
        a, into = (work + side * step, 2 * step, 1), (y + side * step, 2 * step)
        matrix = weights + side * (step + 1) * step + step, step
        times(a, matrix, into, (0, 0), (rows // 2, after, before), 0)
    for row in range(0, rows, 2):
        first, second = ends[row], ends[row + 1]
        for column in range(0, after, LANES):
            place = y + row * step + column
            even, odd = read(place), read(place + step)
            p = even + odd + read(own + first + column) + read(other + second + column)
            q = even - odd + read(own + second + column) + read(other + first + column)
            write(place, maximum(p, p * slope))
            write(place + step, maximum(q, q * slope))
    return rows


@kernel
def forward(thread: int, threads: int, arguments: Any) -> None:
    """The sums start at zero. ``last`` is 0 if there is no last layer."""
    shared = arguments[:8]
    weights, step, _, after, last = shared[3:]
    slope, last_slope, jets, work, eps, values, scales, row_sums, column_sums = arguments[8:]
    tile, layer = MIXING_ROWS * step, weights + 2 * (step + 1) * step
    work += 4 * thread * tile
    y, factors = work + tile, work + 3 * tile
    z, width = (y + tile, last) if last else (y, after)
    edges, ends = np.empty(MIXING_ROWS, np.int64), np.empty(MIXING_ROWS, np.int64)
    for number in range(len(jets)):
        jet = jets[number, 1], jets[number, 2], jets[number, 3]
        n_pairs = jet[1] * (jet[1] - 1) // 2 if jets[number, 0] == thread else 0
        for pair in range(0, n_pairs, MIXING_ROWS // 2):
            rows = _fill(shared, slope, jet, pair, work, edges, ends)
            if last:
                shape = rows, last, after
                times((y, step, 1), (layer + step, step), (z, step), (layer, 0), shape, 0)
                for row in range(rows):
                    squares = splat(0)
                    for place in range(z + row * step, z + row * step + last, LANES):
                        v = maximum(read(place), read(place) * last_slope)
                        write(place, v)
                        squares += v * v
                    poke(factors + row, total(squares))
                for row in range(rows):
                    poke(factors + row, 1 / math.sqrt(peek(factors + row) / last + eps))
                    poke(scales + edges[row], peek(factors + row))
            for row in range(rows):
                edge, first, second = edges[row], ends[row], ends[row ^ 1]
                factor = splat(peek(factors + row)) if last else splat(1)
                for column in range(0, width, LANES):
                    v = read(z + row * step + column) * factor
                    _add(row_sums + first + column, v)
                    _add(column_sums + second + column, v)
                    if last:
                        write(values + edge * last + column, v, last - column)


@kernel
def backward(thread: int, threads: int, arguments: Any) -> None:
    """The gradients of the particles, and each thread's of the table, start at zero."""
    shared = arguments[:8]
    step, before, after, last = shared[4:]
    slope, last_slope, jets, work, transposed, values, scales = arguments[8:15]
    grad_values, grad_rows, grad_columns = arguments[15:18]
    grad_x, grad_own, grad_other, grad_weights = arguments[18:]
    tile, size = MIXING_ROWS * step, (step + 1) * step
    work += 4 * thread * tile
    grad_weights += 3 * thread * size
    y, grad_y, grad_bias = work + tile, work + 2 * tile, grad_weights + 2 * size
    grad_z, width = (grad_y + tile, last) if last else (grad_y, after)
    edges, ends = np.empty(MIXING_ROWS, np.int64), np.empty(MIXING_ROWS, np.int64)
    for number in range(len(jets)):
        jet = jets[number, 1], jets[number, 2], jets[number, 3]
        n_pairs = jet[1] * (jet[1] - 1) // 2 if jets[number, 0] == thread else 0
        for pair in range(0, n_pairs, MIXING_ROWS // 2):
            rows = _fill(shared, slope, jet, pair, work, edges, ends)
            for row in range(rows):
                edge, first, second = edges[row], ends[row], ends[row ^ 1]
                for column in range(0, width, LANES):
                    g = read(grad_rows + first + column) + read(grad_columns + second + column)
                    if last:
                        g += read(grad_values + edge * last + column, last - column)
                        v = read(values + edge * last + column, last - column)
                        write(grad_y + row * step + column, v)
                    write(grad_z + row * step + column, g)
            if last:
                for row in range(rows):
                    g_row, v_row, along = grad_z + row * step, grad_y + row * step, splat(0)
                    for column in range(0, last, LANES):
                        along += read(g_row + column) * read(v_row + column)
                    mean, scale = total(along) / last, peek(scales + edges[row])
                    for column in range(0, last, LANES):
                        v = read(v_row + column)
                        g = _through_leaky((read(g_row + column) - v * mean) * scale, v, last_slope)
                        write(g_row + column, g)
                        _add(grad_bias + column, g)
                into, matrix = (grad_bias + step, step), (transposed + 2 * size + step, step)
                times((y, 1, step), (grad_z, step), into, into, (after, last, rows), 0)
                times((grad_z, step, 1), matrix, (grad_y, step), (0, 0), (rows, after, last), 0)

            for row in range(0, rows, 2):
                first, second = ends[row], ends[row + 1]
                for column in range(0, after, LANES):
                    place = row * step + column
                    p = _through_leaky(read(grad_y + place), read(y + place), slope)
                    q = _through_leaky(read(grad_y + place + step), read(y + place + step), slope)
                    _add(grad_own + first + column, p)
                    _add(grad_other + second + column, p)
                    _add(grad_own + second + column, q)
                    _add(grad_other + first + column, q)
                    write(grad_y + place, p + q)
                    write(grad_y + place + step, p - q)
            for side in range(2):
                g, block, half = grad_y + side * step, side * size + step, rows // 2
                into, x = (grad_weights + block, step), work + side * step
                times((x, 1, 2 * step), (g, 2 * step), into, into, (before, after, half), 0)
                matrix, shape = (transposed + block, step), (half, before, after)
                times((g, 2 * step, 1), matrix, (x, 2 * step), (0, 0), shape, 0)
            for row in range(0, rows, 2):
                there, back = grad_x + edges[row] * before, grad_x + edges[row + 1] * before
                for column in range(0, before, LANES):
                    place = work + row * step + column
                    even, odd = read(place), read(place + step)
                    write(there + column, even + odd, before - column)
                    write(back + column, even - odd, before - column)
