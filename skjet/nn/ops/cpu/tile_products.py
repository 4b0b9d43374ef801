"""Matrix products on a tile of rows, which hide the wait for the next tile's memory.

A tile is ``(address, step between rows)``, and its rows are filled to whole vectors with zeros.
"""

from typing import Any

from numba import njit

from skjet.nn.ops.cpu.compiling import kernel, subroutine
from skjet.nn.ops.cpu.native import LANES, paired, prefetch, read, splat, write
from skjet.nn.ops.cpu.product_kernels import PANEL, Matrix, _half_tiles, _single_tiles, pack, padded

Tile = tuple[int, int]

#: No memory to fetch ahead.
NOTHING = 0, 0, 0, 0
_LINE = 16  # floats in a line of the cache
_PART_ROWS = 6  # as many as stay in registers
# Each level of subroutines would have the product's code optimised once more.
_pasted = njit(inline="always")


@subroutine
def tile_product(
    a: Matrix, b: Matrix, c: Tile, shape: Any, adds: int, half: int, ahead: Any
) -> None:
    """``c = a @ b``, or ``c += a @ b``. ``b`` is ``(address, step, step between panels)``.

    The last is for each column, and a step of 0 is the panel's own width.

    Meanwhile the memory that the next tile needs, two ``(address, size)``, comes into cache.
    """
    n_rows, columns, depth = shape
    n_parts = -(-columns // PANEL) * -(-n_rows // _PART_ROWS)
    first, first_size, second, second_size = ahead
    first_step, second_step = first_size // n_parts + 1, second_size // n_parts + 1
    for j in range(0, columns, PANEL):
        width = min(PANEL, columns - j)
        panel = b[0] + j * b[2], b[1] if b[1] else padded(width)
        for i in range(0, n_rows, _PART_ROWS):
            for at in range(first, first + first_step if first_size else 0, _LINE):
                prefetch(at)
            for at in range(second, second + second_step if second_size else 0, _LINE):
                prefetch(at)
            first, second = first + first_step, second + second_step
            target, height = c[0] + i * c[1] + j, min(_PART_ROWS, n_rows - i)
            left, result = (a[0] + i * a[1], a[1], a[2]), (target, c[1], target * adds, c[1])
            arguments = left + panel + result + (height, width, depth, 0)
            if half:
                _half_tiles(arguments)
            else:
                _single_tiles(arguments)


@_pasted
def times_weight(
    x: Tile, panels: int, result: Tile, shape: Any, half: int, spare: Tile, ahead: Any
) -> None:
    """``shape`` is ``(rows, columns, depth)``, and ``panels`` are from :func:`pack_weight`."""
    n_rows, columns, depth = shape
    n = (depth + half) >> half
    if half:
        _pair_columns(x, n_rows, depth, spare)
    left, right = spare if half else x, (panels, 0, padded(depth))
    tile_product((left[0], left[1], 1), right, result, (n_rows, padded(columns), n), 0, half, ahead)


@subroutine
def _pair_columns(x: Tile, n_rows: int, width: int, result: Tile) -> None:
    n = (width + 1) >> 1
    for c in range(0, n, LANES):
        for row in range(n_rows):
            at = x[0] + row * x[1] + c
            write(result[0] + row * result[1] + c, paired(read(at), read(at + n, width - n - c)))


@subroutine
def _pair_rows(x: Tile, n_rows: int, width: int, result: Tile) -> None:
    n = (n_rows + 1) >> 1
    for c in range(0, width, LANES):
        for row in range(n):
            at = x[0] + row * x[1] + c
            second = read(at + n * x[1]) if n + row < n_rows else splat(0)
            write(result[0] + row * result[1] + c, paired(read(at), second))


@_pasted
def add_weight_gradient(
    grad: Tile, x: Tile, sums: int, shape: Any, half: int, spare: Tile, ahead: Any
) -> None:
    """Add ``grad.T @ x``, for a ``shape`` of ``(after, before, rows)``. It may overwrite ``x``."""
    after, before, n_rows = shape
    if half:
        _pair_rows(grad, n_rows, after, spare)
        _pair_rows(x, n_rows, before, x)
    left, part = spare if half else grad, (after, before, (n_rows + half) >> half)
    tile_product((left[0], 1, left[1]), (x[0], x[1], 1), (sums, before), part, 1, half, ahead)


@kernel
def pack_weight(thread: int, threads: int, arguments: Any) -> None:
    """A matrix of ``(depth, columns)`` as the right operand of :func:`times_weight`."""
    first, down, across, depth, columns, half, panels = arguments
    for j in range(0, columns, PANEL):
        width, source = min(PANEL, columns - j), (first + j * across, down, across)
        pack(source, depth, width, panels + j * padded(depth), padded(width), depth + half >> half)
