"""Sums and maxima over runs of rows, always in the same order."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["n_segments"])
def reduce(
    x,  # (rows, C)
    order,  # the rows in the order in which they form runs, or None
    starts,
    counts,
    out,  # (segments, C)
    n_segments,
    C: tl.constexpr,
    MAXIMUM: tl.constexpr,
    TILE_SEGMENTS: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
):
    segment = tl.program_id(0).to(tl.int64) * TILE_SEGMENTS + tl.arange(0, TILE_SEGMENTS)
    c = tl.program_id(1) * TILE_C + tl.arange(0, TILE_C)
    start = tl.load(starts + segment, segment < n_segments, 0)
    n = tl.load(counts + segment, segment < n_segments, 0).to(tl.int32)
    NEUTRAL: tl.constexpr = -float("inf") if MAXIMUM else 0.0
    so_far = tl.full((TILE_SEGMENTS, TILE, TILE_C), NEUTRAL, out.dtype.element_ty)
    longest = tl.max(n, 0)
    first = 0
    while first < longest:
        place = first + tl.arange(0, TILE)[None, :]
        rows, has = start[:, None] + place, place < n[:, None]
        if order is not None:
            rows = tl.load(order + rows, has, 0)
        at = x + rows[:, :, None] * C + c[None, None, :]
        values = tl.load(at, has[:, :, None] & (c < C)[None, None, :], NEUTRAL).to(so_far.dtype)
        if MAXIMUM:
            so_far = tl.where((values > so_far) | (values != values), values, so_far)
        else:
            so_far += values
        first += TILE
    if MAXIMUM:
        nans = tl.sum(tl.where(so_far != so_far, so_far, 0.0), 1)  # tl.max passes over them
        result = tl.where(n[:, None] > 0, tl.max(so_far, 1) + nans, 0.0)
    else:
        result = tl.sum(so_far, 1)
    has_result = (segment < n_segments)[:, None] & (c < C)[None, :]
    tl.store(out + segment[:, None] * C + c[None, :], result, has_result)
