"""Matrix products in Numba, for other kernels too. They need no set-up for a new shape.

A matrix is ``(address, step between rows, step between columns)``, and one of its steps is 1.
The right operand is copied into panels, and a tile of the result stays in registers.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from skjet.nn.ops.cpu import native
from skjet.nn.ops.cpu.compiling import inlined, kernel, share, subroutine
from skjet.nn.ops.cpu.launch import PANEL_DEPTH, SCRATCH
from skjet.nn.ops.cpu.native import LANES, paired, read, splat, transpose_square, write
from skjet.nn.ops.cpu.simd import _call, _constant, _larger, _repeat

Matrix = tuple[int, int, int]

_ROWS = 6
_VECTORS = 4 if LANES == 16 else 2  # with the rows, three quarters of the registers
PANEL = _VECTORS * LANES
_DEPTH, _BLOCK_ROWS, _BLOCK_COLUMNS = PANEL_DEPTH, 96, 512
_PACKED = _DEPTH * _BLOCK_COLUMNS
assert _PACKED + _DEPTH * _BLOCK_ROWS <= SCRATCH


def _emit_tile(builder: Any, args: Any, vectors: int, half: bool) -> None:
    a, a_row, a_step, b, b_step, c, c_row, start, start_row, rows, columns, depth, relu = args
    index = a.type

    def at(address: Any, count: Any, step: Any) -> Any:
        return builder.add(address, builder.mul(count, step))

    def vector(address: Any, i: int) -> Any:
        return builder.add(address, index(i * LANES))

    # Past the last row, that row is worked out and written again.
    last = builder.sub(rows, index(1))
    numbers = [index(r) for r in range(_ROWS)]
    numbers = [builder.select(builder.icmp_signed("<", r, last), r, last) for r in numbers]
    counts = [None] * (vectors - 1) + [builder.sub(columns, index((vectors - 1) * LANES))]
    cells = [(r, i) for r in range(_ROWS) for i in range(vectors)]
    sums = {cell: cgutils.alloca_once_value(builder, _constant(0.0, LANES)) for cell in cells}
    with builder.if_then(builder.icmp_signed("!=", start, index(0))):
        for r, i in cells:
            place = vector(at(start, numbers[r], start_row), i)
            builder.store(native.emit_read(builder, place, counts[i]), sums[r, i])
    lefts = [native.emit_pointer(builder, at(a, r, a_row), native.FLOAT) for r in numbers]
    panel = native.emit_pointer(builder, b, native.FLOAT)
    with cgutils.for_range(builder, depth) as loop:
        row = builder.gep(panel, [builder.mul(loop.index, b_step)])
        row = builder.bitcast(row, native.VECTOR.as_pointer())
        rights = [builder.load(builder.gep(row, [index(i)]), align=4) for i in range(vectors)]
        for r, pointer in enumerate(lefts):
            left = builder.load(builder.gep(pointer, [builder.mul(loop.index, a_step)]))
            left = _repeat(builder, left, LANES)
            for i, right in enumerate(rights):
                terms = left, right, builder.load(sums[r, i])
                if half:
                    builder.store(native.emit_pair_products(builder, *terms), sums[r, i])
                else:
                    builder.store(_call(builder, "fmuladd", *terms), sums[r, i])
    with builder.if_then(builder.icmp_signed("!=", relu, index(0)), likely=False):
        for value in sums.values():
            builder.store(_larger(builder, builder.load(value), _constant(0.0, LANES)), value)
    for r, i in cells:
        place = vector(at(c, numbers[r], c_row), i)
        native.emit_write(builder, place, builder.load(sums[r, i]), counts[i])


def _tiles(half: bool) -> Any:
    @intrinsic
    def tiles(_: Any, arguments: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, packed: Any) -> None:
            args = cgutils.unpack_tuple(builder, packed[0])
            rows, columns, index = args[9], args[10], args[0].type
            needed = builder.udiv(builder.add(columns, index(LANES - 1)), index(LANES))
            for vectors in range(1, _VECTORS + 1):
                with (
                    builder.if_then(builder.icmp_signed("==", needed, index(vectors))),
                    cgutils.for_range_slice(builder, index(0), rows, index(_ROWS)) as (row, _),
                ):
                    moved = [*args[:9], builder.sub(rows, row), *args[10:]]
                    for i in (0, 5, 7):  # an address, and after it the step between its rows
                        moved[i] = builder.add(args[i], builder.mul(row, args[i + 1]))
                    _emit_tile(builder, moved, vectors, half and native.HAS_BFLOAT16)

        return types.none(types.UniTuple(types.intp, 13)), code

    return tiles


_single_tiles, _half_tiles = _tiles(False), _tiles(True)


@subroutine
def times_panel(
    a: Matrix, panel: Any, c: Any, start: Any, rows: int, columns: int, depth: int, relu: int
) -> None:
    """``c = start + a @ panel``, for up to ``PANEL`` columns.

    All but ``a`` are ``(address, step between rows)``. ``start`` may be ``(0, 0)``, a bias or
    ``c`` itself. The rows of the panel are read in whole vectors.
    """
    _single_tiles((*a, *panel, *c, *start, rows, columns, depth, relu))


@inlined
def padded(n: int) -> int:
    return (n + LANES - 1) & -LANES


@inlined
def _along_depth(row: int, k: int, depth: int, n: int) -> Any:
    """With fewer places ``n`` than the depth, a value shares its place with the one ``n`` on."""
    first = read(row + k, n - k)
    return paired(first, read(row + n + k, depth - n - k)) if n < depth else first


@subroutine
def pack(source: Matrix, depth: int, width: int, target: int, step: int, n: int) -> None:
    """A copy with ``n`` rows that lie ``step`` apart: ``depth`` of them, or half in bfloat16.

    The rows are filled to whole vectors with zeros. The target needs ``padded(n)`` of them.
    """
    first, down, across = source
    if across == 1:
        for k in range(n):
            for j in range(0, width, LANES):
                v = read(first + k * down + j, width - j)
                if n < depth:
                    count = width - j if n + k < depth else 0
                    v = paired(v, read(first + (n + k) * down + j, count))
                write(target + k * step + j, v)
        return
    for j in range(0, width, LANES):
        for k in range(0, n, LANES):
            for i in range(LANES):
                row = first + (j + i) * across
                v = _along_depth(row, k, depth, n) if j + i < width else splat(0)
                write(target + (k + i) * step + j, v)
            transpose_square(target + k * step + j, step)


@inlined
def _left_block(a: Matrix, rows: int, depth: int, n: int, target: int) -> Matrix:
    first, down, across = a
    if across != 1:
        pack((first, across, down), depth, rows, target, _BLOCK_ROWS, n)
        return target, 1, _BLOCK_ROWS
    if n == depth:
        return a
    for i in range(rows):
        for k in range(0, n, LANES):
            write(target + i * _DEPTH + k, _along_depth(first + i * down, k, depth, n))
    return target, _DEPTH, 1


@inlined
def _from(matrix: Matrix, row: int, column: int) -> Matrix:
    return matrix[0] + row * matrix[1] + column * matrix[2], matrix[1], matrix[2]


@subroutine
def _pack_panels(b: Matrix, depth: int, columns: int, target: int, half: int) -> None:
    for j in range(0, columns, PANEL):
        width, n = min(PANEL, columns - j), (depth + half) >> half
        pack(_from(b, 0, j), depth, width, target + j * _DEPTH, padded(width), n)


@subroutine
def packed(b: Matrix, depth: int, columns: int, target: int, half: int) -> Matrix:
    """``b`` for many calls of :func:`multiply`, in ``launch.packed_size`` floats at ``target``."""
    for k in range(0, depth, _DEPTH << half):
        place = target + (k >> half) * padded(columns)
        _pack_panels(_from(b, k, 0), min(_DEPTH << half, depth - k), columns, place, half)
    return target, 0, 0


@subroutine
def multiply(
    a: Matrix, b: Matrix, c: Any, start: Any, shape: Any, scratch: int, half: int, relu: int
) -> None:
    """:func:`times_panel` for any ``shape``, which is ``(rows, columns, depth)``, none of them 0.

    With ``half``, the operands are rounded to bfloat16; the sums are not. That needs
    ``HAS_BFLOAT16``. ``scratch`` is the thread's part of ``launch.scratch``.
    """
    rows, columns, depth = shape
    for left in range(0, columns, _BLOCK_COLUMNS):
        right = min(left + _BLOCK_COLUMNS, columns)
        for k in range(0, depth, _DEPTH << half):
            deep = min(_DEPTH << half, depth - k)
            n, last = (deep + half) >> half, k + deep == depth
            if b[1] or b[2]:
                _pack_panels(_from(b, k, left), deep, right - left, scratch, half)
                panels = scratch - left * _DEPTH
            else:
                panels = b[0] + (k >> half) * padded(columns)
            so_far, step = c if k else start
            for i in range(0, rows, _BLOCK_ROWS):
                height = min(_BLOCK_ROWS, rows - i)
                block = _left_block(_from(a, i, k), height, deep, n, scratch + _PACKED)
                for j in range(left, right, PANEL):
                    width = min(PANEL, right - j)
                    panel = panels + j * _DEPTH, padded(width)
                    target = c[0] + i * c[1] + j, c[1]
                    before = so_far + i * step + j if so_far else 0, step
                    if n < deep:
                        _half_tiles(
                            (*block, *panel, *target, *before, height, width, n, relu * last)
                        )
                    else:
                        times_panel(block, panel, target, before, height, width, n, relu * last)


@kernel
def product(thread: int, threads: int, arguments: Any) -> None:
    """Threads share the rows or, ``by_depth``, give each a part of the sum in its own result."""
    a, b = arguments[:3], arguments[3:6]
    c, bias, rows, columns, depth, scratch, half, relu, by_depth = arguments[6:]
    if by_depth:
        first, end = share(depth, thread, threads)
        a, b, depth = _from(a, 0, first), _from(b, first, 0), end - first
        c += thread * rows * columns
    else:
        first, end = share(rows, thread, threads)
        a, c, rows = _from(a, first, 0), c + first * columns, end - first
    scratch += thread * SCRATCH
    multiply(a, b, (c, columns), (bias, 0), (rows, columns, depth), scratch, half, relu)
