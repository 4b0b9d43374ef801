"""From text to a tree, through Python's parser. Whatever is not listed here is refused."""

import ast
import math
import re
from difflib import get_close_matches
from functools import reduce
from typing import Any

from skjet._expressions.composites import ATTRIBUTE_ALIASES, VECTORS, is_stack, is_vector
from skjet._expressions.evaluation import MAX_WHOLE, fold
from skjet._expressions.functions import (
    FUNCTION_ALIASES,
    KEYWORD_ALIASES,
    LIST_FUNCTIONS,
    MODULES,
    REDUCTIONS,
    SIGNATURES,
)
from skjet._expressions.tree import (
    Across,
    Binding,
    Call,
    Comparison,
    Constant,
    Logic,
    Membership,
    Node,
    Reduction,
    Variable,
)

MAX_LENGTH = 10_000
MAX_NODES = 1000
MAX_DEPTH = 100

_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
_ARITHMETIC = {
    ast.Add: ("+", "add", Binding.SUM),
    ast.Sub: ("-", "subtract", Binding.SUM),
    ast.Mult: ("*", "multiply", Binding.PRODUCT),
    ast.Div: ("/", "divide", Binding.PRODUCT),
    ast.FloorDiv: ("//", "floor_divide", Binding.PRODUCT),
    ast.Mod: ("%", "mod", Binding.PRODUCT),
    ast.Pow: ("**", "power", Binding.POWER),
}
_RELATIONS = {
    ast.Eq: ("==", "equal"),
    ast.NotEq: ("!=", "not_equal"),
    ast.Lt: ("<", "less"),
    ast.LtE: ("<=", "less_equal"),
    ast.Gt: (">", "greater"),
    ast.GtE: (">=", "greater_equal"),
}
# For each axis of a stack, the axes by which a reduction may name it.
_AXES = {"0": ("0",), "1": ("1", "-1"), "-1": ("1", "-1")}
_WORDS = {"&": " and ", "|": " or ", "~": " not "}
_QUOTED = r"""'[^']*'|"[^"]*\""""


def parse(text: str) -> Node:
    root = _parse_once(text)
    if isinstance(root, Constant):
        raise ValueError("it has no variable. Name at least one field.")
    # The standard spelling is what gets saved, so it must be within the limits too.
    return root if root.text == text else _parse_once(root.text)


def _parse_once(text: str) -> Node:
    syntax, text = syntax_of(text)
    return _Parser(text).node(syntax)


def syntax_of(text: str) -> tuple[ast.expr, str]:
    """Python's tree of a text within the limits, and the text to which its positions refer."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_LENGTH} characters.")
    text = re.sub(r"[\r\n]", " ", text).strip()
    bare = re.sub(_QUOTED, "", text)
    if "#" in bare or "\\" in text:
        raise ValueError("comments and backslashes are not allowed.")
    try:
        syntax = ast.parse(text, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        hint = ""
        if re.search(r"&&|\|\||!(?!=)|(?<![<>=!])=(?!=)", bare):
            hint = " Conditions are written with ==, 'and', 'or' and 'not'."
        raise ValueError(f"{getattr(error, 'msg', 'it is nested too deeply')}.{hint}") from None
    _check_size(syntax)
    return syntax, text


def _check_size(syntax: ast.AST) -> None:
    parts = [(syntax, 1)]
    for part, depth in parts:
        if depth > MAX_DEPTH or len(parts) > MAX_NODES:
            raise ValueError(
                f"it is past the limit of {MAX_NODES} parts, nested {MAX_DEPTH} deep. Compute some "
                "of it beforehand, as a field."
            )
        # "a or b or c" becomes "(a | b) | c".
        below = depth + (len(part.values) - 1 if isinstance(part, ast.BoolOp) else 1)
        children = ast.iter_child_nodes(part)
        parts.extend((x, below) for x in children if isinstance(x, ast.expr | ast.keyword))


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text

    def node(self, syntax: ast.expr) -> Node:
        node = self._unfolded(syntax)
        if isinstance(node, Constant) or any(node.variables()):
            return node
        value = fold(node)
        if not math.isfinite(value) and node.text != "-inf":
            raise ValueError(f"{node.text} is not a finite number.")
        return Constant(node.text, node.binding, value)

    def _unfolded(self, syntax: ast.expr) -> Node:
        match syntax:
            case ast.Constant(bool() | int() | float() | str() as value):
                return _literal(value)
            case ast.Name() | ast.Attribute() if name := _dotted(syntax):
                return _named(name)
            case ast.Attribute(ast.Call() as vector, attribute) if is_vector(vector):
                return self._attribute(vector, attribute)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.node(operand)
            case ast.UnaryOp(ast.USub(), operand):
                x = self.node(operand)
                return Call(f"-{x.within(Binding.PREFIX)}", Binding.PREFIX, (x,), "negative")
            case ast.UnaryOp(ast.Invert() | ast.Not(), operand):
                return _logic("~", self.node(operand))
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
                symbol = "&" if isinstance(op, ast.BitAnd) else "|"
                return _logic(symbol, self.node(left), self.node(right))
            case ast.BoolOp(word, values):
                symbol = "&" if isinstance(word, ast.And) else "|"
                return reduce(lambda a, b: _logic(symbol, a, b), map(self.node, values))
            case ast.BinOp(_, ast.BitXor(), _):
                raise ValueError("^ is not allowed. Write ** for a power, or != for exclusive or.")
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return _arithmetic(operator, self.node(left), self.node(right))
            case ast.Compare(left, [ast.In() | ast.NotIn() as relation], [choices]):
                self._check_precedence(left)
                return self._membership(left, choices, isinstance(relation, ast.NotIn))
            case ast.Compare(left, ops, others) if all(type(op) in _RELATIONS for op in ops):
                return self._comparison(ops, [left, *others])
            case ast.Call(ast.Attribute(owner, method), arguments, keywords) if (
                method in REDUCTIONS and _dotted(owner) not in MODULES
            ):
                return self._reduction(method, [owner, *arguments], keywords)
            case ast.Call() if is_vector(syntax):
                raise ValueError("a four-vector is not a number. Take an attribute, such as .px.")
            case ast.Call() if is_stack(syntax):
                raise ValueError("a stack is not a number. Reduce it, as in argmax(..., axis=1).")
            case ast.Call(function, arguments, keywords):
                return self._call(function, arguments, keywords)
            case ast.IfExp():
                raise ValueError("'a if condition else b' is written where(condition, a, b).")
        raise ValueError(
            f"{ast.get_source_segment(self.text, syntax)} is not allowed. Use fields, numbers, "
            "arithmetic, comparisons, & | ~ and functions."
        )

    def _comparison(self, operators: list[ast.cmpop], syntax: list[ast.expr]) -> Node:
        for operand in syntax:
            self._check_precedence(operand)
        operands = tuple(map(self.node, syntax))
        if any(x.text == "nan" for x in operands):
            raise ValueError("nothing equals nan, or is above or below it. Use isnan().")
        symbols, relations = zip(*(_RELATIONS[type(op)] for op in operators), strict=True)
        first, *rest = (
            x.within(Binding.ATOM if isinstance(x, Logic) else Binding.SUM) for x in operands
        )
        text = first + "".join(f" {s} {x}" for s, x in zip(symbols, rest, strict=True))
        return Comparison(text, Binding.COMPARISON, operands, relations)

    def _check_precedence(self, operand: ast.expr) -> None:
        """Refuse ``a > 1 & b < 2``, which Python reads as ``a > (1 & b) < 2``."""
        if not isinstance(getattr(operand, "op", None), ast.BitAnd | ast.BitOr | ast.Invert):
            return
        source = self.text.encode()  # the parser counts bytes
        before, after = source[: operand.col_offset], source[operand.end_col_offset :]
        if before.rstrip().endswith(b"(") and after.lstrip().startswith(b")"):
            return
        worded = re.sub(f"{_QUOTED}|[&|~]", lambda m: _WORDS.get(m[0], m[0]), self.text)
        try:
            example = f", as in: {_parse_once(worded).text}" if worded != self.text else "."
        except ValueError:
            example = ". A bit is tested as in: flags // 4 % 2 == 1"
        raise ValueError(
            f"& | and ~ bind more tightly than comparisons. Put each comparison in parentheses"
            f"{example}"
        )

    def _membership(self, element: ast.expr, listed: ast.expr, invert: bool) -> Node:
        x = self.node(element)
        choices = tuple(map(self.node, getattr(listed, "elts", ())))
        if not choices or not all(isinstance(c, Constant) and c.text != "nan" for c in choices):
            raise ValueError("isin needs a list of numbers or texts, as in isin(id, [11, 13]).")
        text = f"isin({x.text}, [{', '.join(choice.text for choice in choices)}])"
        node = Membership(text, Binding.ATOM, (x, *choices))
        return _logic("~", node) if invert else node

    def _call(self, function: ast.expr, args: list[ast.expr], keywords: list[ast.keyword]) -> Node:
        name = _function_name(_dotted(function) or ast.unparse(function))
        if name not in SIGNATURES:
            return self._reduction(name, args, keywords)
        signature = SIGNATURES[name]
        named = {KEYWORD_ALIASES.get(str(k.arg), str(k.arg)): k.value for k in keywords}
        try:
            given = signature.bind(*args, **named).arguments
            if len(named) < len(keywords):
                raise TypeError("an argument is repeated")
        except TypeError as error:
            raise ValueError(f"{error}. The call is {name}{signature}.") from None
        switches = {
            key: _switch(key, given.pop(key))
            for key in ("copy", "assume_unique", "invert")
            if key in given
        }
        if name == "isin":
            invert = switches.get("invert", False)
            return self._membership(given["element"], given["test_elements"], invert)
        optional = {key for key, p in signature.parameters.items() if p.default is None}
        nodes = {
            key: self.node(value)
            for key, value in given.items()
            if key not in optional or ast.unparse(value) != "None"
        }
        options = tuple(key for key in nodes if key in optional)
        if name == "copy":
            return nodes["x"]
        if name == "clip":
            _check_bounds(nodes)
        by_name = () if name == "clip" and len(options) == 2 else options
        listed = (f"{key}={x.text}" if key in by_name else x.text for key, x in nodes.items())
        text = f"{name}({', '.join(listed)})"
        return Call(text, Binding.ATOM, tuple(nodes.values()), name, options)

    def _attribute(self, vector: ast.Call, attribute: str) -> Node:
        name = ast.unparse(vector.func)
        parameters, formulas = VECTORS[name]
        given = _bind(name, parameters, vector.args, vector.keywords)
        if (formula := formulas.get(ATTRIBUTE_ALIASES.get(attribute, attribute))) is None:
            raise ValueError(f"a four-vector has no {attribute!r}, only {', '.join(formulas)}.")
        if len(given) < len(parameters):
            raise ValueError(f"the call is {name}({', '.join(parameters)}).")
        parts = (self.node(given[key]).within(Binding.ATOM) for key in parameters)
        return _parse_once(formula.format(*parts))

    def _reduction(self, name: str, args: list[ast.expr], keywords: list[ast.keyword]) -> Node:
        given = _bind(name, ("a",) if name == "singletons" else ("a", "axis"), args, keywords)
        if "a" not in given:
            raise ValueError(f"{name} needs something to work on.")
        listed, axis = given["a"], _axis(given, "1" if name in LIST_FUNCTIONS else None)
        wanted: tuple[str, ...] = ("0",) if isinstance(listed, ast.List) else ("1", "-1")
        if isinstance(listed, ast.Call) and is_stack(listed):
            stack = _bind("stack", ("arrays", "axis"), listed.args, listed.keywords)
            listed = stack.get("arrays", listed)
            if not isinstance(listed, ast.List | ast.Tuple) or _axis(stack, "0") not in _AXES:
                raise ValueError("stack takes a list, as in stack([a, b], axis=1).")
            wanted = _AXES[_axis(stack, "0")]
        if axis not in wanted and name in ("min", "max") and len(args) == 2:
            raise ValueError(f"for one of two values, write {name}imum(a, b).")
        if axis not in wanted:
            raise ValueError(f"{name} needs axis={wanted[0]} here, or it would mix the jets.")
        if isinstance(listed, ast.List | ast.Tuple) and name in REDUCTIONS and listed.elts:
            items = tuple(map(self.node, listed.elts))
            text = f"{name}([{', '.join(x.text for x in items)}], axis=0)"
            return Across(text, Binding.ATOM, items, name)
        if isinstance(x := self.node(listed), Constant):
            raise ValueError(f"{name} needs a field, and {x.text} is a constant.")
        text = f"{name}({x.text}{'' if name in LIST_FUNCTIONS else ', axis=1'})"
        return Reduction(text, Binding.ATOM, (x,), name)


def _bind(
    name: str, parameters: tuple[str, ...], args: list[ast.expr], keywords: list[ast.keyword]
) -> dict[str, ast.expr]:
    given = dict(zip(parameters, args, strict=False)) | {str(k.arg): k.value for k in keywords}
    if len(given) < len(args) + len(keywords) or given.keys() - set(parameters):
        raise ValueError(f"the call is {name}({', '.join(parameters)}).")
    return given


def _axis(given: dict[str, ast.expr], default: str | None) -> Any:
    return ast.unparse(given["axis"]) if "axis" in given else default


def _literal(value: bool | int | float | str) -> Node:
    if isinstance(value, int) and abs(value) >= MAX_WHOLE:
        raise ValueError("whole numbers must be below 2**53, where they are exact.")
    if value == math.inf:
        raise ValueError("a number is too large for float64. For infinity, write inf.")
    return Constant(repr(value), Binding.ATOM, value)


def _dotted(syntax: ast.expr) -> str | None:
    if isinstance(syntax, ast.Attribute) and (owner := _dotted(syntax.value)):
        return f"{owner}.{syntax.attr}"
    return syntax.id if isinstance(syntax, ast.Name) else None


def _named(name: str) -> Node:
    module, _, last = name.rpartition(".")
    if last in _CONSTANTS and module in ("", *MODULES):
        return Constant(last, Binding.ATOM, _CONSTANTS[last])
    if module in MODULES:
        raise ValueError(f"{name} is not one of the constants {', '.join(_CONSTANTS)}.")
    return Variable(name, Binding.ATOM)


def _function_name(written: str) -> str:
    module, _, name = written.rpartition(".")
    name = FUNCTION_ALIASES.get(name, name)
    known = sorted([*SIGNATURES, *REDUCTIONS, *LIST_FUNCTIONS])
    if module in ("", *MODULES) and name in known:
        return name
    close = get_close_matches(name.lower(), known, 1, cutoff=0.85)
    hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
    raise ValueError(f"{written} is not a known function. {hint}")


def _switch(name: str, syntax: ast.expr) -> bool:
    value: Any = syntax.value if isinstance(syntax, ast.Constant) else None
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False. Give the other options by name.")
    return value


def _check_bounds(arguments: dict[str, Node]) -> None:
    low, high = arguments.get("a_min"), arguments.get("a_max")
    if low is None and high is None:
        raise ValueError("clip needs a bound, as in clip(x, 0, 1) or clip(x, 0, None).")
    match low, high:
        case Constant(value=int() | float() as a), Constant(value=int() | float() as b) if a > b:
            raise ValueError(f"clip's lower bound, {a}, is above its upper bound, {b}.")


def _arithmetic(operator: ast.operator, left: Node, right: Node) -> Node:
    symbol, function, binding = _ARITHMETIC[type(operator)]
    if binding == Binding.POWER:
        text = f"{left.within(Binding.ATOM)} ** {right.within(Binding.PREFIX)}"
    else:
        text = f"{left.within(binding)} {symbol} {right.within(binding + 1)}"
    return Call(text, binding, (left, right), function)


def _logic(symbol: str, *operands: Node) -> Node:
    for operand in operands:
        if not any(operand.variables()):
            raise ValueError(
                f"{symbol} is for conditions on fields, and {operand.text} is a constant. A bit is "
                "tested as in: flags // 4 % 2 == 1"
            )
    if symbol == "~":
        return Logic(f"~{operands[0].within(Binding.PREFIX)}", Binding.PREFIX, operands, symbol)
    binding = Binding.AND if symbol == "&" else Binding.OR
    text = f"{operands[0].within(binding)} {symbol} {operands[1].within(binding + 1)}"
    return Logic(text, binding, operands, symbol)
