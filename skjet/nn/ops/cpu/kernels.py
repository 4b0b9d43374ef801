"""Numba kernels for transformer blocks. Each call does one thread's share of the jets or rows.

Numba's cache follows this file alone: after editing ``simd.py``, touch this one too.
"""

from typing import Any

import numpy as np
from numba import njit

from skjet.nn.ops.cpu.compiling import kernel
from skjet.nn.ops.cpu.simd import (
    at_least,
    copysign,
    exp,
    fold,
    full,
    gelu,
    load,
    maximum,
    store,
    tile,
    total,
    uniform,
)

_inline = njit(inline="always", error_model="numpy")


@_inline
def _kept(seed: int, index: int, p: float, length: Any) -> Any:
    """Dropout's factor: 0 or 1 / (1 − p)."""
    return at_least(uniform(seed, index, length), p) * (1 / (1 - p))


@_inline
def _pair(i: int, j: int) -> int:
    """The place of a pair among its jet's, as in ``Packing.pairs``."""
    later = max(i, j)
    return (later * (later + 1) >> 1) + min(i, j)


@kernel
def attend(thread: int, threads: int, arguments: Any) -> None:
    """Rows of ``qkv`` are (3, head_dim, heads), so each lane of a short vector is one head."""
    qkv, bias, starts, pair_starts, p, seed, width, heads, output, peak, weight_sum = arguments
    logits = np.empty((np.diff(starts).max(), 2, peak.shape[1]), np.float32)
    for jet in range(thread, len(starts) - 1, threads):
        start, n, pairs = starts[jet], starts[jet + 1] - starts[jet], pair_starts[jet]
        # Two queries share each load of a key or value, which is what limits the speed.
        for a in range(0, n, 2):
            b = min(a + 1, n - 1)
            q_a, q_b = load(qkv, 3 * (start + a), width), load(qkv, 3 * (start + b), width)
            for j in range(n):
                key = load(qkv, 3 * (start + j) + 1, width)
                store(logits, 2 * j, fold(q_a * key, heads))
                store(logits, 2 * j + 1, fold(q_b * key, heads))
            for side, i in enumerate((a, b)):
                top, norm = full(-np.inf, heads), full(0, heads)
                for j in range(n):
                    logit = load(logits, 2 * j + side, heads)
                    if len(bias):
                        logit += load(bias, pairs + _pair(i, j), heads)
                    store(logits, 2 * j + side, logit)
                    top = maximum(top, logit)
                for j in range(n):
                    weight = exp(load(logits, 2 * j + side, heads) - top)
                    norm += weight
                    if p:
                        weight = weight * _kept(seed, 2 * pairs + i * n + j, p, heads)
                    store(logits, 2 * j + side, weight)
                store(peak, start + i, top)
                store(weight_sum, start + i, norm)
            sum_a, sum_b = full(0, width), full(0, width)
            for j in range(n):
                value = load(qkv, 3 * (start + j) + 2, width)
                sum_a += tile(load(logits, 2 * j, heads), width) * value
                sum_b += tile(load(logits, 2 * j + 1, heads), width) * value
            store(output, start + a, sum_a * tile(1 / load(weight_sum, start + a, heads), width))
            store(output, start + b, sum_b * tile(1 / load(weight_sum, start + b, heads), width))


@kernel
def attend_backward(thread: int, threads: int, arguments: Any) -> None:
    """The weights are recomputed. ``grad_qkv`` and ``grad_bias`` start at zero."""
    qkv, bias, starts, pair_starts, p, seed, width, heads, output, peak, weight_sum = arguments[:11]
    grad_output, grad_qkv, grad_bias = arguments[11:]
    weights = np.empty((np.diff(starts).max(), peak.shape[1]), np.float32)
    grads = np.empty_like(weights)
    for jet in range(thread, len(starts) - 1, threads):
        start, n, pairs = starts[jet], starts[jet + 1] - starts[jet], pair_starts[jet]
        for i in range(n):
            row = start + i
            q, incoming = load(qkv, 3 * row, width), load(grad_output, row, width)
            for j in range(n):
                store(weights, j, fold(q * load(qkv, 3 * (start + j) + 1, width), heads))
                store(grads, j, fold(incoming * load(qkv, 3 * (start + j) + 2, width), heads))
            top, inverse = load(peak, row, heads), 1 / load(weight_sum, row, heads)
            expected = fold(incoming * load(output, row, width), heads)
            for j in range(n):
                logit, pair = load(weights, j, heads), pairs + _pair(i, j)
                if len(bias):
                    logit += load(bias, pair, heads)
                weight = exp(logit - top) * inverse
                used = weight * _kept(seed, 2 * pairs + i * n + j, p, heads) if p else weight
                grad = used * load(grads, j, heads) - weight * expected
                store(weights, j, used)
                store(grads, j, grad)
                if len(bias):
                    store(grad_bias, pair, load(grad_bias, pair, heads) + grad)
            grad_q = full(0, width)
            for j in range(n):
                key, spread = 3 * (start + j) + 1, tile(load(grads, j, heads), width)
                grad_q += spread * load(qkv, key, width)
                store(grad_qkv, key, load(grad_qkv, key, width) + spread * q)
                share = tile(load(weights, j, heads), width) * incoming
                store(grad_qkv, key + 1, load(grad_qkv, key + 1, width) + share)
            store(grad_qkv, 3 * row, grad_q)


@kernel
def gelu_dropout_norm(thread: int, threads: int, arguments: Any) -> None:
    x, weight, bias, eps, p, seed, length, output, mean, inverse_std = arguments
    parts, size = x.shape[1] // length.itemsize, x.shape[1]
    for row in range(len(x) * thread // threads, len(x) * (thread + 1) // threads):
        first, sums, squares = row * parts, full(0, length), full(0, length)
        for at in range(first, first + parts):
            h = gelu(load(x, at, length))[0]
            h = h * _kept(seed, at, p, length) if p else h
            store(output, at, h)
            sums += h
        mean[row] = centre = total(sums) / size
        for at in range(first, first + parts):
            deviation = load(output, at, length) - centre
            squares += deviation * deviation
        inverse_std[row] = scale = 1 / np.sqrt(total(squares) / size + eps)
        for part in range(parts):
            unit = (load(output, first + part, length) - centre) * scale
            store(
                output, first + part, unit * load(weight, part, length) + load(bias, part, length)
            )


@kernel
def gelu_dropout_norm_backward(thread: int, threads: int, arguments: Any) -> None:
    """``grad_affine`` is (threads, 2, channels) and starts at zero.

    ``grad_output`` is overwritten with the forward pass's output, for the next layer's gradient.
    """
    x, weight, bias, p, seed, length, mean, inverse_std, grad_output, grad_x, grad_affine = (
        arguments
    )
    parts, size = x.shape[1] // length.itemsize, x.shape[1]
    units = np.empty(size, np.float32)
    grad_weight, grad_bias = grad_affine[thread, 0], grad_affine[thread, 1]
    for row in range(len(x) * thread // threads, len(x) * (thread + 1) // threads):
        first, centre, scale = row * parts, mean[row], inverse_std[row]
        sums, products = full(0, length), full(0, length)
        for part in range(parts):
            h, slope = gelu(load(x, first + part, length))
            kept = _kept(seed, first + part, p, length) if p else full(1, length)
            unit, grad = (h * kept - centre) * scale, load(grad_output, first + part, length)
            store(units, part, unit)
            store(grad_x, first + part, slope * kept * scale)
            store(grad_weight, part, load(grad_weight, part, length) + grad * unit)
            store(grad_bias, part, load(grad_bias, part, length) + grad)
            grad = grad * load(weight, part, length)
            sums += grad
            products += grad * unit
        offset, tilt = total(sums) / size, total(products) / size
        for part in range(parts):
            grad = load(grad_output, first + part, length) * load(weight, part, length)
            unit = load(units, part, length)
            grad = grad - offset - unit * tilt
            store(
                grad_output,
                first + part,
                unit * load(weight, part, length) + load(bias, part, length),
            )
            store(grad_x, first + part, grad * load(grad_x, first + part, length))


@_inline
def _silu(x: Any) -> Any:
    """x·σ(x) and its slope. ``exp`` takes no positive argument."""
    small = exp(copysign(x, -1))
    sigmoid = maximum(small, at_least(x, 0)) / (1 + small)
    return x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))


@kernel
def gate_dropout(thread: int, threads: int, arguments: Any) -> None:
    gates, values, p, seed, length, output = arguments
    parts = gates.size // length.itemsize
    for at in range(parts * thread // threads, parts * (thread + 1) // threads):
        h = _silu(load(gates, at, length))[0] * load(values, at, length)
        store(output, at, h * _kept(seed, at, p, length) if p else h)


@kernel
def gate_dropout_backward(thread: int, threads: int, arguments: Any) -> None:
    """``grad_output`` is overwritten with the forward pass's output."""
    gates, values, p, seed, length, grad_output, grad_gates, grad_values = arguments
    parts = gates.size // length.itemsize
    for at in range(parts * thread // threads, parts * (thread + 1) // threads):
        gate, slope = _silu(load(gates, at, length))
        kept = _kept(seed, at, p, length) if p else full(1, length)
        value, grad = load(values, at, length), load(grad_output, at, length) * kept
        store(grad_gates, at, grad * value * slope)
        store(grad_values, at, grad * gate)
        store(grad_output, at, gate * value * kept)


@kernel
def rms_norm(thread: int, threads: int, arguments: Any) -> None:
    x, weight, eps, length, output, inverse_rms = arguments
    parts, size = x.shape[1] // length.itemsize, x.shape[1]
    for row in range(len(x) * thread // threads, len(x) * (thread + 1) // threads):
        first, squares = row * parts, full(0, length)
        for at in range(first, first + parts):
            squares += load(x, at, length) * load(x, at, length)
        inverse_rms[row] = scale = 1 / np.sqrt(total(squares) / size + eps)
        for part in range(parts):
            unit = load(x, first + part, length) * scale
            store(output, first + part, unit * load(weight, part, length))


@kernel
def rms_norm_backward(thread: int, threads: int, arguments: Any) -> None:
    """``grad_weights`` is (threads, channels) and starts at zero."""
    x, weight, inverse_rms, length, grad_output, grad_x, grad_weights = arguments
    parts, size, grad_weight = x.shape[1] // length.itemsize, x.shape[1], grad_weights[thread]
    for row in range(len(x) * thread // threads, len(x) * (thread + 1) // threads):
        first, scale, products = row * parts, inverse_rms[row], full(0, length)
        for part in range(parts):
            share = load(grad_output, first + part, length) * load(x, first + part, length) * scale
            store(grad_weight, part, load(grad_weight, part, length) + share)
            products += share * load(weight, part, length)
        tilt = total(products) / size * scale
        for part in range(parts):
            grad = load(grad_output, first + part, length) * load(weight, part, length)
            store(grad_x, first + part, (grad - load(x, first + part, length) * tilt) * scale)


@kernel
def drop(thread: int, threads: int, arguments: Any) -> None:
    x, p, seed, length, output = arguments
    parts = x.size // length.itemsize
    for at in range(parts * thread // threads, parts * (thread + 1) // threads):
        store(output, at, load(x, at, length) * _kept(seed, at, p, length))
