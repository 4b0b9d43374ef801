"""A batch norm and its activation on a tile of rows, and their gradients.

``layer`` and ``rows`` are the records of :mod:`skjet.nn.ops.cpu.tiled`.
"""

import math
from typing import Any

import numpy as np

from skjet.nn.ops.cpu import tiled
from skjet.nn.ops.cpu.compiling import inlined, kernel, subroutine
from skjet.nn.ops.cpu.native import (
    BUNDLE,
    BUNDLED,
    LANES,
    peek,
    poke,
    prefetch,
    read,
    read_bundle,
    splat,
    where_less,
    write,
    write_bundle,
)
from skjet.nn.ops.cpu.product_kernels import padded
from skjet.nn.ops.cpu.simd import gelu, maximum
from skjet.nn.ops.cpu.simd import tile as repeated
from skjet.nn.ops.cpu.tile_products import Tile

_RELU, _GELU = (tiled.ACTIVATIONS.index(name) for name in ("relu", "gelu"))
_MEAN, _INVERSE_STD, _SCALE, _SHIFT, _SLOPE, _OFFSET = range(tiled.NORM_VECTORS)
_AHEAD = 8192  # floats, in a pass without a product to hide the wait


@inlined
def _of_norm(layer: Any, vector: int) -> int:
    return layer.norm + vector * padded(layer.width)


@inlined
def _through(activation: int, y: Any, grad: Any) -> Any:
    """The gradient at ``y`` from that at its activation."""
    if activation == _RELU:
        return where_less(splat(0), y, grad, splat(0))
    return grad * gelu(y)[1] if activation == _GELU else grad


@subroutine
def activate(layer: Any, z: Tile, n_rows: int, h: Tile, slopes: int) -> None:
    """The norm and its activation. A GELU's slopes go to ``slopes``, unless that is 0."""
    width, scale, shift = layer.width, _of_norm(layer, _SCALE), _of_norm(layer, _SHIFT)
    is_gelu, floor = layer.activation == _GELU, 0.0 if layer.activation == _RELU else -math.inf
    bundled = n_rows - n_rows % BUNDLE if is_gelu else 0
    for row in range(0, bundled, BUNDLE):
        for c in range(0, width, LANES):
            values = read_bundle(z[0] + row * z[1] + c, z[1]) * repeated(read(scale + c), BUNDLED)
            values += repeated(read(shift + c), BUNDLED)
            if slopes:
                values, rates = gelu(values)
                write_bundle(slopes + row * h[1] + c, h[1], rates)
            else:
                values = gelu(values)[0]
            write_bundle(h[0] + row * h[1] + c, h[1], values)
    for first in range(bundled, n_rows, 8):
        for c in range(0, width, LANES):
            a, b = read(scale + c), read(shift + c)
            for row in range(first, min(first + 8, n_rows)):
                y, at = read(z[0] + row * z[1] + c) * a + b, row * h[1] + c
                if is_gelu:
                    y, slope = gelu(y)
                    if slopes:
                        write(slopes + at, slope)
                write(h[0] + at, maximum(y, floor))


@subroutine
def find_moments(z: Tile, n_rows: int, width: int, result: int) -> None:
    """The mean and the sum of squares about it. Counting from the first row keeps their digits."""
    for c in range(0, width, LANES):
        origin, sums, squares = read(z[0] + c), splat(0), splat(0)
        for row in range(n_rows & 1, n_rows, 2):
            at = z[0] + row * z[1] + c
            a, b = read(at) - origin, read(at + z[1]) - origin
            sums, squares = sums + (a + b), squares + (a * a + b * b)
        mean = sums * (1 / n_rows)
        write(result + c, origin + mean)
        write(result + width + c, squares - sums * mean)


@subroutine
def average(layer: Any, z: Tile, n_items: int, k: int, result: int) -> None:
    """The mean of the activations over each item's ``k`` rows."""
    width, scale, shift = layer.width, _of_norm(layer, _SCALE), _of_norm(layer, _SHIFT)
    is_gelu, floor = layer.activation == _GELU, 0.0 if layer.activation == _RELU else -math.inf
    weight = splat(1 / k)
    for item in range(n_items):
        for c in range(0, width, LANES):
            a, b, sums = read(scale + c), read(shift + c), splat(0)
            for row in range(item * k, (item + 1) * k):
                prefetch(z[0] + row * z[1] + c + _AHEAD)
                y = read(z[0] + row * z[1] + c) * a + b
                sums += gelu(y)[0] if is_gelu else maximum(y, floor)
            write(result + item * width + c, sums * weight, width - c)


@kernel
def set_norm(thread: int, threads: int, arguments: Any) -> None:
    """From the tiles' ``moments``, or else from running statistics.

    The passes leave out the ``bias`` of the linear layer before, so it moves the mean instead.
    """
    layers, source, number, moments, running_mean, running_var, weight, shift, bias, eps = arguments
    layer, rows = layers[number], source[0]
    width = padded(layer.width)
    sums = np.zeros((2, width))
    for tile in range(rows.n_tiles if moments else 0):
        size = min(rows.per_tile, rows.n_items - tile * rows.per_tile)
        for c in range(layer.width):
            at = moments + 2 * tile * width + c
            mean = np.float64(peek(at)) - peek(moments + c)
            sums[0, c] += size * mean
            sums[1, c] += size * mean * mean + peek(at + width) / rows.k
    for c in range(layer.width):
        added, n = peek(bias + c) if bias else 0.0, rows.n_items * rows.k
        if moments:
            mean = sums[0, c] / rows.n_items
            variance = sums[1, c] / rows.n_items - mean * mean
            mean += peek(moments + c)
            poke(running_mean + c, mean + added)
            poke(running_var + c, variance * n / (n - 1))
        else:
            mean, variance = peek(running_mean + c) - added, np.float64(peek(running_var + c))
        inverse_std = 1 / math.sqrt(variance + eps)
        scale = peek(weight + c) * inverse_std
        poke(_of_norm(layer, _MEAN) + c, mean)
        poke(_of_norm(layer, _INVERSE_STD) + c, inverse_std)
        poke(_of_norm(layer, _SCALE) + c, scale)
        poke(_of_norm(layer, _SHIFT) + c, peek(shift + c) - mean * scale)


@kernel
def set_norm_gradient(thread: int, threads: int, arguments: Any) -> None:
    """From the threads' ``sums``, those of the norm's weight and bias and of the bias before it.

    Through a norm, a gradient g becomes scale·g + slope·(z − mean) + offset in each channel.
    """
    layers, number, sums, n_shares, n_rows, of_batch, gradients = arguments
    layer = layers[number]
    width = padded(layer.width)
    for c in range(layer.width):
        plain = weighted = 0.0
        for at in range(sums + c, sums + 2 * width * n_shares, 2 * width):
            plain, weighted = plain + peek(at), weighted + peek(at + width)
        inverse_std = peek(_of_norm(layer, _INVERSE_STD) + c)
        scale = peek(_of_norm(layer, _SCALE) + c)
        poke(gradients + c, weighted * inverse_std)
        poke(gradients + layer.width + c, plain)
        poke(gradients + 2 * layer.width + c, 0.0 if of_batch else plain * scale)
        if of_batch:
            poke(_of_norm(layer, _SLOPE) + c, -scale * weighted * inverse_std**2 / n_rows)
            poke(_of_norm(layer, _OFFSET) + c, -scale * plain / n_rows)
    for at in range(sums, sums + 2 * width * n_shares):
        poke(at, 0.0)


@subroutine
def sum_at_last_norm(layer: Any, z: Tile, n_items: int, k: int, grad: int, sums: int) -> None:
    """Add to the sums that its gradient needs. ``grad`` is that of :func:`average`."""
    width, activation, weight = layer.width, layer.activation, splat(1 / k)
    scale, shift, means = _of_norm(layer, _SCALE), _of_norm(layer, _SHIFT), _of_norm(layer, _MEAN)
    for item in range(n_items):
        for c in range(0, width, LANES):
            a, b, mean = read(scale + c), read(shift + c), read(means + c)
            given, plain, weighted = read(grad + item * width + c, width - c), splat(0), splat(0)
            for row in range(item * k, (item + 1) * k):
                prefetch(z[0] + row * z[1] + c + _AHEAD)
                x = read(z[0] + row * z[1] + c)
                g = _through(activation, x * a + b, given)
                plain, weighted = plain + g, weighted + g * (x - mean)
            write(sums + c, read(sums + c) + plain * weight)
            write(sums + padded(width) + c, read(sums + padded(width) + c) + weighted * weight)


@subroutine
def through_activation(
    layer: Any, z: Tile, n_rows: int, grad: Tile, slopes: Tile, sums: int
) -> None:
    """In place, and with the sums that the norm's gradient needs."""
    width, activation = padded(layer.width), layer.activation
    for c in range(0, width, LANES):
        a, b = read(_of_norm(layer, _SCALE) + c), read(_of_norm(layer, _SHIFT) + c)
        mean, plain, weighted = read(_of_norm(layer, _MEAN) + c), splat(0), splat(0)
        for row in range(n_rows):
            x, at = read(z[0] + row * z[1] + c), grad[0] + row * grad[1] + c
            if activation == _GELU:
                g = read(at) * read(slopes[0] + row * slopes[1] + c)
            else:
                g = _through(activation, x * a + b, read(at))
            write(at, g)
            plain, weighted = plain + g, weighted + g * (x - mean)
        write(sums + c, read(sums + c) + plain)
        write(sums + width + c, read(sums + width + c) + weighted)


@subroutine
def through_norm(layer: Any, z: Tile, n_rows: int, k: int, grad: Tile, result: Tile) -> None:
    """``grad`` is at the norm's output. With a ``k``, it is at the mean of k activations."""
    width, activation, run = layer.width, layer.activation, k if k else 8
    norm, step, weight = layer.norm, padded(width), splat(1 / max(k, 1))
    item = grad[0]
    for first in range(0, n_rows, run):
        for c in range(0, width, LANES):
            a, b = read(norm + _SCALE * step + c), read(norm + _SHIFT * step + c)
            slope = read(norm + _SLOPE * step + c)
            offset = read(norm + _OFFSET * step + c) - slope * read(norm + _MEAN * step + c)
            if k:
                given = read(item + c, width - c) * weight * a
                for row in range(first, first + k):
                    x = read(z[0] + row * z[1] + c)
                    g = _through(activation, x * a + b, given)
                    write(result[0] + row * result[1] + c, g + (slope * x + offset))
            else:
                for row in range(first, min(first + run, n_rows)):
                    x, g = read(z[0] + row * z[1] + c), read(grad[0] + row * grad[1] + c)
                    write(result[0] + row * result[1] + c, a * g + (slope * x + offset))
        item += grad[1]
