"""Passes over a stack's rows, a tile at a time, so that all between two norms stays in cache.

``layers`` and ``rows`` are the records of :mod:`skjet.nn.ops.cpu.tiled`.
"""

from typing import Any

import numpy as np

from skjet.nn.ops.cpu import tiled
from skjet.nn.ops.cpu.compiling import inlined, kernel, share, subroutine
from skjet.nn.ops.cpu.native import LANES, prefetch, read, splat, write
from skjet.nn.ops.cpu.norm_kernels import (
    activate,
    average,
    find_moments,
    sum_at_last_norm,
    through_activation,
    through_norm,
)
from skjet.nn.ops.cpu.product_kernels import padded
from skjet.nn.ops.cpu.tile_products import (
    NOTHING,
    Tile,
    add_weight_gradient,
    tile_product,
    times_weight,
)

_ENTERING, _ACTIVATED, _GRADIENT, _HALVED, _SLOPES = range(tiled.WORK_TILES)
_ITEMS_AHEAD = 96  # more than most jets have, since neighbours come in no order


@inlined
def _work(rows: Any, thread: int, number: int) -> Tile:
    size = rows.per_tile * rows.k * rows.work_step
    return rows.work + (thread * tiled.WORK_TILES + number) * size, rows.work_step


@inlined
def _slot(layer: Any, first_row: int, width: int) -> Tile:
    return layer.slots + first_row * layer.slot_width, padded(width)


@inlined
def _next_slot(layer: Any, rows: Any, tile: int, width: int) -> tuple[int, int]:
    """The address and the size of what the next tile keeps there."""
    n_rows = rows.per_tile * rows.k
    size = n_rows * min(padded(width), layer.slot_width)
    return _slot(layer, (tile + 1) * n_rows, width)[0], size


@inlined
def _items(rows: Any, tile: int) -> tuple[int, int]:
    return tile * rows.per_tile, min((tile + 1) * rows.per_tile, rows.n_items)


@subroutine
def _gather(rows: Any, neighbors: Any, width: int, first: int, end: int, z: Tile) -> None:
    """What enters the first norm."""
    k, n_items, ends, step = rows.k, rows.n_items, rows.ends, rows.ends_step
    if not len(neighbors):
        for item in range(first, end):
            for c in range(0, width, LANES):
                write(z[0] + (item - first) * z[1] + c, read(ends + item * step + c, width - c))
        return
    for item in range(first, end):
        for c in range(0, width, LANES):
            prefetch(ends + (item + _ITEMS_AHEAD) * step + c)
            prefetch(ends + (item + _ITEMS_AHEAD) * step + width + c)
            own, at = read(ends + item * step + c, width - c), z[0] + (item - first) * k * z[1] + c
            for edge in range(item * k, (item + 1) * k):
                j = neighbors[np.uintp(edge)]
                other = ends + j * step + width + c
                write(at, own + read(other, width - c) if j < n_items else own)
                at += z[1]
    n = rows.n_features
    if n:
        features = rows.features + first * k * n, n, 1
        shape = (end - first) * k, padded(width), n
        tile_product(features, (rows.weight, 0, padded(n)), z, shape, 1, 0, NOTHING)


@subroutine
def _entering(stack: Any, thread: int, tile: int, known: int, wanted: int) -> Tile:
    """What enters the norm ``wanted``, from the last kept layer up to ``known``."""
    layers, rows, neighbors = stack[0], stack[1][0], stack[2]
    first, end = _items(rows, tile)
    n_rows, h = (end - first) * rows.k, _work(rows, thread, _ACTIVATED)
    z = unkept = _work(rows, thread, _ENTERING)
    if layers[known].is_kept:
        z = _slot(layers[known], first * rows.k, layers[known].width)
    else:
        known = 0
        _gather(rows, neighbors, layers[0].width, first, end, z)
    for i in range(known, wanted):
        before, layer = layers[i], layers[i + 1]
        activate(before, z, n_rows, h, 0)
        z = _slot(layer, first * rows.k, layer.width) if layer.is_kept else unkept
        shape = n_rows, layer.width, before.width
        ahead = _next_slot(before, rows, tile, before.width * before.is_kept * (i == known))
        both = ahead + _next_slot(layer, rows, tile, layer.width * layer.is_kept)
        times_weight(h, layer.weight, z, shape, layer.half, _work(rows, thread, _HALVED), both)
    return z


@kernel
def forward(thread: int, threads: int, arguments: Any) -> None:
    """Up to the norm ``wanted``: each tile's ``moments`` there, or else the ``result``."""
    stack, (known, wanted, moments, result) = arguments[:3], arguments[3:]
    layer, rows = stack[0][wanted], stack[1][0]
    width = padded(layer.width)
    first_tile, end_tile = share(rows.n_tiles, thread, threads)
    for tile in range(first_tile, end_tile):
        first, end = _items(rows, tile)
        z = _entering(stack, thread, tile, known, wanted)
        if moments:
            find_moments(z, (end - first) * rows.k, width, moments + 2 * tile * width)
        else:
            average(layer, z, end - first, rows.k, result + first * layer.width)


@subroutine
def _scatter(
    rows: Any, neighbors: Any, width: int, tile: int, grad: Tile, own: Any, to: int, ahead: int
) -> None:
    """Add to the gradients of the items in ``range(*own)``, which no other thread touches."""
    k, step, (first, end) = rows.k, rows.ends_step, _items(rows, tile)
    for item in range(first, end):
        for c in range(0, width, LANES):
            at = grad[0] + (item - first) * k * grad[1] + c
            prefetch(to + (item + _ITEMS_AHEAD) * step + c)
            prefetch(to + (item + _ITEMS_AHEAD) * step + width + c)
            sums = splat(0) if len(neighbors) else read(at)
            for edge in range(item * k, (item + 1) * k if len(neighbors) else 0):
                j, g = neighbors[np.uintp(edge)], read(at)
                prefetch(ahead)
                ahead += LANES
                if own[0] <= j < own[1]:
                    other = to + j * step + width + c
                    write(other, read(other, width - c) + g, width - c)
                sums, at = sums + g, at + grad[1]
            if own[0] <= item < own[1]:
                write(to + item * step + c, sums, width - c)


@inlined
def _reaches(neighbors: Any, first: int, end: int, own: Any) -> bool:
    found = False
    for edge in range(first, min(end, len(neighbors))):
        found |= own[0] <= neighbors[edge] < own[1]
    return found


@kernel
def backward(thread: int, threads: int, arguments: Any) -> None:
    """From norm ``number`` back to the one before, or to the inputs. It overwrites kept tiles.

    A ``number`` past the last stands for the result, whose gradient is ``given``.
    """
    stack, (number, given, panels, sums, for_weight, for_ends) = arguments[:3], arguments[3:]
    layers, rows, neighbors = stack[0], stack[1][0], stack[2]
    k, last, tiles = rows.k, len(layers) - 1, share(rows.n_tiles, thread, threads)
    layer, before = layers[min(number, last)], layers[max(number - 1, 0)]
    own = tiles[0] * rows.per_tile, min(tiles[1] * rows.per_tile, rows.n_items)
    grad, h = _work(rows, thread, _GRADIENT), _work(rows, thread, _ACTIVATED)
    spare, slopes = _work(rows, thread, _HALVED), _work(rows, thread, _SLOPES)
    sums += thread * 2 * padded(before.width)
    for_weight += thread * layer.width * (before.width if number else rows.n_features)
    for tile in range(rows.n_tiles):
        (first, end), is_own = _items(rows, tile), tiles[0] <= tile < tiles[1]
        if not is_own and (number or not _reaches(neighbors, first * k, end * k, own)):
            continue
        n_rows, of_result = (end - first) * k, (given + first * layer.width, layer.width)
        z = _entering(stack, thread, tile, min(number, last), min(number, last))
        if number > last:
            sum_at_last_norm(layer, z, end - first, k, of_result[0], sums)
            continue
        later = of_result if number == last else _slot(layers[number + 1], first * k, layer.width)
        through_norm(layer, z, n_rows, k if number == last else 0, later, grad)
        if number:
            z = _entering(stack, thread, tile, number - 1, number - 1)
            activate(before, z, n_rows, h, slopes[0])
            shape = layer.width, before.width, n_rows
            following = layers[min(number + 1, last)]
            start, size = _next_slot(following, rows, tile, layer.width * (number < last))
            halves = (start, size // 2), (start + size // 2, size // 2)
            ahead = _next_slot(layer, rows, tile, layer.slot_width) + halves[0]
            add_weight_gradient(grad, h, for_weight, shape, layer.half, spare, ahead)
            earlier, shape = _slot(layer, first * k, before.width), (n_rows, shape[1], shape[0])
            ahead = _next_slot(before, rows, tile, before.width * before.is_kept) + halves[1]
            times_weight(grad, panels, earlier, shape, layer.half, spare, ahead)
            through_activation(before, z, n_rows, earlier, slopes, sums)
            continue
        coming = _next_slot(layers[min(1, last)], rows, tile, 0)[0]
        _scatter(rows, neighbors, layer.width, tile, grad, own, for_ends, coming)
        n = rows.n_features
        if is_own and n > 0:  # as its transpose, whose rows fill the vectors
            left, right = (rows.features + first * k * n, 1, n), (grad[0], grad[1], 1)
            target = for_weight, layer.width
            tile_product(left, right, target, (n, layer.width, n_rows), 1, 0, NOTHING)
