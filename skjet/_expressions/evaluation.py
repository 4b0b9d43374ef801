"""The meaning of a tree, which is the same for arrays and tensors.

All arithmetic is on floats, so that nothing wraps around or is rounded to an integer. Integers
are held in float64, where they are exact below ``MAX_WHOLE``, and are refused from there on.
"""

import math
import operator
import sys
from dataclasses import dataclass
from enum import Enum
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from skjet._expressions import arrays, lists
from skjet._expressions.functions import KEEP_WHOLE
from skjet._expressions.tree import (
    Across,
    Call,
    Comparison,
    Constant,
    Logic,
    Membership,
    Node,
    Reduction,
)

MAX_WHOLE = 2**53
_FLOAT32 = np.finfo(np.float32)
_FLOAT32_RANGE = (float(_FLOAT32.tiny), float(_FLOAT32.max))
_PAIRWISE = {"sum": "add", "mean": "add", "prod": "multiply", "min": "minimum", "max": "maximum"}
_BEATS = {"argmin": operator.lt, "argmax": operator.gt}


class Kind(Enum):
    CONDITION = "b"
    WHOLE = "i"
    REAL = "f"
    TEXT = "U"


_KIND_OF_CONSTANT = {bool: Kind.CONDITION, int: Kind.WHOLE, float: Kind.REAL, str: Kind.TEXT}


@dataclass(frozen=True)
class Value:
    data: Any  # a Python scalar for a constant
    kind: Kind
    text: str

    @property
    def is_constant(self) -> bool:
        return type(self.data) in _KIND_OF_CONSTANT

    @property
    def needs_float64(self) -> bool:
        if not self.is_constant:
            return self.data.dtype.itemsize == 8
        low, high = _FLOAT32_RANGE
        return 0 < abs(self.data) < low or high < abs(self.data) < math.inf


def evaluate(root: Node, variables: dict[str, Any], conditions_count: bool = True) -> Any:
    leaves = {}
    for text, leaf in {leaf.text: leaf for leaf in root.leaves()}.items():
        if isinstance(leaf, Reduction):
            operand = evaluate(leaf.operands[0], variables, conditions_count)
            leaves[text] = lists.reduced(leaf.function, operand, text)
        else:
            leaves[text] = variables[text]
    return _elementwise(root, leaves, conditions_count)


def _elementwise(root: Node, variables: dict[str, Any], conditions_count: bool) -> Any:
    if any(map(lists.is_jagged, variables.values())):
        offsets, flat = lists.flattened(variables)
        return lists.unflattened(offsets, _elementwise(root, flat, conditions_count))
    torch = sys.modules.get("torch")
    are_tensors = {torch is not None and torch.is_tensor(x) for x in variables.values()}
    if len(are_tensors) > 1:
        raise ValueError("some variables are tensors and some are not. Give one kind.")
    backend: Any = arrays
    if True in are_tensors:
        from skjet._expressions import tensors  # which imports torch

        backend = tensors
    with np.errstate(all="ignore"):
        result = _Evaluator(backend, variables, conditions_count).value(root)
    return backend.cast(result.data, "int64") if result.kind is Kind.WHOLE else result.data


def fold(node: Node) -> Any:
    """The value of a tree without variables, as a Python scalar."""
    return np.asarray(evaluate(node, {})).item()


class _Evaluator:
    def __init__(self, backend: Any, variables: dict[str, Any], conditions_count: bool) -> None:
        self.backend, self.conditions_count = backend, conditions_count
        self.variables = {name: self._variable(name, x) for name, x in variables.items()}
        self.example = next((x.data for x in self.variables.values()), None)
        backend.check_shapes({name: x.data for name, x in self.variables.items()})

    def _variable(self, name: str, given: Any) -> Value:
        data, kind = self.backend.convert(given, name)
        return self._exact(Value(data, Kind(kind), name))

    def value(self, node: Node) -> Value:
        match node:
            case Constant(value=value):
                return Value(value, _KIND_OF_CONSTANT[type(value)], node.text)
            case Call():
                return self._exact(self._call(node, [self.value(x) for x in node.operands]))
            case Across():
                return self._exact(self._across(node, [self.value(x) for x in node.operands]))
            case Comparison():
                pairs = zip(node.relations, pairwise(map(self.value, node.operands)), strict=True)
                data = reduce(operator.and_, (self._compare(name, *pair) for name, pair in pairs))
            case Membership():
                x, *choices = map(self.value, node.operands)
                data = reduce(operator.or_, (self._compare("equal", x, c) for c in choices))
            case Logic():
                flags = [self._flag(self.value(x), node.symbol) for x in node.operands]
                function = {"&": operator.and_, "|": operator.or_, "~": operator.invert}
                data = function[node.symbol](*flags)  # type: ignore[operator]
            case _:
                return self.variables[node.text]
        return Value(data, Kind.CONDITION, node.text)

    def _call(self, node: Call, operands: list[Value]) -> Value:
        name, function = node.function, self.backend.function(node.function)
        if name.startswith("logical_"):
            return Value(function(*map(self._nonzero, operands)), Kind.CONDITION, node.text)
        conditions = [self._nonzero(operands.pop(0))] if name == "where" else []
        numbers = self._numbers(operands)
        n_plain = len(numbers) - len(node.options)
        options = dict(zip(node.options, numbers[n_plain:], strict=True))
        data = function(*conditions, *numbers[:n_plain], **options)
        kinds = {x.kind for x in operands}
        if name in ("isnan", "isinf", "isfinite"):
            return Value(data, Kind.CONDITION, node.text)
        is_logic = name == "where" or (name in ("add", "multiply") and not self.conditions_count)
        if is_logic and kinds == {Kind.CONDITION}:
            return Value(data != 0, Kind.CONDITION, node.text)
        whole = name in KEEP_WHOLE and Kind.REAL not in kinds
        if not self.variables and whole and abs(data) >= MAX_WHOLE:
            whole = False  # a large constant is as good as one that is written as a float
        return Value(data, Kind.WHOLE if whole else Kind.REAL, node.text)

    def _across(self, node: Across, operands: list[Value]) -> Value:
        name, function = node.function, self.backend.function
        if name in ("any", "all"):
            join = operator.or_ if name == "any" else operator.and_
            return Value(reduce(join, map(self._nonzero, operands)), Kind.CONDITION, node.text)
        numbers = self._numbers(operands)
        if name in ("argmin", "argmax"):
            return Value(self._place(name, numbers), Kind.WHOLE, node.text)
        data = reduce(function(_PAIRWISE[name]), numbers)
        if name == "mean":
            return Value(data / len(numbers), Kind.REAL, node.text)
        is_real = any(x.kind is Kind.REAL for x in operands)
        return Value(data, Kind.REAL if is_real else Kind.WHOLE, node.text)

    def _place(self, name: str, numbers: list[Any]) -> Any:
        """Of the first extreme value, or of the first NaN."""
        where, beats = self.backend.function("where"), _BEATS[name]
        best = numbers[0]
        place = self.backend.cast(self.backend.function("zeros_like")(best), "float64")
        for i, x in enumerate(numbers[1:], 1):
            wins = (beats(x, best) | (x != x)) & (best == best)
            best = where(wins, x, best)
            place = where(wins, self.backend.constant(i, "float64", self.example), place)
        return place

    def _numbers(self, operands: list[Value]) -> list[Any]:
        """As floats of one precision. Constants adopt that of the fields, as in NumPy."""
        for x in operands:
            if x.kind is Kind.TEXT:
                raise ValueError(
                    f"{x.text} is text, which can only be compared with text, by ==, != or isin."
                )
        wide = any(x.needs_float64 for x in operands)
        narrow = not wide and any(x.kind is Kind.REAL and not x.is_constant for x in operands)
        dtype = "float32" if narrow else "float64"
        return [
            self.backend.constant(x.data, dtype, self.example)
            if x.is_constant
            else self.backend.cast(x.data, dtype)
            for x in operands
        ]

    def _compare(self, relation: str, a: Value, b: Value) -> Any:
        if a.kind is b.kind is Kind.TEXT and relation in ("equal", "not_equal"):
            return getattr(np, relation)(a.data, b.data)
        return self.backend.function(relation)(*self._numbers([a, b]))

    def _nonzero(self, x: Value) -> Any:
        if x.kind is Kind.CONDITION and not x.is_constant:
            return x.data
        return self._numbers([x])[0] != 0

    def _flag(self, x: Value, symbol: str) -> Any:
        """Numbers beyond 0 and 1 might be meant as bits or as true, so they are refused."""
        flag = self._nonzero(x)
        if x.kind is not Kind.CONDITION and self.backend.any_known(flag & (x.data != 1)):
            raise ValueError(
                f"{symbol} is for conditions and flags, but {x.text} has values other than 0 and "
                "1. Compare it with something, or test a bit as in: flags // 4 % 2 == 1"
            )
        return flag

    def _exact(self, x: Value) -> Value:
        if x.kind is Kind.WHOLE and self.backend.any_known(abs(x.data) >= MAX_WHOLE):
            raise ValueError(
                f"{x.text} has whole numbers of 2**53 or more, which would be rounded. Compute "
                "this beforehand, as a field."
            )
        return x
