"""An expression as a value that can be compared, stored and evaluated."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from textwrap import shorten
from typing import Any

from skjet._expressions.evaluation import evaluate
from skjet._expressions.parsing import parse


def is_expression(text: object) -> bool:
    """Whether this is text other than a plain or dotted name, such as ``Jet.PT``."""
    return isinstance(text, str) and not all(part.isidentifier() for part in text.split("."))


class Expression:
    """A formula of named arrays.

    Attributes
    ----------
    text : str
        In a standard spelling. Expressions are equal if this is.
    names : tuple of str
        The variables, in the order in which they first appear.

    Examples
    --------
    >>> import numpy as np
    >>> central = Expression("pt>30 and np.abs(eta)<2.4")
    >>> central.text, central.names
    ('(pt > 30) & (abs(eta) < 2.4)', ('pt', 'eta'))
    >>> central.evaluate({"pt": np.array([20, 50]), "eta": np.zeros(2)}.__getitem__)
    array([False,  True])
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"An expression must be a string; got {type(text).__name__}.")
        with naming(text):
            self._root = parse(text)
        self._names = tuple(dict.fromkeys(self._root.variables()))

    @property
    def text(self) -> str:
        return self._root.text

    @property
    def names(self) -> tuple[str, ...]:
        return self._names

    def evaluate(self, lookup: Callable[[str], Any], conditions_count: bool = True) -> Any:
        """A NumPy array, a jagged awkward array or a tensor, as ``lookup(name)`` gives them.

        Conditions are bool, and whole numbers int64. Other numbers are float64, or float32 if
        they come from float32 variables. The result may share memory with a variable.
        Unless ``conditions_count``, the sum of two conditions is their "or", as in NumPy.
        """
        variables = {name: lookup(name) for name in self.names}
        with naming(self.text):
            return evaluate(self._root, variables, conditions_count)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Expression, (self.text,)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __str__(self) -> str:
        return self.text


@contextmanager
def naming(text: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        shown = shorten(text[:300], 200, placeholder=" ...")
        raise ValueError(f"In the expression {shown!r}: {error}") from None
