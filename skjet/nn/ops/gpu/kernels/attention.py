"""Attention within packed jets. No weights are stored; the gradient computes them again."""

import triton
import triton.language as tl

from skjet.nn.ops.gpu.kernels.elementwise import dropout, row_keys


@triton.jit
def _pairs(i, j):
    """The place of each pair in its jet's triangle."""
    later = tl.maximum(i[:, None], j[None, :])
    return (later * (later + 1) >> 1) + tl.minimum(i[:, None], j[None, :])


@triton.jit(do_not_specialize=["n_pairs"])
def attend(
    qkv,  # (particles, 3, HEADS, D)
    bias,  # (HEADS, pairs), or None
    first_pairs,
    seed,  # None without dropout
    starts,
    counts,
    out,  # (particles, HEADS, D)
    log_sums,  # (particles, HEADS)
    n_pairs,
    p,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    SCALE: tl.constexpr,
    TILE: tl.constexpr,
    TILE_D: tl.constexpr,
    PRECISION: tl.constexpr,
):
    jet, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    start, n = tl.load(starts + jet), tl.load(counts + jet).to(tl.int32)
    W: tl.constexpr = HEADS * D
    qkv += start * 3 * W + head * D
    out += start * W + head * D
    own = start * HEADS + head
    if bias is not None:
        bias += head.to(tl.int64) * n_pairs + tl.load(first_pairs + start)
    d = tl.arange(0, TILE_D)[None, :]
    first_i = tl.program_id(1) * TILE
    while first_i < n:
        i = first_i + tl.arange(0, TILE)
        has_i = (i < n)[:, None] & (d < D)
        q = tl.load(qkv + i[:, None] * (3 * W) + d, has_i, 0.0)
        largest = tl.full((TILE,), -1e30, tl.float32)
        total = tl.full((TILE,), 0, tl.float32)
        mixed = tl.full((TILE, TILE_D), 0, tl.float32)
        if seed is not None:
            keys = row_keys(seed, own + i * HEADS)
        first_j = 0
        while first_j < n:
            j = first_j + tl.arange(0, TILE)
            at_j, has_j = qkv + j[:, None] * (3 * W) + d, (j < n)[:, None] & (d < D)
            k, v = tl.load(at_j + W, has_j, 0.0), tl.load(at_j + 2 * W, has_j, 0.0)
            logits = tl.dot(q, tl.trans(k), input_precision=PRECISION) * SCALE
            if bias is not None:
                both = (i < n)[:, None] & (j < n)[None, :]
                logits += tl.load(bias + _pairs(i, j), both, 0.0).to(tl.float32)
            logits = tl.where((j < n)[None, :], logits, -float("inf"))
            larger = tl.maximum(largest, tl.max(logits, 1))
            weights, shrink = tl.exp(logits - larger[:, None]), tl.exp(largest - larger)
            total = total * shrink + tl.sum(weights, 1)
            if seed is not None:
                weights *= dropout(keys[:, None], j[None, :], p)
            mixed *= shrink[:, None]
            mixed = tl.dot(weights.to(v.dtype), v, mixed, input_precision=PRECISION)
            largest = larger
            first_j += TILE
        total = tl.where(total == 0, 1.0, total)  # a bias of -inf may hide every particle
        tl.store(out + i[:, None] * W + d, mixed / total[:, None], has_i)
        tl.store(log_sums + own + i * HEADS, largest + tl.log(total), i < n)
        first_i += TILE * tl.num_programs(1)


@triton.jit
def _particles(qkv, out, grad, log_sums, i, n, d, HEADS: tl.constexpr, D: tl.constexpr):
    """q, k, v, the output's gradient, its product with the output, and the softmax's log-sum."""
    W: tl.constexpr = HEADS * D
    at, has = qkv + i[:, None] * (3 * W) + d, (i < n)[:, None] & (d < D)
    g = tl.load(grad + i[:, None] * W + d, has, 0.0)
    mixed = tl.load(out + i[:, None] * W + d, has, 0.0)
    mean = tl.sum(g.to(tl.float32) * mixed.to(tl.float32), 1)
    q, k, v = tl.load(at, has, 0.0), tl.load(at + W, has, 0.0), tl.load(at + 2 * W, has, 0.0)
    return q, k, v, g, mean, tl.load(log_sums + i * HEADS, i < n, 0.0)


@triton.jit(do_not_specialize=["n_pairs"])
def attend_backward(
    qkv,
    bias,
    first_pairs,
    seed,
    starts,
    counts,
    out,
    log_sums,
    grad,
    grad_qkv,
    grad_bias,
    n_pairs,
    p,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    SCALE: tl.constexpr,
    TILE: tl.constexpr,
    TILE_D: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """Each tile serves both i attending to j and j attending ``back`` to i.

    So one program has all of a particle's gradient, and all of a pair's.
    """
    jet, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    start, n = tl.load(starts + jet), tl.load(counts + jet).to(tl.int32)
    W: tl.constexpr = HEADS * D
    qkv += start * 3 * W + head * D
    grad_qkv += start * 3 * W + head * D
    out += start * W + head * D
    grad += start * W + head * D
    own = start * HEADS + head
    log_sums += own
    if bias is not None:
        triangle = head.to(tl.int64) * n_pairs + tl.load(first_pairs + start)
        bias += triangle
        grad_bias += triangle
    d = tl.arange(0, TILE_D)[None, :]
    first_i = tl.program_id(1) * TILE
    while first_i < n:
        i = first_i + tl.arange(0, TILE)
        q_i, k_i, v_i, g_i, mean_i, log_i = _particles(qkv, out, grad, log_sums, i, n, d, HEADS, D)
        grad_q = tl.full((TILE, TILE_D), 0, tl.float32)
        grad_k = tl.full((TILE, TILE_D), 0, tl.float32)
        grad_v = tl.full((TILE, TILE_D), 0, tl.float32)
        if seed is not None:
            keys = row_keys(seed, own + i * HEADS)
        first_j = 0
        while first_j < n:
            j = first_j + tl.arange(0, TILE)
            q, k, v, g, mean_j, log_j = _particles(qkv, out, grad, log_sums, j, n, d, HEADS, D)
            both = (i < n)[:, None] & (j < n)[None, :]
            offset = tl.where(both, 0.0, -float("inf"))
            if bias is not None:
                pairs = _pairs(i, j)
                offset += tl.load(bias + pairs, both, 0.0).to(tl.float32)

            logits = tl.dot(q_i, tl.trans(k), input_precision=PRECISION) * SCALE + offset
            slope = tl.dot(g_i, tl.trans(v), input_precision=PRECISION)
            if seed is not None:
                slope *= dropout(keys[:, None], j[None, :], p)
            slope = tl.exp(logits - log_i[:, None]) * (slope - mean_i[:, None])
            grad_q = tl.dot(slope.to(k.dtype), k, grad_q, input_precision=PRECISION)

            logits = tl.dot(k_i, tl.trans(q), input_precision=PRECISION) * SCALE + offset
            back = tl.dot(v_i, tl.trans(g), input_precision=PRECISION)
            weights = tl.exp(logits - log_j[None, :])
            kept = weights
            if seed is not None:
                kept *= dropout(row_keys(seed, own + j * HEADS)[None, :], i[:, None], p)
            back = kept * back - weights * mean_j[None, :]
            grad_k = tl.dot(back.to(q.dtype), q, grad_k, input_precision=PRECISION)
            grad_v = tl.dot(kept.to(g.dtype), g, grad_v, input_precision=PRECISION)

            if bias is not None:
                slope += tl.where(i[:, None] > j[None, :], back, 0.0)
                tl.store(grad_bias + pairs, slope, both & (i[:, None] >= j[None, :]))
            first_j += TILE
        at, has = grad_qkv + i[:, None] * (3 * W) + d, (i < n)[:, None] & (d < D)
        tl.store(at, grad_q * SCALE, has)
        tl.store(at + W, grad_k * SCALE, has)
        tl.store(at + 2 * W, grad_v, has)
        first_i += TILE * tl.num_programs(1)
