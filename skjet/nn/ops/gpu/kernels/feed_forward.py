"""GELU, dropout and a layer norm in one pass over whole rows."""

import triton
import triton.language as tl

from skjet.nn.ops.gpu.kernels.elementwise import activate, dropout, row_keys, through_activation


@triton.jit
def _standardized(z, seed, rows, c, p, eps, C: tl.constexpr):
    """The rows before the norm's weights, 1 / their deviations, and dropout's factors."""
    kept = tl.full(z.shape, 1, tl.float32)
    if seed is not None:
        kept = dropout(row_keys(seed, rows)[:, None], c[None, :], p)
    hidden = activate(z, "gelu") * kept
    centred = tl.where((c < C)[None, :], hidden - (tl.sum(hidden, 1) / C)[:, None], 0.0)
    inverse = (1 / tl.sqrt(tl.sum(centred * centred, 1) / C + eps))[:, None]
    return centred * inverse, inverse, kept


@triton.jit(do_not_specialize=["n_rows"])
def hidden(
    x,  # (rows, C)
    weight,
    seed,  # None without dropout
    bias,
    out,
    n_rows,
    p,
    eps,
    C: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
):
    rows, c = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE), tl.arange(0, TILE_C)
    at, has = rows[:, None] * C + c[None, :], (rows < n_rows)[:, None] & (c < C)[None, :]
    z = tl.load(x + at, has, 0.0).to(tl.float32)
    standard = _standardized(z, seed, rows, c, p, eps, C)[0]
    scale, shift = tl.load(weight + c, c < C), tl.load(bias + c, c < C)
    tl.store(out + at, standard * scale[None, :] + shift[None, :], has)


@triton.jit(do_not_specialize=["n_rows"])
def hidden_backward(
    x,
    weight,
    seed,
    grad,
    grad_x,
    parts,  # (programs, 2, C): of the gradients of the weight and the bias
    n_rows,
    p,
    eps,
    C: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
):
    c = tl.arange(0, TILE_C)
    scale = tl.load(weight + c, c < C, 0.0)[None, :]
    grad_weight = tl.full((TILE, TILE_C), 0, tl.float32)
    grad_bias = tl.full((TILE, TILE_C), 0, tl.float32)
    first = tl.program_id(0).to(tl.int64) * TILE
    while first < n_rows:
        rows = first + tl.arange(0, TILE)
        at, has = rows[:, None] * C + c[None, :], (rows < n_rows)[:, None] & (c < C)[None, :]
        z = tl.load(x + at, has, 0.0).to(tl.float32)
        g = tl.load(grad + at, has, 0.0).to(tl.float32)
        standard, inverse, kept = _standardized(z, seed, rows, c, p, eps, C)
        standard = tl.where(has, standard, 0.0)
        grad_weight += g * standard
        grad_bias += g
        g *= scale
        g -= (tl.sum(g, 1)[:, None] + standard * tl.sum(g * standard, 1)[:, None]) / C
        tl.store(grad_x + at, through_activation(g * inverse * kept, z, "gelu"), has)
        first += TILE * tl.num_programs(0)
    own = parts + tl.program_id(0) * 2 * C + c
    tl.store(own, tl.sum(grad_weight, 0), c < C)
    tl.store(own + C, tl.sum(grad_bias, 0), c < C)
