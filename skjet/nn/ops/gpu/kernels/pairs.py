"""The formulas of :mod:`skjet.physics.pairs`.

Differences that cancel are taken in float64. Roots, ratios and logarithms, which are slow in
float64 on most GPUs, need only float32.
"""

import math

import triton
import triton.language as tl

from skjet.physics.pairs import FLOOR

_FLOOR, _TAU = tl.constexpr(FLOOR), tl.constexpr(math.tau)


@triton.jit
def _ln(x):
    return tl.log(tl.where(x < _FLOOR, _FLOOR, x))


@triton.jit
def _both(a, b, VARIABLE: tl.constexpr):
    return tl.load(a + VARIABLE), tl.load(b + VARIABLE)


@triton.jit
def _put(out, values, has, COLUMN: tl.constexpr):
    if COLUMN is not None:
        tl.store(out + COLUMN, values, has)


@triton.jit(do_not_specialize=["n_pairs"])
def features(
    particles,  # (particles, 9) in float64: px, py, pz, E, pt, p, rapidity, phi, mass2
    first,
    second,
    out,  # (pairs, N_FEATURES)
    n_pairs,
    N_FEATURES: tl.constexpr,
    TILE: tl.constexpr,
    ln_kt: tl.constexpr,  # each feature's column, or None; the compiler drops what is not stored
    ln_z: tl.constexpr,
    ln_delta: tl.constexpr,
    ln_m2: tl.constexpr,
    noisy_ln_m2: tl.constexpr,
    cos_angle: tl.constexpr,
    sin_angle: tl.constexpr,
    ln_kt_ee: tl.constexpr,
    ln_z_ee: tl.constexpr,
    ln_jade: tl.constexpr,
):
    pair = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    has = pair < n_pairs
    i, j = tl.load(first + pair, has, 0), tl.load(second + pair, has, 0)
    a, b = particles + 9 * i, particles + 9 * j
    out += pair * N_FEATURES
    ax, bx = _both(a, b, 0)
    ay, by = _both(a, b, 1)
    az, bz = _both(a, b, 2)
    a_energy, b_energy = _both(a, b, 3)
    a_pt, b_pt = _both(a, b, 4)
    a_p, b_p = _both(a, b, 5)
    a_rapidity, b_rapidity = _both(a, b, 6)
    a_phi, b_phi = _both(a, b, 7)
    a_mass2, b_mass2 = _both(a, b, 8)

    turn = tl.abs(a_phi - b_phi)
    turn = tl.minimum(turn, tl.full((TILE,), _TAU, tl.float64) - turn).to(tl.float32)
    gap = (a_rapidity - b_rapidity).to(tl.float32)
    delta = tl.sqrt(gap * gap + turn * turn)
    softer = tl.minimum(a_pt, b_pt).to(tl.float32)
    dot = ax * bx + ay * by + az * bz
    _put(out, _ln(softer * delta), has, ln_kt)
    _put(out, _ln(softer / (a_pt + b_pt).to(tl.float32)), has, ln_z)
    _put(out, _ln(delta), has, ln_delta)
    mass2 = (a_mass2 + b_mass2 + 2 * (a_energy * b_energy - dot)).to(tl.float32)
    _put(out, _ln(tl.where(i == j, 0.0, mass2)), has, ln_m2)
    _put(out, _ln(mass2), has, noisy_ln_m2)

    norm = (a_p * b_p).to(tl.float32)
    x = (ay * bz - az * by).to(tl.float32) / norm
    y = (az * bx - ax * bz).to(tl.float32) / norm
    z = (ax * by - ay * bx).to(tl.float32) / norm
    sine = tl.minimum(tl.sqrt(x * x + y * y + z * z), 1.0)
    versine = tl.minimum(tl.maximum((a_p * b_p - dot).to(tl.float32) / norm, 0.0), 2.0)
    slower = tl.minimum(a_p, b_p).to(tl.float32)
    _put(out, 1 - versine, has, cos_angle)
    _put(out, sine, has, sin_angle)
    _put(out, _ln(slower * sine), has, ln_kt_ee)
    _put(out, _ln(slower / (a_p + b_p).to(tl.float32)), has, ln_z_ee)
    _put(out, _ln((a_energy * b_energy).to(tl.float32) * versine), has, ln_jade)
