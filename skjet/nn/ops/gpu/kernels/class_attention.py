"""A few queries for each jet, over its token and its particles. One program takes one jet."""

import triton
import triton.language as tl


@triton.jit
def _keys(token, x, j, n, d, W: tl.constexpr):
    """Row -1 is the token."""
    rows = tl.load(x + j[:, None] * W + d, ((j >= 0) & (j < n))[:, None] & (d < W), 0.0)
    return tl.where((j < 0)[:, None], tl.load(token + d, d < W, 0.0), rows)


@triton.jit
def pool(
    queries,  # (jets, HEADS, W)
    token,  # (jets, W)
    x,  # (particles, W)
    starts,
    counts,
    out,  # (jets, HEADS, W)
    log_sums,  # (jets, HEADS)
    HEADS: tl.constexpr,
    W: tl.constexpr,
    TILE: tl.constexpr,
    TILE_HEADS: tl.constexpr,
    TILE_W: tl.constexpr,
    PRECISION: tl.constexpr,
):
    jet = tl.program_id(0).to(tl.int64)
    x += tl.load(starts + jet) * W
    n = tl.load(counts + jet).to(tl.int32)
    head, d = tl.arange(0, TILE_HEADS), tl.arange(0, TILE_W)[None, :]
    at, has = head[:, None] * W + d, (head < HEADS)[:, None] & (d < W)
    q = tl.load(queries + jet * HEADS * W + at, has, 0.0)
    largest = tl.full((TILE_HEADS,), -1e30, tl.float32)
    total = tl.full((TILE_HEADS,), 0, tl.float32)
    mixed = tl.full((TILE_HEADS, TILE_W), 0, tl.float32)
    first = -1
    while first < n:
        j = first + tl.arange(0, TILE)
        keys = _keys(token + jet * W, x, j, n, d, W).to(q.dtype)
        logits = tl.dot(q, tl.trans(keys), input_precision=PRECISION)
        logits = tl.where((j < n)[None, :], logits, -float("inf"))
        larger = tl.maximum(largest, tl.max(logits, 1))
        weights, shrink = tl.exp(logits - larger[:, None]), tl.exp(largest - larger)
        total = total * shrink + tl.sum(weights, 1)
        mixed *= shrink[:, None]
        mixed = tl.dot(weights.to(q.dtype), keys, mixed, input_precision=PRECISION)
        largest = larger
        first += TILE
    tl.store(out + jet * HEADS * W + at, mixed / total[:, None], has)
    tl.store(log_sums + jet * HEADS + head, largest + tl.log(total), head < HEADS)


@triton.jit
def pool_backward(
    queries,
    token,
    x,
    starts,
    counts,
    out,
    log_sums,
    grad,
    grad_queries,
    grad_token,
    grad_x,
    HEADS: tl.constexpr,
    W: tl.constexpr,
    TILE: tl.constexpr,
    TILE_HEADS: tl.constexpr,
    TILE_W: tl.constexpr,
    PRECISION: tl.constexpr,
):
    jet = tl.program_id(0).to(tl.int64)
    start, n = tl.load(starts + jet), tl.load(counts + jet).to(tl.int32)
    head, d = tl.arange(0, TILE_HEADS), tl.arange(0, TILE_W)[None, :]
    at, has = jet * HEADS * W + head[:, None] * W + d, (head < HEADS)[:, None] & (d < W)
    q, g = tl.load(queries + at, has, 0.0), tl.load(grad + at, has, 0.0)
    mean = tl.sum(g.to(tl.float32) * tl.load(out + at, has, 0.0).to(tl.float32), 1)
    log_sum = tl.load(log_sums + jet * HEADS + head, head < HEADS, 0.0)
    grad_q = tl.full((TILE_HEADS, TILE_W), 0, tl.float32)
    first = -1
    while first < n:
        j = first + tl.arange(0, TILE)
        keys = _keys(token + jet * W, x + start * W, j, n, d, W).to(q.dtype)
        logits = tl.dot(q, tl.trans(keys), input_precision=PRECISION)
        weights = tl.exp(tl.where((j < n)[None, :], logits - log_sum[:, None], -float("inf")))
        slope = weights * (tl.dot(g, tl.trans(keys), input_precision=PRECISION) - mean[:, None])
        grad_q = tl.dot(slope.to(q.dtype), keys, grad_q, input_precision=PRECISION)
        grad_keys = tl.dot(tl.trans(slope.to(q.dtype)), q, input_precision=PRECISION)
        grad_keys = tl.dot(tl.trans(weights.to(q.dtype)), g, grad_keys, input_precision=PRECISION)
        place = j[:, None] * W + d
        tl.store(grad_x + start * W + place, grad_keys, ((j >= 0) & (j < n))[:, None] & (d < W))
        tl.store(grad_token + (jet + 1) * W + place, grad_keys, (j < 0)[:, None] & (d < W))
        first += TILE
    tl.store(grad_queries + at, grad_q, has)
