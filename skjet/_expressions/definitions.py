"""Variables that are defined by expressions, in terms of each other and of stored ones."""

import ast
import re
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from skjet._expressions.composites import is_stack, is_vector
from skjet._expressions.expression import Expression, naming
from skjet._expressions.parsing import MAX_LENGTH, syntax_of

_MAX_CHAIN = 50  # definitions, each of which uses the next
_NAME = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.])[^\W\d]\w*\b(?!\s*(\(|=(?!=)))""")


def resolve(texts: Mapping[str, str]) -> dict[str, Expression]:
    """Each definition after those that it uses. Four-vectors and stacks are written out."""
    texts = {name: text for name, text in texts.items() if text.strip() != name}
    uses = {name: {m[0] for m in _NAME.finditer(x)} & texts.keys() for name, x in texts.items()}
    try:
        order = list(TopologicalSorter({n: sorted(x) for n, x in uses.items()}).static_order())
    except CycleError as error:
        raise ValueError(f"The variables {error.args[1]} are defined by each other.") from None
    composites: dict[str, str] = {}
    depth: dict[str, int] = {}
    resolved = {}
    for name in order:
        depth[name] = 1 + max((depth[other] for other in uses[name]), default=0)
        if depth[name] > _MAX_CHAIN:
            raise ValueError(f"{name!r} is defined through more than {_MAX_CHAIN} other variables.")
        try:
            with naming(texts[name]):
                text = _written_out(texts[name], composites)
                syntax = syntax_of(text)[0]
            if is_vector(syntax) or is_stack(syntax) or isinstance(syntax, ast.List):
                composites[name] = f"({text.strip()})"
            else:
                resolved[name] = Expression(text)
        except ValueError as error:
            raise ValueError(f"{name!r} cannot be defined. {error}") from None
    return resolved


def _written_out(text: str, composites: Mapping[str, str]) -> str:
    added = sum(len(composites.get(match[0], "")) for match in _NAME.finditer(text))
    if added > MAX_LENGTH:
        raise ValueError(f"written out, it is longer than the limit of {MAX_LENGTH} characters.")
    return _NAME.sub(lambda match: composites.get(match[0], match[0]), text)


def needed_for(names: Iterable[str], definitions: Mapping[str, Expression]) -> list[str]:
    """These names, and all that they depend on."""
    found = list(dict.fromkeys(names))
    for name in found:
        found += [x for x in getattr(definitions.get(name), "names", ()) if x not in found]
    return found
