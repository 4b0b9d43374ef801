"""Four-vectors and stacks of columns. They are no values, but stand for formulas of their parts."""

import ast

_PT = {"px": "{0} * cos({2})", "py": "{0} * sin({2})", "pz": "{0} * sinh({1})"}
_PT |= {"pt": "{0}", "eta": "{1}", "phi": "{2}"}
_SIGNED_ROOT = "sign({m2}) * sqrt(abs({m2}))"  # as the vector package treats m² < 0
#: For each constructor, its parameters and the formula of each attribute.
VECTORS = {
    "_p4_from_ptetaphim": (
        ("pt", "eta", "phi", "mass"),
        _PT
        | {"energy": "sqrt(maximum(square({0} * cosh({1})) + {3} * abs({3}), 0))", "mass": "{3}"},
    ),
    "_p4_from_ptetaphie": (
        ("pt", "eta", "phi", "energy"),
        _PT
        | {
            "energy": "{3}",
            "mass": _SIGNED_ROOT.format(m2="square({3}) - square({0} * cosh({1}))"),
        },
    ),
    "_p4_from_pxpypze": (
        ("px", "py", "pz", "energy"),
        {
            "px": "{0}",
            "py": "{1}",
            "pz": "{2}",
            "pt": "hypot({0}, {1})",
            "eta": "arcsinh({2} / hypot({0}, {1}))",
            "phi": "arctan2({1}, {0})",
            "energy": "{3}",
            "mass": _SIGNED_ROOT.format(
                m2="square({3}) - (square({0}) + square({1}) + square({2}))"
            ),
        },
    ),
}
ATTRIBUTE_ALIASES = {"E": "energy", "e": "energy", "M": "mass", "m": "mass"}
_STACKS = ("stack", "np.stack", "numpy.stack")


def is_vector(syntax: ast.expr) -> bool:
    return isinstance(syntax, ast.Call) and getattr(syntax.func, "id", None) in VECTORS


def is_stack(syntax: ast.expr) -> bool:
    return isinstance(syntax, ast.Call) and ast.unparse(syntax.func) in _STACKS
