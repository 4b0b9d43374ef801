"""Activations and dropout, for use within kernels."""

import triton
import triton.language as tl


@triton.jit
def activate(y, ACTIVATION: tl.constexpr):
    if ACTIVATION == "relu":
        y = tl.where(y < 0, 0.0, y)
    if ACTIVATION == "gelu":
        y *= 0.5 + 0.5 * tl.erf(y * 0.7071067811865476)
    return y


@triton.jit
def through_activation(grad, y, ACTIVATION: tl.constexpr):
    if ACTIVATION == "relu":
        grad = tl.where(y <= 0, 0.0, grad)
    if ACTIVATION == "gelu":
        density = 0.3989422804014327 * tl.exp(-0.5 * y * y)
        grad *= 0.5 + 0.5 * tl.erf(y * 0.7071067811865476) + y * density
    return grad


@triton.jit
def _scramble(x):
    """MurmurHash3's finaliser. Philox would cost more than the kernels that call this."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


@triton.jit
def row_keys(seed, rows):
    return _scramble(_scramble(rows.to(tl.uint32)) + tl.load(seed).to(tl.uint32))


@triton.jit
def dropout(keys, columns, p):
    """0 or 1 / (1 - p) for each value. It is a hash of the place, so no mask need be stored."""
    bits = _scramble(keys + columns.to(tl.uint32) * 0x9E3779B1)
    return tl.where((bits >> 8).to(tl.float32) >= p * 16777216.0, 1 / (1 - p), 0.0)
