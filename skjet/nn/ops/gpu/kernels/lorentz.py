"""L-GATr-slim's steps on each token. Given gradients, a kernel writes those of its inputs."""

import triton
import triton.language as tl

from skjet.nn.ops.reference.lorentz import NORM_EPS

_NORM_EPS = tl.constexpr(NORM_EPS)


@triton.jit(do_not_specialize=["n_tokens"])
def heads(
    v,  # (tokens, 4, 3, HEADS, V)
    s,  # (tokens, 3, HEADS, S)
    joined,  # (tokens, 3, HEADS, 4 V + S): the result, or its gradient
    grad_v,  # None on the way forward
    grad_s,
    n_tokens,
    HEADS: tl.constexpr,
    V: tl.constexpr,
    S: tl.constexpr,
    TILE: tl.constexpr,
    TILE_V: tl.constexpr,
    TILE_S: tl.constexpr,
):
    item = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    token, part = item // (3 * HEADS), item % (3 * HEADS)
    # A row holds all four components of a head's vectors.
    axis, a = (
        tl.arange(0, 4 * TILE_V)[None, :] // TILE_V,
        tl.arange(0, 4 * TILE_V)[None, :] % TILE_V,
    )
    b = tl.arange(0, TILE_S)[None, :]
    at_v, has_v = ((token * 4 + axis) * (3 * HEADS) + part) * V + a, (token < n_tokens) & (a < V)
    at_s, has_s = item * S + b, (token < n_tokens) & (b < S)
    vectors, scalars = tl.load(v + at_v, has_v, 0.0), tl.load(s + at_s, has_s, 0.0)
    lowered = tl.where(axis == 3, vectors, -vectors)
    squares = tl.sum(tl.reshape(vectors * lowered, (TILE, 4, TILE_V)), 1)
    total = tl.sum(tl.abs(squares), 1) + tl.sum(scalars * scalars, 1)
    scale = (1 / tl.sqrt(total / (V + S) + _NORM_EPS))[:, None]
    flip = tl.where((part < HEADS) & (axis < 3), -1.0, 1.0)
    joined_v, joined_s = (
        joined + item * (4 * V + S) + axis * V + a,
        joined + item * (4 * V + S) + 4 * V + b,
    )
    if grad_v is None:
        tl.store(joined_v, vectors * flip * scale, has_v)
        tl.store(joined_s, scalars * scale, has_s)
    else:
        g_v, g_s = tl.load(joined_v, has_v, 0.0) * flip, tl.load(joined_s, has_s, 0.0)
        along = (tl.sum(g_v * vectors, 1) + tl.sum(g_s * scalars, 1))[:, None]
        along *= scale * scale / (V + S)
        sign = tl.where(squares > 0, 1.0, tl.where(squares < 0, -1.0, 0.0))
        signs = tl.reshape(tl.broadcast_to(sign[:, None, :], (TILE, 4, TILE_V)), (TILE, 4 * TILE_V))
        tl.store(grad_v + at_v, (g_v - along * signs * lowered) * scale, has_v)
        tl.store(grad_s + at_s, (g_s - along * scalars) * scale, has_s)


@triton.jit(do_not_specialize=["n_tokens"])
def gate(
    v,  # (tokens, 4, 3 V)
    s,  # (tokens, 2 S)
    gated_v,  # (tokens, 4, V): the result, or its gradient
    gated_s,  # (tokens, S)
    grad_v,  # None on the way forward
    grad_s,
    n_tokens,
    V: tl.constexpr,
    S: tl.constexpr,
    TILE: tl.constexpr,
    TILE_V: tl.constexpr,
    TILE_S: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    axis, a = tl.arange(0, 4)[None, :, None], tl.arange(0, TILE_V)[None, None, :]
    b = tl.arange(0, TILE_S)[None, :]
    row = token[:, :, None] * 4 + axis
    at_v, has_v = row * (3 * V) + a, (row // 4 < n_tokens) & (a < V)
    at_s, has_s = token * (2 * S) + b, (token < n_tokens) & (b < S)
    value, left = tl.load(v + at_v, has_v, 0.0), tl.load(v + at_v + V, has_v, 0.0)
    right, metric = tl.load(v + at_v + 2 * V, has_v, 0.0), tl.where(axis == 3, 0.5, -0.5)
    opening = tl.sigmoid(tl.sum(metric * left * right, 1))[:, None, :]
    scalar, x = tl.load(s + at_s, has_s, 0.0), tl.load(s + at_s + S, has_s, 0.0)
    share = tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))  # GELU's tanh form
    if grad_v is None:
        tl.store(gated_v + row * V + a, value * opening, has_v)
        tl.store(gated_s + token * S + b, scalar * x * share, has_s)
    else:
        g_v = tl.load(gated_v + row * V + a, has_v, 0.0)
        slope = tl.sum(g_v * value, 1)[:, None, :] * opening * (1 - opening) * metric
        tl.store(grad_v + at_v, g_v * opening, has_v)
        tl.store(grad_v + at_v + V, slope * right, has_v)
        tl.store(grad_v + at_v + 2 * V, slope * left, has_v)
        g_s = tl.load(gated_s + token * S + b, has_s, 0.0)
        rise = share * (1 - share) * 1.5957691216057308 * (1 + 3 * 0.044715 * x * x)
        tl.store(grad_s + at_s, g_s * x * share, has_s)
        tl.store(grad_s + at_s + S, g_s * scalar * (share + x * rise), has_s)
