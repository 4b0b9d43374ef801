"""Numba kernels for L-GATr-slim's steps on each token.

A group of channels is ``(vectors, step between their four components, scalars)``, as addresses.
"""

import math
from typing import Any

import numpy as np

from skjet.nn.ops.cpu.compiling import inlined, kernel, share
from skjet.nn.ops.cpu.native import LANES, add_to, read, splat, write
from skjet.nn.ops.cpu.simd import at_least, sigmoid, total
from skjet.nn.ops.reference.lorentz import NORM_EPS

_TANH_SLOPE, _TANH_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715  # of GELU, as a sigmoid


@inlined
def _vectors(v: int, step: int, n: int) -> Any:
    return read(v, n), read(v + step, n), read(v + 2 * step, n), read(v + 3 * step, n)


@inlined
def _write_scaled(v: int, step: int, parts: Any, space: Any, time: Any, n: int) -> None:
    write(v, parts[0] * space, n)
    write(v + step, parts[1] * space, n)
    write(v + 2 * step, parts[2] * space, n)
    write(v + 3 * step, parts[3] * time, n)


@inlined
def _dot(a: Any, b: Any, space: float) -> Any:
    return a[3] * b[3] + space * (a[0] * b[0] + a[1] * b[1] + a[2] * b[2])


@inlined
def _sign(x: Any) -> Any:
    return at_least(x, 0) - at_least(0, x)


@inlined
def _weight(weights: int, i: int, n: int) -> Any:
    return read(weights + i, n - i) if weights else splat(1)


@inlined
def _inverse_rms(x: Any, n_v: int, n_s: int) -> Any:
    squares = splat(0)
    for i in range(0, n_v, LANES):
        v = _vectors(x[0] + i, x[1], n_v - i)
        square = _dot(v, v, -1.0)
        squares += square * _sign(square)
    for i in range(0, n_s, LANES):
        s = read(x[2] + i, n_s - i)
        squares += s * s
    mean = total(squares) * np.float32(1 / (n_v + n_s))
    return np.float32(1) / np.sqrt(mean + np.float32(NORM_EPS))


@inlined
def _group(v: int, s: int, token: int, g: int, groups: int, n_v: int, n_s: int) -> Any:
    """In ``(tokens, 4, groups, n_v)`` and ``(tokens, groups, n_s)``."""
    return v + (4 * token * groups + g) * n_v, groups * n_v, s + (token * groups + g) * n_s


@inlined
def _result(v: int, s: int, token: int, g: int, groups: int, n_v: int, n_s: int) -> Any:
    """Without an array for the scalars, they follow each group's vectors."""
    if s:
        return _group(v, s, token, g, groups, n_v, n_s)
    start = v + (token * groups + g) * (4 * n_v + n_s)
    return start, n_v, start + 4 * n_v


@kernel
def norm(thread: int, threads: int, arguments: Any) -> None:
    """Each group over its root mean square. The first ``flipped`` get their index lowered."""
    v, s, tokens, groups, n_v, n_s, flipped, v_weight, s_weight, out_v, out_s = arguments
    first, end = share(tokens, thread, threads)
    scales = np.empty(groups, np.float32)  # all first, or each would wait for the writes before it
    for token in range(first, end):
        for g in range(groups):
            scales[g] = _inverse_rms(_group(v, s, token, g, groups, n_v, n_s), n_v, n_s)
        for g in range(groups):
            x = _group(v, s, token, g, groups, n_v, n_s)
            y = _result(out_v, out_s, token, g, groups, n_v, n_s)
            scale, space = scales[g], -1.0 if g < flipped else 1.0
            for i in range(0, n_v, LANES):
                parts, factor = _vectors(x[0] + i, x[1], n_v - i), _weight(v_weight, i, n_v) * scale
                _write_scaled(y[0] + i, y[1], parts, factor * space, factor, n_v - i)
            for i in range(0, n_s, LANES):
                write(
                    y[2] + i, read(x[2] + i, n_s - i) * _weight(s_weight, i, n_s) * scale, n_s - i
                )


@kernel
def norm_backward(thread: int, threads: int, arguments: Any) -> None:
    """With weights, ``sums`` is ``(threads, n_v + n_s)`` for their gradients."""
    v, s, tokens, groups, n_v, n_s, flipped, v_weight, s_weight, in_v, in_s = arguments[:11]
    grad_v, grad_s, sums = arguments[11:]
    sums += thread * (n_v + n_s)
    first, end = share(tokens, thread, threads)
    scales, alongs = np.empty(groups, np.float32), np.empty(groups, np.float32)
    for token in range(first, end):
        for g in range(groups):
            x = _group(v, s, token, g, groups, n_v, n_s)
            dy = _result(in_v, in_s, token, g, groups, n_v, n_s)
            scale, space, along = _inverse_rms(x, n_v, n_s), -1.0 if g < flipped else 1.0, splat(0)
            for i in range(0, n_v, LANES):
                n = n_v - i
                product = _dot(_vectors(x[0] + i, x[1], n), _vectors(dy[0] + i, dy[1], n), space)
                along += product * _weight(v_weight, i, n_v)
                if v_weight:
                    add_to(sums + i, product * scale, n)
            for i in range(0, n_s, LANES):
                product = read(x[2] + i, n_s - i) * read(dy[2] + i, n_s - i)
                along += product * _weight(s_weight, i, n_s)
                if s_weight:
                    add_to(sums + n_v + i, product * scale, n_s - i)
            scales[g], alongs[g] = scale, total(along)
        for g in range(groups):
            x = _group(v, s, token, g, groups, n_v, n_s)
            dx = _group(grad_v, grad_s, token, g, groups, n_v, n_s)
            dy = _result(in_v, in_s, token, g, groups, n_v, n_s)
            scale, space = scales[g], -1.0 if g < flipped else 1.0
            tilt = alongs[g] * scale * scale * scale * np.float32(1 / (n_v + n_s))
            for i in range(0, n_v, LANES):
                n, factor = n_v - i, _weight(v_weight, i, n_v) * scale
                a, b = _vectors(x[0] + i, x[1], n), _vectors(dy[0] + i, dy[1], n)
                pull = _sign(_dot(a, a, -1.0)) * tilt
                for c in range(3):
                    write(dx[0] + c * dx[1] + i, b[c] * (factor * space) + a[c] * pull, n)
                write(dx[0] + 3 * dx[1] + i, b[3] * factor - a[3] * pull, n)
            for i in range(0, n_s, LANES):
                direct = read(dy[2] + i, n_s - i) * _weight(s_weight, i, n_s) * scale
                write(dx[2] + i, direct - read(x[2] + i, n_s - i) * tilt, n_s - i)


@kernel
def regroup(thread: int, threads: int, arguments: Any) -> None:
    """From each head's channels together to vectors and scalars apart, or ``back``."""
    together, v, s, tokens, heads, n_v, n_s, back = arguments
    first, end = share(tokens, thread, threads)
    for token in range(first, end):
        for g in range(heads):
            x = _result(together, 0, token, g, heads, n_v, n_s)
            y = _group(v, s, token, g, heads, n_v, n_s)
            if back:
                x, y = y, x
            for i in range(0, n_v, LANES):
                _write_scaled(y[0] + i, y[1], _vectors(x[0] + i, x[1], n_v - i), 1.0, 1.0, n_v - i)
            for i in range(0, n_s, LANES):
                write(y[2] + i, read(x[2] + i, n_s - i), n_s - i)


@kernel
def gate(thread: int, threads: int, arguments: Any) -> None:
    """With ``grad_v`` and ``grad_s``, those are written from the gradients in ``out``."""
    v, s, tokens, n_v, n_s, out_v, out_s, grad_v, grad_s = arguments
    first, end = share(tokens, thread, threads)
    step = 3 * n_v
    for token in range(first, end):
        for i in range(0, n_v, LANES):
            at, result, n = 4 * token * step + i, out_v + 4 * token * n_v + i, n_v - i
            value, left = _vectors(v + at, step, n), _vectors(v + at + n_v, step, n)
            right = _vectors(v + at + 2 * n_v, step, n)
            share_kept = sigmoid(0.5 * _dot(left, right, -1.0))
            if not grad_v:
                _write_scaled(result, n_v, value, share_kept, share_kept, n)
                continue
            grad = _vectors(result, n_v, n)
            pull = 0.5 * _dot(grad, value, 1.0) * share_kept * (1 - share_kept)
            _write_scaled(grad_v + at, step, grad, share_kept, share_kept, n)
            _write_scaled(grad_v + at + n_v, step, right, 0 - pull, pull, n)
            _write_scaled(grad_v + at + 2 * n_v, step, left, 0 - pull, pull, n)
        for i in range(0, n_s, LANES):
            at, result, n = 2 * token * n_s + i, out_s + token * n_s + i, n_s - i
            scalar, x = read(s + at, n), read(s + at + n_s, n)
            share_kept = sigmoid(x * (_TANH_SLOPE + _TANH_SLOPE * _TANH_CUBIC * x * x))
            if not grad_s:
                write(result, scalar * x * share_kept, n)
                continue
            inner = _TANH_SLOPE + 3 * _TANH_SLOPE * _TANH_CUBIC * x * x
            incoming = read(result, n) * share_kept
            write(grad_s + at, incoming * x, n)
            write(grad_s + at + n_s, incoming * scalar * (1 + x * (1 - share_kept) * inner), n)
