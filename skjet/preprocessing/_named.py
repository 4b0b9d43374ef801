"""Lists of features as users write them: set names, variable names and functions."""

from collections.abc import Mapping, Sequence
from typing import Any

from skjet._utils.fingerprint import fingerprint


def name_features(features: Any, sets: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Each feature's name, in order, with the function or expression given for it, or None."""
    if isinstance(features, str):
        features = [features]
    items = features.items() if isinstance(features, Mapping) else features
    named: list[tuple[str, Any]] = []
    for position, item in enumerate(items):
        if isinstance(item, str):
            named += [(str(name), None) for name in sets.get(item, [item])]
        elif callable(item):
            name = getattr(item, "__name__", "")
            named.append((name if name.isidentifier() else f"feature_{position}", item))
        elif _is_named(item):
            named.append((item[0], item[1]))
        else:
            raise ValueError(
                f"A feature is a name, an expression, a function or a (name, one of these) pair; "
                f"got {item!r}."
            )
    names = [name for name, _ in named]
    if not names:
        raise ValueError("features is empty. Name at least one feature.")
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"The features {repeated} are listed more than once. Keep one of each.")
    return dict(named)


def _is_named(item: Any) -> bool:
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return is_pair and isinstance(item[0], str) and (callable(item[1]) or isinstance(item[1], str))


def own_functions(formulas: dict[str, Any]) -> str | None:
    """A digest of the user's own functions, whose names alone could be reused for others."""
    own = {name: formula for name, formula in formulas.items() if callable(formula)}
    return fingerprint(own, strict=False) if own else None
