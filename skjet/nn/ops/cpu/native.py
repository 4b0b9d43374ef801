"""Vectors of the processor's own length, read and written by address.

An address is an integer that counts floats, so ``x + 5`` is that of ``x[5]``; 0 is no array.
A row's last vector is masked, so one compiled kernel serves every width. Nothing checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from skjet.nn.ops.cpu.compiling import inlined
from skjet.nn.ops.cpu.simd import Vector, _constant, _repeat, _shuffle, _uniform, at_least, uniform

#: What Numba compiles for, which ``NUMBA_CPU_FEATURES`` can narrow.
FEATURES = frozenset(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
LANES = 16 if "+avx512f" in FEATURES else 8
HAS_BFLOAT16 = {"+avx512f", "+avx512bf16"} <= FEATURES

FLOAT, _INT = ir.FloatType(), ir.IntType(32)
VECTOR, _NATIVE = ir.VectorType(FLOAT, LANES), Vector(LANES)

#: A long formula keeps the processor busy only if it is worked out for several vectors at once.
BUNDLE = 4
#: Lengths, as ``simd``'s functions take them.
ONE, BUNDLED = (np.zeros(1, f"S{n}") for n in (LANES, BUNDLE * LANES))


class _BFloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat16(), 2 * LANES)


def _intrinsic_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [x.type for x in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def emit_pointer(builder: Any, address: Any, kind: Any = VECTOR) -> Any:
    return builder.inttoptr(builder.shl(address, address.type(2)), kind.as_pointer())


def _places(builder: Any, first: Any, step: Any, n: int) -> list[Any]:
    return [builder.add(first, builder.mul(step, step.type(i))) for i in range(n)]


def _first_lanes(builder: Any, count: Any) -> Any:
    """For a count that fits 32 bits, as a row's length does."""
    lanes = _constant(list(range(LANES)), LANES, _INT)
    return builder.icmp_signed("<", lanes, _repeat(builder, builder.trunc(count, _INT), LANES))


def emit_read(builder: Any, address: Any, count: Any = None) -> Any:
    pointer = emit_pointer(builder, address)
    if count is None:
        return builder.load(pointer, align=4, typ=VECTOR)
    # Without AVX-512 a mask is slow, so only a partial vector gets one.
    result = cgutils.alloca_once(builder, VECTOR)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as (
        whole,
        part,
    ):
        with whole:
            builder.store(emit_read(builder, address), result)
        with part:
            masked = pointer, _INT(4), _first_lanes(builder, count), _constant(0.0, LANES)
            name = f"llvm.masked.load.v{LANES}f32.p0"
            builder.store(_intrinsic_call(builder, name, VECTOR, *masked), result)
    return builder.load(result, typ=VECTOR)


def emit_write(builder: Any, address: Any, v: Any, count: Any = None) -> None:
    pointer = emit_pointer(builder, address)
    if count is None:
        builder.store(v, pointer, align=4)
        return
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as (
        whole,
        part,
    ):
        with whole:
            emit_write(builder, address, v)
        with part:
            masked = v, pointer, _INT(4), _first_lanes(builder, count)
            _intrinsic_call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *masked)


def emit_pair_products(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """``sums`` plus the two products in each lane of ``a`` and ``b``, as from :func:`paired`."""
    a, b = (builder.bitcast(x, _PAIRS) for x in (a, b))
    return _intrinsic_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, sums, a, b)


@intrinsic
def read(_: Any, address: Any, count: Any = None) -> Any:
    """A vector. With a ``count``, only that many lanes are read, and the others are zero."""
    counted = isinstance(count, types.Integer)

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_read(builder, *args[: 1 + counted])

    return _NATIVE(types.intp, types.intp if counted else types.Omitted(None)), code


@intrinsic
def write(_: Any, address: Any, v: Any, count: Any = None) -> Any:
    counted = isinstance(count, types.Integer)

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_write(builder, *args[: 2 + counted])

    return types.none(types.intp, _NATIVE, types.intp if counted else types.Omitted(None)), code


@intrinsic
def read_bundle(_: Any, address: Any, step: Any) -> Any:
    """``BUNDLE`` vectors that lie ``step`` apart, as one."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [emit_read(builder, place) for place in _places(builder, args[0], args[1], BUNDLE)]
        while len(parts) > 1:
            order = _constant(list(range(n := 2 * parts[0].type.count)), n, _INT)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [builder.shuffle_vector(a, b, order) for a, b in pairs]
        return parts[0]

    return Vector(BUNDLE * LANES)(types.intp, types.intp), code


@intrinsic
def write_bundle(_: Any, address: Any, step: Any, v: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, place in enumerate(_places(builder, args[0], args[1], BUNDLE)):
            emit_write(
                builder, place, _shuffle(builder, args[2], range(i * LANES, (i + 1) * LANES))
            )

    return types.none(types.intp, types.intp, Vector(BUNDLE * LANES)), code


@intrinsic
def peek(_: Any, address: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_pointer(builder, args[0], FLOAT), typ=FLOAT)

    return types.float32(types.intp), code


@intrinsic
def poke(_: Any, address: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], emit_pointer(builder, args[0], FLOAT))

    return types.none(types.intp, types.float32), code


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to fetch a line into the second-level cache. Any address is safe."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arguments = emit_pointer(builder, args[0], FLOAT), _INT(0), _INT(2), _INT(1)
        _intrinsic_call(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)

    return types.none(types.intp), code


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return _NATIVE(types.float32), lambda c, builder, s, args: _repeat(builder, args[0], LANES)


@intrinsic
def leading(_: Any, v: Any, count: Any) -> Any:
    """The first lanes of ``v``, and zeros."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_first_lanes(builder, args[1]), args[0], _constant(0.0, LANES))

    return _NATIVE(_NATIVE, types.intp), code


@intrinsic
def where_less(_: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    """``x`` in the lanes where ``a < b``, and ``y`` in the others."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return _NATIVE(_NATIVE, _NATIVE, _NATIVE, _NATIVE), code


@intrinsic
def draws(_: Any, first: Any) -> Any:
    """Numbers from ``first`` on of a random stream in [0, 1). Add a seed to ``first``."""
    return _NATIVE(types.intp), lambda c, builder, s, args: _uniform(builder, args[0], LANES)


@intrinsic
def paired(_: Any, a: Any, b: Any) -> Any:
    """In each lane, both rounded to bfloat16. It needs ``HAS_BFLOAT16``."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not HAS_BFLOAT16:
            return _constant(float("nan"), LANES)
        both = _intrinsic_call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _PAIRS, *args)
        words = builder.bitcast(both, ir.VectorType(ir.IntType(16), 2 * LANES))
        order = [lane + side * LANES for lane in range(LANES) for side in range(2)]
        return builder.bitcast(_shuffle(builder, words, order), VECTOR)

    return _NATIVE(_NATIVE, _NATIVE), code


@intrinsic
def transpose_square(_: Any, address: Any, step: Any) -> Any:
    """In place, ``LANES`` vectors that lie ``step`` apart."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = _places(builder, args[0], args[1], LANES)
        rows, half = [emit_read(builder, place) for place in places], LANES // 2
        zipped = [lane + side * LANES for lane in range(LANES) for side in range(2)]
        orders = [_constant(part, LANES, _INT) for part in (zipped[:LANES], zipped[LANES:])]
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in orders]
        for place, row in zip(places, rows, strict=True):
            emit_write(builder, place, row)

    return types.none(types.intp, types.intp), code


@inlined
def add_to(address: int, v: Any, count: int) -> None:
    write(address, read(address, count) + v, count)


@inlined
def kept(first: int, p: float) -> Any:
    """Dropout's factors, 0 or 1 / (1 − p), from place ``first`` of :func:`draws` on."""
    return at_least(draws(first), p) * (1 / (1 - p))


@inlined
def kept_bundle(first: int, p: float) -> Any:
    return at_least(uniform(first, 0, BUNDLED), p) * (1 / (1 - p))
