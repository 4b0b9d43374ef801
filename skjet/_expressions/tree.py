"""The parts of a parsed expression. Each knows its text in the standard spelling."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum


class Binding(IntEnum):
    """How tightly an operator holds its operands, as in Python."""

    COMPARISON = 0
    OR = 1
    AND = 2
    SUM = 3
    PRODUCT = 4
    PREFIX = 5
    POWER = 6
    ATOM = 7


@dataclass(frozen=True)
class Node:
    text: str
    binding: Binding

    def variables(self) -> Iterator[str]:
        return iter(())

    def leaves(self) -> Iterator["Node"]:
        """The variables and reductions, from which the rest follows element by element."""
        return iter(())

    def within(self, binding: int) -> str:
        """The text, in parentheses if it binds less tightly than this."""
        return self.text if self.binding >= binding else f"({self.text})"


@dataclass(frozen=True)
class Variable(Node):
    def variables(self) -> Iterator[str]:
        yield self.text

    def leaves(self) -> Iterator[Node]:
        yield self


@dataclass(frozen=True)
class Constant(Node):
    value: bool | int | float | str


@dataclass(frozen=True)
class Compound(Node):
    operands: tuple[Node, ...]

    def variables(self) -> Iterator[str]:
        for operand in self.operands:
            yield from operand.variables()

    def leaves(self) -> Iterator[Node]:
        for operand in self.operands:
            yield from operand.leaves()


@dataclass(frozen=True)
class Call(Compound):
    """An operator or a function, by its name in NumPy. An option that is left out is absent."""

    function: str
    options: tuple[str, ...] = ()  # the names of the last operands


@dataclass(frozen=True)
class Across(Compound):
    """``sum``, ``argmax`` and the like, of several variables, element by element."""

    function: str


@dataclass(frozen=True)
class Reduction(Compound):
    """A function of each jet's whole list, by its name in awkward."""

    function: str

    def leaves(self) -> Iterator[Node]:
        yield self


@dataclass(frozen=True)
class Comparison(Compound):
    """``a < b <= c`` is ``less`` and ``less_equal`` between three operands."""

    relations: tuple[str, ...]


@dataclass(frozen=True)
class Membership(Compound):
    """Whether the first operand equals any of the others."""


@dataclass(frozen=True)
class Logic(Compound):
    """``&``, ``|`` or ``~``, whose operands must be conditions or flags."""

    symbol: str
