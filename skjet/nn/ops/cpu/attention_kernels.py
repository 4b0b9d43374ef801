"""Numba kernels for attention without padding, a head and a block of queries at a time.

Logits have a row for each key and a lane for each query, so no softmax crosses a vector.
Queries, keys, values and their gradients are ``(address, step between rows)``.
"""

from typing import Any

import numpy as np

from skjet.nn.ops.cpu.compiling import inlined, kernel, subroutine
from skjet.nn.ops.cpu.launch import QUERIES
from skjet.nn.ops.cpu.native import (
    BUNDLE,
    BUNDLED,
    LANES,
    ONE,
    kept_bundle,
    peek,
    poke,
    prefetch,
    read,
    read_bundle,
    splat,
    write,
    write_bundle,
)
from skjet.nn.ops.cpu.product_kernels import PANEL, Matrix, pack, padded, times_panel
from skjet.nn.ops.cpu.simd import copysign, exp, fold, full, maximum, tile

_NOTHING = 0, 0
_LINE = 16  # floats in a line of the cache


@subroutine
def _times(a: Matrix, b: Any, c: Any, start: Any, rows: int, columns: int, depth: int) -> None:
    for j in range(0, columns, PANEL):
        before, width = (start[0] + j if start[0] else 0, start[1]), min(PANEL, columns - j)
        times_panel(a, (b[0] + j, b[1]), (c[0] + j, c[1]), before, rows, width, depth, 0)


@subroutine
def _copy(source: Matrix, rows: int, columns: int, scale: float, target: int) -> Any:
    step = padded(columns)
    pack(source, rows, columns, target, step, rows)
    if scale != 1:
        for i in range(target, target + rows * step, LANES):
            write(i, read(i) * scale)
    return target, step


@inlined
def _pairs_before(i: int) -> int:
    """Where a particle's pairs with earlier ones begin in its jet, as in ``Packing.pairs``."""
    return i * (i + 1) >> 1


@subroutine
def _spread(values: int, heads: int, n: int, first: int, end: int, target: int) -> None:
    """One head's bias for these queries, from the jet's ``(pairs, heads)``."""
    step = padded(end - first)
    for j in range(n):
        row, split = target + j * step - first, min(max(j, first), end)
        write(row + first + step - LANES, splat(0))
        source = values + _pairs_before(j) * heads
        for i in range(first, split):
            poke(row + i, peek(source + i * heads))
        source = values + (_pairs_before(split) + j) * heads
        for i in range(split, end):
            poke(row + i, peek(source))
            source += (i + 1) * heads


@kernel
def spread_bias(thread: int, threads: int, arguments: Any) -> None:
    """From ``(pairs, heads)`` to a square for each jet and head or, for the gradient, ``back``."""
    values, starts, pairs, cells, heads, squares, back = arguments
    for jet in range(thread, len(starts) - 1, threads):
        n, size = starts[jet + 1] - starts[jet], cells[jet + 1] - cells[jet]
        for h in range(heads):
            own, square = values + pairs[jet] * heads + h, squares + cells[jet] * heads + h * size
            if not back:
                _spread(own, heads, n, 0, n, square)
                continue
            for j in range(n):
                row, target = square + j * padded(n), own + _pairs_before(j) * heads
                for i in range(j):
                    poke(target + i * heads, peek(row + i) + peek(square + i * padded(n) + j))
                poke(target + j * heads, peek(row + j))


@subroutine
def _logits(head: Any, first: int, end: int, target: int, room: int) -> None:
    """The bias is a square, or else values to spread here, which lie ``heads`` apart."""
    q, k, _, _, n, _, channels, scale, (bias, heads) = head[:9]
    queries = _copy((q[0] + first * q[1], 1, q[1]), channels, end - first, scale, room)
    step = queries[1]
    start = (bias + first, padded(n)) if bias else (0, 0)
    if heads:
        _spread(bias, heads, n, first, end, target)
        start = target, step
    _times((*k, 1), queries, (target, step), start, n, step, channels)
    for i in range(n * step, (n + -n % BUNDLE) * step, LANES):
        write(target + i, splat(-np.inf))


@inlined
def _fetch_next(square: int, n: int, i: int, j: int) -> None:
    """A bundle's worth of the next head's square, which no cache keeps from layer to layer."""
    if square:
        for k in range(0, BUNDLE * LANES, _LINE):
            prefetch(square + (padded(n) + i) * padded(n) + j * LANES + k)


@subroutine
def _forward(head: Any, work: int) -> None:
    """``peaks`` and ``inverses`` keep each query's softmax for the gradient."""
    _, _, v, output, n, n_queries, channels, _, bias, p, seed, peaks, inverses = head
    logits = work
    values = _copy((*v, 1), n, channels, 1.0, logits + padded(n) * QUERIES)
    room = values[0] + padded(n) * values[1]
    for first in range(0, n_queries, QUERIES):
        end = min(first + QUERIES, n_queries)
        _logits(head, first, end, logits, room)
        step = padded(end - first)
        for i in range(first, end, LANES):
            column, norm = logits + i - first, full(0, BUNDLED)
            a = b = splat(-np.inf)
            for j in range(0, n, 2):
                a = maximum(a, read(column + j * step))
                b = maximum(b, read(column + j * step + step))
            write(peaks + i, maximum(a, b), end - i)
            peak = tile(maximum(a, b), BUNDLED)
            for j in range(0, n, BUNDLE):
                weight = exp(read_bundle(column + j * step, step) - peak)
                norm += weight
                _fetch_next(bias[0], n, i, j)
                if p:
                    weight = weight * kept_bundle(seed + i * padded(n) + j * LANES, p)
                write_bundle(column + j * step, step, weight)
            write(inverses + i, 1 / fold(norm, ONE), end - i)
        rows = output[0] + first * output[1], output[1]
        _times((logits, 1, step), values, rows, _NOTHING, end - first, channels, n)
        for i in range(first, end):
            row = output[0] + i * output[1]
            for d in range(0, channels, LANES):
                write(row + d, read(row + d, channels - d) * peek(inverses + i), channels - d)


@subroutine
def _backward(head: Any, grads: Any, work: int) -> None:
    """The weights are recomputed. It adds to the gradients of keys, values and bias."""
    q, k, v, output, n, n_queries, channels, scale, bias, p, seed, peaks, inverses = head
    grad_output, grad_q, grad_k, grad_v, grad_bias = grads
    weights, slopes = work, work + padded(n) * QUERIES
    keys = _copy((*k, 1), n, channels, scale, slopes + padded(n) * QUERIES)
    room = keys[0] + padded(n) * keys[1]
    for first in range(0, n_queries, QUERIES):
        end = min(first + QUERIES, n_queries)
        count, apart = end - first, output[1]
        _logits(head, first, end, weights, room)
        incoming, step = _copy((grad_output + first * apart, 1, apart), channels, count, 1.0, room)
        results = incoming + keys[1] * QUERIES
        _copy((output[0] + first * apart, 1, apart), channels, count, 1.0, results)
        _times((*v, 1), (incoming, step), (slopes, step), _NOTHING, n, step, channels)
        for i in range(first, end, LANES):
            along = splat(0)
            for d in range(channels):
                along += read(incoming + d * step + i - first) * read(
                    results + d * step + i - first
                )
            peak, mean = tile(read(peaks + i, end - i), BUNDLED), tile(along, BUNDLED)
            inverse = tile(read(inverses + i, end - i), BUNDLED)
            for j in range(0, n, BUNDLE):
                at = j * step + i - first
                # Only in a lane without a query is the difference ever positive.
                used = weight = exp(copysign(read_bundle(weights + at, step) - peak, -1)) * inverse
                if p:
                    used = weight * kept_bundle(seed + i * padded(n) + j * LANES, p)
                slope = used * read_bundle(slopes + at, step) - weight * mean
                write_bundle(weights + at, step, used)
                write_bundle(slopes + at, step, slope)
                _fetch_next(bias[0], n, i, j)
                _fetch_next(grad_bias, n, i, j)
                if grad_bias:
                    cell = grad_bias + j * padded(n) + i
                    write_bundle(cell, padded(n), read_bundle(cell, padded(n)) + slope)
        rows = _copy((grad_output + first * apart, apart, 1), count, channels, 1.0, room)
        _times((weights, step, 1), rows, grad_v, grad_v, n, channels, count)
        rows = _copy((q[0] + first * q[1], q[1], 1), count, channels, scale, room)
        _times((slopes, step, 1), rows, grad_k, grad_k, n, channels, count)
        _times((slopes, 1, step), keys, (grad_q + first * q[1], q[1]), _NOTHING, count, channels, n)


@subroutine
def _clear(target: int, size: int) -> None:
    for i in range(0, size, LANES):
        write(target + i, splat(0), size - i)


@inlined
def _head(arguments: Any, jet: int, h: int) -> Any:
    qkv, squares, values, starts, pairs, cells, heads, channels, first_only = arguments[:9]
    p, seed, output, softmaxes = arguments[9:]
    n, width, row = starts[jet + 1] - starts[jet], heads * channels, starts[jet]
    q, step = qkv + 3 * row * width + h * channels, 3 * width
    result = output + (jet if first_only else row) * width + h * channels, width
    sizes = n, 1 if first_only else n, channels, 1 / np.sqrt(channels)
    cell = cells[jet] * heads + h * (cells[jet + 1] - cells[jet])
    peaks, bias = softmaxes + 2 * (row * heads + h * n), (squares + cell if squares else 0, 0)
    if values:
        bias = values + pairs[jet] * heads + h, heads
    rest = bias, p, seed + cell, peaks, peaks + n
    return (q, step), (q + width, step), (q + 2 * width, step), result, *sizes, *rest


@kernel
def attend(thread: int, threads: int, arguments: Any) -> None:
    """Any bias is ``squares`` from :func:`spread_bias`, or else its ``values``."""
    starts, heads, (work, work_size) = arguments[3], arguments[6], arguments[13:]
    for jet in range(thread, len(starts) - 1, threads):
        for h in range(heads if starts[jet] < starts[jet + 1] else 0):
            _forward(_head(arguments[:13], jet, h), work + thread * work_size)


@kernel
def attend_backward(thread: int, threads: int, arguments: Any) -> None:
    """It adds to ``grad_squares``, if there is one."""
    qkv, squares, _, starts, _, _, heads, channels, _, _, _, output = arguments[:12]
    work, work_size, grad_output, grad_qkv, grad_squares = arguments[13:]
    step = 3 * heads * channels
    for jet in range(thread, len(starts) - 1, threads):
        n = starts[jet + 1] - starts[jet]
        _clear(grad_qkv + starts[jet] * step, n * step)
        for h in range(heads if n else 0):
            head = _head(arguments[:13], jet, h)
            q, k, v = head[0][0] - qkv, head[1][0] - qkv, head[2][0] - qkv
            own = grad_squares + head[8][0] - squares if grad_squares else 0
            inputs = grad_qkv + q, (grad_qkv + k, step), (grad_qkv + v, step), own
            grads = (grad_output + head[3][0] - output, *inputs)
            _backward(head, grads, work + thread * work_size)


@subroutine
def _move(source: int, target: int, size: int) -> None:
    for i in range(0, size, LANES):
        write(target + i, read(source + i, size - i), size - i)


@inlined
def _pooling(arguments: Any, jet: int, rows: int) -> Any:
    """A jet's heads are the queries, and its token and particles both the keys and the values."""
    queries, token, x, starts, heads, width, output, softmaxes = arguments
    n, own, peaks = starts[jet + 1] - starts[jet], jet * heads * width, softmaxes + 2 * jet * heads
    _move(token + jet * width, rows, width)
    _move(x + starts[jet] * width, rows + width, n * width)
    parts = (queries + own, width), (rows, width), (rows, width), (output + own, width)
    return *parts, n + 1, heads, width, 1.0, _NOTHING, 0.0, 0, peaks, peaks + heads


@kernel
def pool(thread: int, threads: int, arguments: Any) -> None:
    starts, (work, work_size, rows, rows_size) = arguments[3], arguments[8:]
    for jet in range(thread, len(starts) - 1, threads):
        _forward(_pooling(arguments[:8], jet, rows + thread * rows_size), work + thread * work_size)


@kernel
def pool_backward(thread: int, threads: int, arguments: Any) -> None:
    starts, heads, width = arguments[3:6]
    work, work_size, rows, rows_size, grad_output, grad_queries, grad_token, grad_x = arguments[8:]
    rows += thread * rows_size
    for jet in range(thread, len(starts) - 1, threads):
        head, own = _pooling(arguments[:8], jet, rows), jet * heads * width
        size = head[4] * width
        _clear(rows + size, size)
        grads = grad_output + own, grad_queries + own, (rows + size, width), (rows + size, width), 0
        _backward(head, grads, work + thread * work_size)
        _move(rows + size, grad_token + jet * width, width)
        _move(rows + size + width, grad_x + starts[jet] * width, size - width)
