"""A small language of formulas, which is parsed and never run as Python."""

from skjet._expressions.expression import Expression, is_expression

__all__ = ["Expression", "is_expression"]
