"""Muon's Newton–Schulz steps, a matrix at a time, so that it stays in cache."""

from typing import Any

import numpy as np

from skjet.nn.ops.cpu.compiling import kernel, subroutine
from skjet.nn.ops.cpu.launch import SCRATCH
from skjet.nn.ops.cpu.native import LANES, peek, poke, read, splat, write
from skjet.nn.ops.cpu.product_kernels import Matrix, multiply
from skjet.nn.ops.cpu.simd import total


@subroutine
def _times(a: Matrix, b: Matrix, c: int, shape: Any, scratch: int) -> None:
    multiply(a, b, (c, shape[1]), (0, 0), shape, scratch, 0, 0)


@subroutine
def _combine(target: int, a: float, x: int, b: float, y: int, size: int) -> None:
    for i in range(0, size, LANES):
        write(target + i, a * read(x + i, size - i) + b * read(y + i, size - i), size - i)


@kernel
def orthogonalize(thread: int, threads: int, arguments: Any) -> None:
    """A step is X ← F·X with F = a + b·G + c·G², where G = X·Xᵀ along the shorter side.

    An oblong X is multiplied just once, by the product of all F, since G ← F·G·F.
    """
    matrices, count, rows, columns, a, b, c, steps, work, work_size, scratch = arguments
    n, length, size = min(rows, columns), max(rows, columns), rows * columns
    square, scratch, own = (n, n, n), scratch + thread * SCRATCH, work + thread * work_size
    down, across = (columns, 1) if rows <= columns else (1, columns)
    for matrix in range(matrices + thread * size, matrices + count * size, threads * size):
        x, other, gram = matrix, own, own + size
        factor, product, spare = gram + n * n, gram + 2 * n * n, gram + 3 * n * n
        squares = splat(0)
        for i in range(0, size, LANES):
            squares += read(x + i, size - i) * read(x + i, size - i)
        _combine(x, 1 / max(np.sqrt(total(squares)), 1e-7), x, 0.0, x, size)
        fresh = True
        for step in range(steps):
            if fresh:
                _times((x, down, across), (x, across, down), gram, (n, n, length), scratch)
            _times((gram, n, 1), (gram, n, 1), factor, square, scratch)
            _combine(factor, b, gram, c, factor, n * n)
            for i in range(factor, factor + n * n, n + 1):
                poke(i, peek(i) + a)
            if fresh:
                _combine(product, 1.0, factor, 0.0, factor, n * n)
            else:
                _times((factor, n, 1), (product, n, 1), spare, square, scratch)
                product, spare = spare, product
            fresh = 2 * length <= 3 * n or step == steps - 1
            if not fresh:
                _times((factor, n, 1), (gram, n, 1), spare, square, scratch)
                _times((spare, n, 1), (factor, n, 1), gram, square, scratch)
                continue
            if rows <= columns:
                _times((product, n, 1), (x, columns, 1), other, (rows, columns, n), scratch)
            else:
                _times((x, columns, 1), (product, 1, n), other, (rows, columns, n), scratch)
            x, other = other, x
        _combine(matrix, 1.0, x, 0.0, x, size)
