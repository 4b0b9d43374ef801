"""Linear-norm-activation layers, of which only the linear layers' outputs ``z`` are stored.

Whoever reads a ``z`` applies its norm and activation, and whoever writes one takes its moments.
A ``norm`` is ``(5, C)``: mean, 1 / deviation, weight, bias and unbiased variance.

With ``neighbors``, the first ``z`` is not stored either. It is ``(particles, 2 C)``, and an edge's
row is the left half of its centre plus the right half of its neighbour. ``K`` rows make one result.

Backwards, ``grad`` is the gradient of a norm's output, or for the ``LAST`` layer that of the
result. Its ``sums`` over rows, ``(2, C)``, are the gradients of the norm's bias and weight.
"""

import triton
import triton.language as tl

from skjet.nn.ops.gpu.kernels.elementwise import activate, through_activation


@triton.jit
def _place(C: tl.constexpr, TILE: tl.constexpr, TILE_C: tl.constexpr):
    """This program's tile of rows, its rows and its columns. Those of one row run together."""
    ACROSS: tl.constexpr = (C + TILE_C - 1) // TILE_C
    tile = (tl.program_id(0) // ACROSS).to(tl.int64)
    c = tl.program_id(0) % ACROSS * TILE_C + tl.arange(0, TILE_C)
    return tile, tile * TILE + tl.arange(0, TILE), c


@triton.jit
def _read(z, neighbors, rows, c, n_rows, C: tl.constexpr, K: tl.constexpr):
    has = (rows < n_rows)[:, None] & (c < C)[None, :]
    if neighbors is None:
        values = tl.load(z + rows[:, None] * C + c[None, :], has, 0.0).to(tl.float32)
    else:
        j = tl.load(neighbors + rows, rows < n_rows, 0)[:, None]
        own = tl.load(z + (rows // K)[:, None] * (2 * C) + c[None, :], has, 0.0)
        other = tl.load(z + j * (2 * C) + C + c[None, :], has & (j * K < n_rows), 0.0)
        values = own.to(tl.float32) + other.to(tl.float32)
    return values


@triton.jit
def _normalize(values, norm, c, C: tl.constexpr):
    """Standardised values, and the norm's output. Both are 0 in columns past the last."""
    at, has = norm + c[None, :], c[None, :] < C
    standard = (values - tl.load(at, has, 0.0)) * tl.load(at + C, has, 0.0)
    return standard, standard * tl.load(at + 2 * C, has, 0.0) + tl.load(at + 3 * C, has, 0.0)


@triton.jit
def _store_two(parts, tile, c, first, second, C: tl.constexpr):
    tl.store(parts + tile * (2 * C) + c, first, c < C)
    tl.store(parts + tile * (2 * C) + C + c, second, c < C)


@triton.jit
def _store_moments(parts, values, tile, rows, c, n_rows, C: tl.constexpr, TILE: tl.constexpr):
    """The tile's mean, and the squares around it: plain squares would cancel."""
    has = (rows < n_rows)[:, None]
    mean = tl.sum(tl.where(has, values, 0.0), 0) / tl.minimum(n_rows - tile * TILE, TILE)
    centred = tl.where(has, values - mean[None, :], 0.0)
    _store_two(parts, tile, c, mean, tl.sum(centred * centred, 0), C)


@triton.jit(do_not_specialize=["n_rows"])
def moments(
    z,
    neighbors,
    parts,  # (tiles, 2, C)
    n_rows,
    C: tl.constexpr,
    K: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
):
    tile, rows, c = _place(C, TILE, TILE_C)
    values = _read(z, neighbors, rows, c, n_rows, C, K)
    _store_moments(parts, values, tile, rows, c, n_rows, C, TILE)


@triton.jit(do_not_specialize=["n_rows"])
def merge_moments(
    parts,
    weight,
    bias,
    norm,
    n_rows,
    eps,
    C: tl.constexpr,
    TILE: tl.constexpr,
    TILE_PARTS: tl.constexpr,
    TILE_C: tl.constexpr,
):
    c = tl.program_id(0) * TILE_C + tl.arange(0, TILE_C)
    guess = tl.load(parts + c, c < C, 0.0)  # the first tile's mean, so that little cancels
    total = tl.full((TILE_PARTS, TILE_C), 0, tl.float32)
    squares = tl.full((TILE_PARTS, TILE_C), 0, tl.float32)
    first = 0
    while first * TILE < n_rows:
        tile = (first + tl.arange(0, TILE_PARTS)[:, None]).to(tl.int64)
        n = tl.maximum(tl.minimum(n_rows - tile * TILE, TILE), 0).to(tl.float32)
        at, has = parts + tile * (2 * C) + c[None, :], (n > 0) & (c < C)[None, :]
        offset = tl.load(at, has, 0.0) - guess[None, :]
        total += n * offset
        squares += tl.load(at + C, has, 0.0) + n * offset * offset
        first += TILE_PARTS
    shift = tl.sum(total, 0) / n_rows
    variance = tl.sum(squares, 0) / n_rows - shift * shift
    variance = tl.where(variance < 0, 0.0, variance)
    tl.store(norm + c, guess + shift, c < C)
    tl.store(norm + C + c, 1 / tl.sqrt(variance + eps), c < C)
    tl.store(norm + 2 * C + c, tl.load(weight + c, c < C), c < C)
    tl.store(norm + 3 * C + c, tl.load(bias + c, c < C), c < C)
    tl.store(norm + 4 * C + c, variance * n_rows / (n_rows - 1), c < C)


@triton.jit(do_not_specialize=["n_rows"])
def layer(
    z,
    neighbors,
    norm,
    weight,  # (AFTER, C)
    out,  # (rows, AFTER)
    parts,  # None where the norms are fixed
    n_rows,
    C: tl.constexpr,
    AFTER: tl.constexpr,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
    TILE_AFTER: tl.constexpr,
    PRECISION: tl.constexpr,
):
    tile, rows, after = _place(AFTER, TILE, TILE_AFTER)
    result = tl.full((TILE, TILE_AFTER), 0, tl.float32)
    for first in range(0, C, TILE_C):
        c = first + tl.arange(0, TILE_C)
        _, y = _normalize(_read(z, neighbors, rows, c, n_rows, C, K), norm, c, C)
        has = (c < C)[:, None] & (after < AFTER)[None, :]
        w = tl.load(weight + after[None, :] * C + c[:, None], has, 0.0)
        result = tl.dot(activate(y, ACTIVATION).to(w.dtype), w, result, input_precision=PRECISION)
    stored = result.to(out.dtype.element_ty)
    has_result = (rows < n_rows)[:, None] & (after < AFTER)[None, :]
    tl.store(out + rows[:, None] * AFTER + after[None, :], stored, has_result)
    if parts is not None:
        _store_moments(parts, stored.to(tl.float32), tile, rows, after, n_rows, AFTER, TILE)


@triton.jit(do_not_specialize=["n_rows"])
def finish(
    z,
    neighbors,
    norm,
    out,  # (rows / K, C)
    n_rows,
    C: tl.constexpr,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
):
    _tile, items, c = _place(C, TILE, TILE_C)
    total = tl.full((TILE, TILE_C), 0, tl.float32)
    for place in range(K):
        values = _read(z, neighbors, items * K + place, c, n_rows, C, K)
        total += activate(_normalize(values, norm, c, C)[1], ACTIVATION)
    has = (items * K < n_rows)[:, None] & (c < C)[None, :]
    tl.store(out + items[:, None] * C + c[None, :], total / K, has)


@triton.jit
def _read_gradient(
    grad,
    y,
    rows,
    c,
    n_rows,
    C: tl.constexpr,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    LAST: tl.constexpr,
):
    if LAST:
        values = _read(grad, None, rows // K, c, n_rows // K, C, K) * (1 / K)
        values = through_activation(values, y, ACTIVATION)
    else:
        values = _read(grad, None, rows, c, n_rows, C, K)
    return values


@triton.jit
def _z_gradient(
    z,
    neighbors,
    norm,
    grad,
    sums,  # None where the norms are fixed
    rows,
    c,
    n_rows,
    C: tl.constexpr,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    LAST: tl.constexpr,
):
    standard, y = _normalize(_read(z, neighbors, rows, c, n_rows, C, K), norm, c, C)
    values = _read_gradient(grad, y, rows, c, n_rows, C, K, ACTIVATION, LAST)
    if sums is not None:
        mean, trend = tl.load(sums + c, c < C, 0.0), tl.load(sums + C + c, c < C, 0.0)
        values -= (mean / n_rows)[None, :] + standard * (trend / n_rows)[None, :]
    scale = tl.load(norm + C + c, c < C, 0.0) * tl.load(norm + 2 * C + c, c < C, 0.0)
    return tl.where((rows < n_rows)[:, None], values * scale[None, :], 0.0)


@triton.jit(do_not_specialize=["n_rows"])
def finish_backward(
    z,
    neighbors,
    norm,
    grad,
    parts,
    n_rows,
    C: tl.constexpr,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
):
    tile, rows, c = _place(C, TILE, TILE_C)
    standard, y = _normalize(_read(z, neighbors, rows, c, n_rows, C, K), norm, c, C)
    values = _read_gradient(grad, y, rows, c, n_rows, C, K, ACTIVATION, True)
    _store_two(parts, tile, c, tl.sum(values, 0), tl.sum(values * standard, 0), C)


@triton.jit(do_not_specialize=["n_rows"])
def layer_backward(
    z,
    neighbors,
    norm,
    z_after,
    norm_after,
    grad_after,
    sums_after,
    weight,
    grad,  # (rows, C)
    parts,
    n_rows,
    C: tl.constexpr,
    AFTER: tl.constexpr,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ACTIVATION_AFTER: tl.constexpr,
    LAST: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
    TILE_AFTER: tl.constexpr,
    PRECISION: tl.constexpr,
):
    tile, rows, c = _place(C, TILE, TILE_C)
    values = tl.full((TILE, TILE_C), 0, tl.float32)
    for first in range(0, AFTER, TILE_AFTER):
        after = first + tl.arange(0, TILE_AFTER)
        slope = _z_gradient(
            z_after, None, norm_after, grad_after, sums_after, rows, after, n_rows,
            AFTER, K, ACTIVATION_AFTER, LAST,
        )  # fmt: skip
        has = (after < AFTER)[:, None] & (c < C)[None, :]
        w = tl.load(weight + after[:, None] * C + c[None, :], has, 0.0)
        values = tl.dot(slope.to(w.dtype), w, values, input_precision=PRECISION)
    standard, y = _normalize(_read(z, neighbors, rows, c, n_rows, C, K), norm, c, C)
    stored = through_activation(values, y, ACTIVATION).to(grad.dtype.element_ty)
    has_result = (rows < n_rows)[:, None] & (c < C)[None, :]
    tl.store(grad + rows[:, None] * C + c[None, :], stored, has_result)
    values = stored.to(tl.float32)
    _store_two(parts, tile, c, tl.sum(values, 0), tl.sum(values * standard, 0), C)


@triton.jit(do_not_specialize=["n_rows"])
def weight_backward(
    z,
    neighbors,
    norm,
    z_after,
    norm_after,
    grad_after,
    sums_after,
    parts,  # (shares of the rows, AFTER, C)
    n_rows,
    C: tl.constexpr,
    AFTER: tl.constexpr,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ACTIVATION_AFTER: tl.constexpr,
    LAST: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
    TILE_AFTER: tl.constexpr,
    PRECISION: tl.constexpr,
):
    c = tl.program_id(0) * TILE_C + tl.arange(0, TILE_C)
    after = tl.program_id(1) * TILE_AFTER + tl.arange(0, TILE_AFTER)
    share = tl.program_id(2).to(tl.int64)
    total = tl.full((TILE_AFTER, TILE_C), 0, tl.float32)
    first = share * TILE
    while first < n_rows:
        rows = first + tl.arange(0, TILE)
        slope = _z_gradient(
            z_after, None, norm_after, grad_after, sums_after, rows, after, n_rows,
            AFTER, K, ACTIVATION_AFTER, LAST,
        ).to(z_after.dtype.element_ty)  # fmt: skip
        _, y = _normalize(_read(z, neighbors, rows, c, n_rows, C, K), norm, c, C)
        x = activate(y, ACTIVATION).to(slope.dtype)
        total = tl.dot(tl.trans(slope), x, total, input_precision=PRECISION)
        first += TILE * tl.num_programs(2)
    has = (after < AFTER)[:, None] & (c < C)[None, :]
    tl.store(parts + share * AFTER * C + after[:, None] * C + c[None, :], total, has)


@triton.jit(do_not_specialize=["n_rows"])
def input_backward(
    z,
    neighbors,
    norm,
    grad,
    sums,
    order,  # the edges, sorted by neighbour
    bounds,  # (particles + 1,) where those of each neighbour begin
    out,  # as z
    n_rows,
    C: tl.constexpr,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    LAST: tl.constexpr,
    TILE: tl.constexpr,
    TILE_C: tl.constexpr,
):
    _tile, items, c = _place(C, TILE, TILE_C)
    exists = items * K < n_rows
    has = exists[:, None] & (c < C)[None, :]
    total = tl.full((TILE, TILE_C), 0, tl.float32)
    for place in range(K):
        total += _z_gradient(
            z, neighbors, norm, grad, sums, items * K + place, c, n_rows, C, K, ACTIVATION, LAST
        )
    if neighbors is None:
        tl.store(out + items[:, None] * C + c[None, :], total, has)
    else:
        at = out + items[:, None] * (2 * C) + c[None, :]
        tl.store(at, total, has)
        start = tl.load(bounds + items, exists, 0)
        n = (tl.load(bounds + items + 1, exists, 0) - start).to(tl.int32)
        total = tl.full((TILE, TILE_C), 0, tl.float32)
        most = tl.max(n, 0)
        taken = 0
        while taken < most:
            rows = tl.where(taken < n, tl.load(order + start + taken, taken < n, 0), n_rows)
            total += _z_gradient(
                z, neighbors, norm, grad, sums, rows, c, n_rows, C, K, ACTIVATION, LAST
            )
            taken += 1
        tl.store(at + C, total, has)
