"""The functions that an expression may call, by their names in NumPy."""

from inspect import Parameter, Signature


def _signature(required: str, optional: str = "") -> Signature:
    kind = Parameter.POSITIONAL_OR_KEYWORD
    return Signature(
        [Parameter(name, kind) for name in required.split()]
        + [Parameter(name, kind, default=None) for name in optional.split()]
    )


_UNARY = """
    abs negative sign square sqrt exp expm1 log log1p log2 log10 floor ceil rint
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh
    isnan isinf isfinite logical_not ones_like zeros_like copy
"""
_BINARY = """
    add subtract multiply divide floor_divide mod power minimum maximum hypot arctan2
    logical_and logical_or logical_xor
"""
SIGNATURES = {
    **dict.fromkeys(_UNARY.split(), _signature("x")),
    **dict.fromkeys(_BINARY.split(), _signature("x1 x2")),
    "clip": _signature("a", "a_min a_max"),
    "where": _signature("condition x y"),
    "nan_to_num": _signature("x", "copy nan posinf neginf"),
    "isin": _signature("element test_elements", "assume_unique invert"),
}
FUNCTION_ALIASES = {
    "absolute": "abs",
    "acos": "arccos",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "pow": "power",
    "remainder": "mod",
    "round": "rint",
    "to_numpy": "copy",
    "true_divide": "divide",
}
#: Of each jet's particles, or of a list of variables.
REDUCTIONS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all")
#: Of one variable's lists only.
LIST_FUNCTIONS = ("num", "singletons")
KEYWORD_ALIASES = {"min": "a_min", "max": "a_max"}
MODULES = ("np", "numpy", "ak", "awkward", "awkward.JaggedArray", "math")

# These give whole numbers if they are given whole numbers.
KEEP_WHOLE = frozenset(
    {"abs", "negative", "sign", "floor", "ceil", "rint", "ones_like", "zeros_like", "nan_to_num"}
    | {"add", "subtract", "multiply", "minimum", "maximum", "clip", "where"}
)
