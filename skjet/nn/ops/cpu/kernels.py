"""Numba kernels on each row by itself: norms, activations, dropout and residual sums.

A ``kind`` of norm is ``NO_NORM``, ``RMS`` or ``LAYER``. ``sums`` is ``(threads, 3, width)``, starts
at zero, and takes the gradients of a norm's weight, of its bias, and of one more parameter.
"""

from typing import Any

import numpy as np

from skjet.nn.ops.cpu.compiling import inlined, kernel, share, subroutine
from skjet.nn.ops.cpu.launch import LAYER
from skjet.nn.ops.cpu.native import (
    BUNDLE,
    BUNDLED,
    LANES,
    ONE,
    add_to,
    kept,
    kept_bundle,
    leading,
    prefetch,
    read,
    read_bundle,
    splat,
    write,
    write_bundle,
)
from skjet.nn.ops.cpu.simd import fold, full, gelu, sigmoid, total

_AHEAD = 1024  # floats; the processor's own prefetching stops at each page


@kernel
def drop(thread: int, threads: int, arguments: Any) -> None:
    x, size, p, seed, output = arguments
    first, end = share(size, thread, threads)
    for i in range(first, end, LANES):
        write(output + i, read(x + i, end - i) * kept(seed + i, p), end - i)


@inlined
def _moments(x: int, n: int, kind: int, eps: float) -> Any:
    """A row's centre, and the inverse of its spread."""
    centre, bundled = np.float32(0), n - n % (BUNDLE * LANES)
    if kind == LAYER:
        many = full(0, BUNDLED)
        for i in range(0, bundled, BUNDLE * LANES):
            many += read_bundle(x + i, LANES)
        sums = fold(many, ONE)
        for i in range(bundled, n, LANES):
            sums += read(x + i, n - i)
        centre = total(sums) * np.float32(1 / n)
    many = full(0, BUNDLED)
    for i in range(0, bundled, BUNDLE * LANES):
        deviations = read_bundle(x + i, LANES) - centre
        many += deviations * deviations
    squares = fold(many, ONE)
    for i in range(bundled, n, LANES):
        deviation = leading(read(x + i, n - i) - centre, n - i)
        squares += deviation * deviation
    return centre, np.float32(1) / np.sqrt(total(squares) * np.float32(1 / n) + np.float32(eps))


@inlined
def _affine(unit: Any, weight: int, bias: int, i: int, n: int) -> Any:
    scaled = unit * read(weight + i, n - i)
    return scaled + read(bias + i, n - i) if bias else scaled


@inlined
def _through_norm(x: int, grad: int, n: int, weight: int, moments: Any, sums: int) -> Any:
    """The means over a row that a norm's gradient needs. It adds to those of the parameters."""
    plain, tilted = splat(0), splat(0)
    for i in range(0, n, LANES):
        unit, g = (read(x + i, n - i) - moments[0]) * moments[1], read(grad + i, n - i)
        add_to(sums + i, g * unit, n - i)
        add_to(sums + n + i, g, n - i)
        g = g * read(weight + i, n - i)
        plain += g
        tilted += g * unit
    return total(plain) * np.float32(1 / n), total(tilted) * np.float32(1 / n)


@kernel
def add_normed(thread: int, threads: int, arguments: Any) -> None:
    """``skip·scale + dropout(norm(x))``. Any of the parts but ``x`` may be absent."""
    x, rows, n, kind, weight, bias, eps, p, seed, skip, scale, output = arguments
    centre, inverse = np.float32(0), np.float32(1)
    first, end = share(rows, thread, threads)
    for row in range(first * n, end * n, n):
        if kind:
            centre, inverse = _moments(x + row, n, kind, eps)
        for i in range(0, n, LANES):
            at, left = row + i, n - i
            prefetch(x + at + _AHEAD)
            prefetch(output + at + _AHEAD)
            y = read(x + at, left)
            if kind:
                y = _affine((y - centre) * inverse, weight, bias, i, n)
            if p:
                y = y * kept(seed + at, p)
            if scale:
                y += read(skip + at, left) * read(scale + i, left)
            elif skip:
                y += read(skip + at, left)
            write(output + at, y, left)


@kernel
def add_normed_backward(thread: int, threads: int, arguments: Any) -> None:
    """``grad_skip`` is written only if there is a scale, which is the further parameter."""
    x, rows, n, kind, weight, eps, p, seed, skip, scale, grad, grad_x, grad_skip, sums = arguments
    sums += 3 * n * thread
    first, end = share(rows, thread, threads)
    for row in range(first * n, end * n, n):
        source = grad + row
        if p or scale or not kind:
            source = grad_x + row
            for i in range(0, n, LANES):
                at, left = row + i, n - i
                g = read(grad + at, left)
                if scale:
                    add_to(sums + 2 * n + i, g * read(skip + at, left), left)
                    write(grad_skip + at, g * read(scale + i, left), left)
                write(grad_x + at, g * kept(seed + at, p) if p else g, left)
        if kind:
            centre, inverse = _moments(x + row, n, kind, eps)
            offset, tilt = _through_norm(x + row, source, n, weight, (centre, inverse), sums)
            offset = offset if kind == LAYER else np.float32(0)
            for i in range(0, n, LANES):
                prefetch(x + row + i + _AHEAD)
                prefetch(grad_x + row + i + _AHEAD)
                unit = (read(x + row + i, n - i) - centre) * inverse
                g = read(source + i, n - i) * read(weight + i, n - i)
                write(grad_x + row + i, (g - offset - unit * tilt) * inverse, n - i)


@subroutine
def _activate(z: int, n: int, gated: bool, p: float, seed: int, hidden: int, slopes: int) -> None:
    """A row of GELUs, or the SiLU of its first half times the second; and dropout."""
    bundled = 0 if gated else n - n % (BUNDLE * LANES)
    for i in range(0, bundled, BUNDLE * LANES):
        factors = kept_bundle(seed + i, p) if p else full(1, BUNDLED)
        if slopes:
            values, rates = gelu(read_bundle(z + i, LANES))
            write_bundle(slopes + i, LANES, rates * factors)
        else:
            values = gelu(read_bundle(z + i, LANES))[0]
        write_bundle(hidden + i, LANES, values * factors)
    for i in range(bundled, n, LANES):
        factor, left = kept(seed + i, p) if p else splat(1), n - i
        x = read(z + i, left)
        if gated:
            gate = sigmoid(x)
            h, slope = x * gate, gate * (1 + x * (1 - gate))
            if slopes:
                write(slopes + n + i, h * factor, left)
            factor = factor * read(z + n + i, left)
        else:
            h, slope = gelu(x)
        write(hidden + i, h * factor, left)
        if slopes:
            write(slopes + i, slope * factor, left)


@kernel
def activate(thread: int, threads: int, arguments: Any) -> None:
    """``n`` is the width of ``hidden``, which may be ``z`` itself if that is as wide."""
    z, rows, n, gated, weight, bias, eps, p, seed, hidden = arguments
    first, end = share(rows, thread, threads)
    for row in range(first * n, end * n, n):
        h = hidden + row
        _activate(z + (row << gated), n, gated, p, seed + row, h, 0)
        if weight:
            centre, inverse = _moments(h, n, LAYER, eps)
            bundled = n - n % (BUNDLE * LANES) if bias else 0
            for i in range(0, bundled, BUNDLE * LANES):
                units = (read_bundle(h + i, LANES) - centre) * inverse
                units = units * read_bundle(weight + i, LANES) + read_bundle(bias + i, LANES)
                write_bundle(h + i, LANES, units)
            for i in range(bundled, n, LANES):
                unit = (read(h + i, n - i) - centre) * inverse
                write(h + i, _affine(unit, weight, bias, i, n), n - i)


@kernel
def activate_backward(thread: int, threads: int, arguments: Any) -> None:
    """``grad`` is overwritten with the hidden values, for the gradient of the next layer.

    ``sums`` is ``(threads, 5, n)``: the norm's two, two for the columns of ``grad_z``, and room.
    """
    z, rows, n, gated, weight, bias, eps, p, seed, grad, grad_z, sums = arguments
    sums += 5 * n * thread
    h, centre, inverse = sums + 4 * n, np.float32(0), np.float32(1)
    offset = tilt = np.float32(0)
    first, end = share(rows, thread, threads)
    for row in range(first * n, end * n, n):
        slopes = grad_z + (row << gated)
        _activate(z + (row << gated), n, gated, p, seed + row, h, slopes)
        if weight:
            centre, inverse = _moments(h, n, LAYER, eps)
            offset, tilt = _through_norm(h, grad + row, n, weight, (centre, inverse), sums)
        for i in range(0, n, LANES):
            prefetch(z + (row + 2 * n << gated) + i)
            prefetch(grad_z + (row + 2 * n << gated) + i)
            prefetch(grad + row + 2 * n + i)
            g, value, left = read(grad + row + i, n - i), read(h + i, n - i), n - i
            if weight:
                unit = (value - centre) * inverse
                g = (g * read(weight + i, left) - offset - unit * tilt) * inverse
                value = _affine(unit, weight, bias, i, n)
            write(grad + row + i, value, left)
            for part in range(1 + gated):
                column = part * n + i
                through = g * read(slopes + column, left)
                write(slopes + column, through, left)
                add_to(sums + 2 * n + column, through, left)
