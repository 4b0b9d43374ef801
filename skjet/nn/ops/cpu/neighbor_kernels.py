"""The neighbour search. Each lane of a vector is a particle that looks for its neighbours."""

import math
from typing import Any

from skjet.nn.ops.cpu.compiling import inlined, kernel
from skjet.nn.ops.cpu.native import LANES, peek, poke, read, splat, where_less, write
from skjet.nn.ops.cpu.product_kernels import pack, padded


@inlined
def _insert(nearest: int, k: int, own: Any, other: int, distance: Any) -> None:
    """Into k pairs of vectors, of distances and of places. A tie goes to the earlier particle."""
    place = splat(other)
    distance = where_less((own - place) * (own - place), splat(0.5), splat(math.inf), distance)
    last = nearest + 2 * LANES * min(k - 1, other)
    later, later_place = read(last), read(last + LANES)
    for at in range(last, nearest, -2 * LANES):
        earlier, earlier_place = read(at - 2 * LANES), read(at - LANES)
        kept, kept_place = (
            where_less(distance, later, distance, later),
            where_less(distance, later, place, later_place),
        )
        write(at, where_less(distance, earlier, earlier, kept))
        write(at + LANES, where_less(distance, earlier, earlier_place, kept_place))
        later, later_place = earlier, earlier_place
    write(nearest, where_less(distance, later, distance, later))
    write(nearest + LANES, where_less(distance, later, place, later_place))


@kernel
def search(thread: int, threads: int, arguments: Any) -> None:
    """Distances are sums of squared differences, which keep their digits in float32."""
    points, dimensions, counts, found, work, work_size = arguments
    (n_particles, k), start = found.shape, 0
    lanes = work + thread * work_size
    seekers = lanes + LANES
    nearest = seekers + padded(dimensions) * LANES
    for lane in range(LANES):
        poke(lanes + lane, lane)
    for jet in range(len(counts)):
        n, rows = counts[jet], points + start * dimensions
        for first in range(0, n if jet % threads == thread else 0, LANES):
            size, own = min(LANES, n - first), read(lanes) + first
            source = rows + first * dimensions, 1, dimensions
            pack(source, dimensions, size, seekers, LANES, dimensions)
            for at in range(nearest, nearest + 2 * k * LANES, 2 * LANES):
                write(at, splat(math.inf))
                write(at + LANES, splat(-1))
            for j in range(0, n, 4):
                a = b = c = d = splat(0)
                at = rows + j * dimensions
                to_b, to_c = min(1, n - 1 - j) * dimensions, min(2, n - 1 - j) * dimensions
                to_d = min(3, n - 1 - j) * dimensions
                for i in range(dimensions):
                    x = read(seekers + i * LANES)
                    s, t = x - peek(at + i), x - peek(at + to_b + i)
                    u, v = x - peek(at + to_c + i), x - peek(at + to_d + i)
                    a, b, c, d = a + s * s, b + t * t, c + u * u, d + v * v
                for other in range(j, min(j + 4, n)):
                    _insert(nearest, k, own, other, a)
                    a, b, c = b, c, d
            for lane in range(size):
                for rank in range(k):
                    place = int(peek(nearest + (2 * rank + 1) * LANES + lane))
                    found[start + first + lane, rank] = n_particles if place < 0 else start + place
        start += n
