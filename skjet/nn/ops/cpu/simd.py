"""Explicit float32 vectors for Numba, whose own vectoriser gives up on short, ragged loops.

LLVM maps a vector of any length onto whatever registers the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from skjet.nn.ops.cpu.compiling import inlined

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FUSE = ("contract",)
# Minimax polynomials, from the constant on: 2ˣ on [−½, ½], and log₂ Φ(x), weighted for x·Φ(x).
_POWER_OF_TWO = 1.0, 0.693146967, 0.240221195, 0.0555071328, 0.00967555192, 0.00132765019
_LOG2_TAIL = -0.9999992, 1.1511421, -0.45894558, 0.0531896, 0.007943496, 7.291717e-4, 2.868337e-5


class Vector(types.Type):
    def __init__(self, n: int) -> None:
        self.n = n
        super().__init__(f"Vector({n})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.n))


def _constant(value: Any, n: int, element: Any = _FLOAT) -> Any:
    return ir.Constant(ir.VectorType(element, n), value if isinstance(value, list) else [value] * n)


def _shuffle(builder: Any, v: Any, indices: Any) -> Any:
    return builder.shuffle_vector(v, v, _constant(list(indices), len(indices), _INT))


def _repeat(builder: Any, scalar: Any, n: int) -> Any:
    single = ir.Constant(ir.VectorType(scalar.type, 1), None)
    return _shuffle(builder, builder.insert_element(single, scalar, _INT(0)), [0] * n)


def _call(builder: Any, name: str, *args: Any) -> Any:
    kind = args[0].type
    signature = ir.FunctionType(kind, [kind] * len(args))
    name = f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    """A NaN in ``a`` stays, so that a diverged fit is noticed."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, n: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    start = builder.gep(data, [builder.mul(index, index.type(n))])
    return builder.bitcast(start, ir.VectorType(_FLOAT, n).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any, length: Any) -> Any:
    """Vector number ``index`` of a contiguous array, unchecked."""
    n = length.dtype.count

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], n)
        return builder.load(address, align=4, typ=ir.VectorType(_FLOAT, n))

    return Vector(n)(array, types.intp, length), code


@intrinsic
def store(_: Any, array: Any, index: Any, v: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], v.n), align=4)

    return types.none(array, types.intp, v), code


@intrinsic
def full(_: Any, value: Any, length: Any) -> Any:
    n = length.dtype.count
    return Vector(n)(types.float32, length), lambda c, builder, s, args: _repeat(
        builder, args[0], n
    )


@intrinsic
def tile(_: Any, v: Any, length: Any) -> Any:
    """``v`` over and over."""
    indices = [i % v.n for i in range(length.dtype.count)]
    return Vector(len(indices))(v, length), lambda c, builder, s, args: _shuffle(
        builder, args[0], indices
    )


def _fold(builder: Any, v: Any, n: int) -> Any:
    while (size := v.type.count) > n:
        pieces = next(p for p in range(2, size + 1) if size // n % p == 0)
        step = size // pieces
        v, *rest = (_shuffle(builder, v, range(i, i + step)) for i in range(0, size, step))
        for piece in rest:
            v = builder.fadd(v, piece, flags=_FUSE)
    return v


@intrinsic
def fold(_: Any, v: Any, length: Any) -> Any:
    """The sum of ``v``'s consecutive pieces of that length."""
    n = length.dtype.count
    return Vector(n)(v, length), lambda c, builder, s, args: _fold(builder, args[0], n)


@intrinsic
def total(_: Any, v: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_fold(builder, args[0], 1), _INT(0))

    return types.float32(v), code


def _polynomial(builder: Any, x: Any, coefficients: tuple[float, ...]) -> Any:
    result, *lower = (_constant(c, x.type.count) for c in reversed(coefficients))
    for coefficient in lower:
        result = _call(builder, "fmuladd", result, x, coefficient)
    return result


def _power_of_two(builder: Any, x: Any) -> Any:
    """For x above −126. Adding 1.5·2²³ rounds x into the lowest bits."""
    n = x.type.count
    shifted = builder.fadd(x, _constant(1.5 * 2**23 + 127, n))
    rest = builder.fsub(x, builder.fsub(shifted, _constant(1.5 * 2**23 + 127, n)))
    bits = builder.shl(builder.bitcast(shifted, ir.VectorType(_INT, n)), _constant(23, n, _INT))
    return builder.fmul(_polynomial(builder, rest, _POWER_OF_TWO), builder.bitcast(bits, x.type))


@intrinsic
def exp(_: Any, v: Any) -> Any:
    """eˣ for x ≤ 0, to 2e-7. It stops at e⁻⁶⁰, well clear of slow denormals."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = _larger(builder, args[0], _constant(-60.0, v.n))
        return _power_of_two(builder, builder.fmul(x, _constant(1 / math.log(2), v.n)))

    return v(v), code


@intrinsic
def _normal_tail(_: Any, v: Any) -> Any:
    """Φ(x) for x in [−6, 0]."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _power_of_two(builder, _polynomial(builder, args[0], _LOG2_TAIL))

    return v(v), code


def _uniform(builder: Any, first: Any, n: int) -> Any:
    x = _repeat(builder, builder.trunc(first, _INT), n)
    x = builder.add(x, _constant(list(range(n)), n, _INT))
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finaliser
        x = builder.xor(x, builder.lshr(x, _constant(shift, n, _INT)))
        x = builder.mul(x, _constant(multiplier, n, _INT))
    top = builder.sitofp(builder.lshr(x, _constant(8, n, _INT)), ir.VectorType(_FLOAT, n))
    return builder.fmul(top, _constant(2.0**-24, n))


@intrinsic
def uniform(_: Any, seed: Any, index: Any, length: Any) -> Any:
    """Vector number ``index`` of a random stream in [0, 1), hashed so that it can be replayed."""
    n = length.dtype.count

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _uniform(builder, builder.add(args[0], builder.mul(args[1], args[1].type(n))), n)

    return Vector(n)(types.intp, types.intp, length), code


def _binary(emit: Callable[[Any, Any, Any], Any], *operators: Callable) -> Any:
    """An operation on two vectors, or on a vector and a number."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        result = a if isinstance(a, Vector) else b
        kinds = [x if isinstance(x, Vector) else types.float32 for x in (a, b)]

        def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            a, b = (_repeat(builder, x, result.n) if x.type == _FLOAT else x for x in args)
            return emit(builder, a, b)

        return result(*kinds), code

    def select(a, b):  # type: ignore[no-untyped-def]  # Numba wants both signatures alike
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: operation(a, b)
        return None

    for function in operators:
        overload(function)(select)
    return operation


_binary(lambda builder, a, b: builder.fadd(a, b, flags=_FUSE), operator.add, operator.iadd)
_binary(lambda builder, a, b: builder.fsub(a, b, flags=_FUSE), operator.sub)
_binary(lambda builder, a, b: builder.fmul(a, b, flags=_FUSE), operator.mul)
_binary(lambda builder, a, b: builder.fdiv(a, b), operator.truediv)
maximum = _binary(_larger)
copysign = _binary(lambda builder, a, b: _call(builder, "copysign", a, b))
#: 1 where a ≥ b, otherwise 0.
at_least = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">=", a, b), a.type))


@inlined
def gelu(x: Any) -> Any:
    """x·Φ(x), to 2e-7, and its slope, which costs nothing where no branch uses it."""
    below = maximum(copysign(x, -1), -6)
    tail = _normal_tail(below)
    slope = 0.5 + copysign(0.5 - tail, x) + x * (0.3989422804 * exp(-0.5 * x * x))
    return maximum(x, 0) + below * tail, slope


@inlined
def sigmoid(x: Any) -> Any:
    small = exp(copysign(x, -1))  # which takes no positive argument
    return maximum(small, at_least(x, 0)) / (1 + small)
