"""Nearest neighbours within packed jets, with no matrix of distances."""

import triton
import triton.language as tl

_NOBODY = tl.constexpr((1 << 63) - 1)


@triton.jit(do_not_specialize=["n_particles"])
def nearest(
    points,  # (particles, D)
    starts,
    counts,
    out,  # (particles, K), nearest first
    n_particles,
    D: tl.constexpr,
    K: tl.constexpr,
    TILE: tl.constexpr,
    TILE_OTHERS: tl.constexpr,
    TILE_D: tl.constexpr,
    TILE_K: tl.constexpr,
):
    start, n = tl.load(starts + tl.program_id(0)), tl.load(counts + tl.program_id(0)).to(tl.int32)
    points += start * D
    rank = tl.arange(0, TILE_K)[None, :]
    first_i = tl.program_id(1) * TILE
    while first_i < n:
        i = first_i + tl.arange(0, TILE)
        best = tl.full((TILE, TILE_K), _NOBODY, tl.int64)
        first_j = 0
        while first_j < n:
            j = first_j + tl.arange(0, TILE_OTHERS)
            # From differences: |a|² + |b|² - 2a·b would lose close pairs to rounding.
            squares = tl.full((TILE, TILE_OTHERS), 0, tl.float32)
            for first_d in range(0, D, TILE_D):
                d = first_d + tl.arange(0, TILE_D)[:, None]
                a = tl.load(points + i[None, :] * D + d, (i < n)[None, :] & (d < D), 0.0)
                b = tl.load(points + j[None, :] * D + d, (j < n)[None, :] & (d < D), 0.0)
                difference = a.to(tl.float32)[:, :, None] - b.to(tl.float32)[:, None, :]
                squares += tl.sum(difference * difference, 0)
            # Positive floats order as their bits do, and ties go to the earlier particle.
            bits = squares.to(tl.int32, bitcast=True) & 0x7FFFFFFF
            keys = (bits.to(tl.int64) << 32) | j[None, :].to(tl.int64)
            keys = tl.where((j < n)[None, :] & (i[:, None] != j[None, :]), keys, _NOBODY)
            earlier = best
            for place in range(K):
                least = tl.minimum(tl.min(keys, 1), tl.min(earlier, 1))[:, None]
                best = tl.where(rank == place, least, best)
                keys = tl.where(keys == least, _NOBODY, keys)
                earlier = tl.where(earlier == least, _NOBODY, earlier)
            first_j += TILE_OTHERS
        rows = tl.where(best == _NOBODY, n_particles, start + (best & 0x7FFFFFFF))
        tl.store(out + (start + i[:, None]) * K + rank, rows, (i < n)[:, None] & (rank < K))
        first_i += TILE * tl.num_programs(1)
