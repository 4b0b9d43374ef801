"""A YAML or JSON file as plain values, and the checks of their types."""

import json
import math
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from textwrap import shorten
from typing import Any

import yaml

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000  # with aliases written out
MAX_DEPTH = 20


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"It is larger than the limit of {MAX_BYTES} bytes.")
    return content


def parse(content: bytes, is_json: bool) -> dict[str, Any]:
    try:
        if not is_json:
            _check_size(content)
        document = json.loads(content) if is_json else yaml.safe_load(content)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"It is not plain {'JSON' if is_json else 'YAML'}: {error}") from None
    return mapping(document, "The file")


def _check_size(content: bytes) -> None:
    """Before anything is built, since aliases of aliases grow exponentially."""
    total = 0
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, MAX_VALUES if event.anchor in dict(unfinished) else 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
            sizes[anchor] = total - start
        total += 1
        if total > MAX_VALUES or len(unfinished) > MAX_DEPTH:
            raise ValueError(f"it is past the limit of {MAX_VALUES} values, {MAX_DEPTH} deep.")


def mapping(
    value: Any, where: str, keys: Collection[str] | None = None, required: Collection[str] = ()
) -> dict[str, Any]:
    """Without the entries that are empty. ``keys`` are those that it may have."""
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise _wrong(value, where, "a mapping from names to values")
    for key in value if keys is not None else ():
        if key not in (known := list(keys or ())):
            close = get_close_matches(key[:100], known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"There are {known}."
            raise ValueError(f"{where} has the unknown key {key!r}. {hint}")
    if lacking := [key for key in required if value.get(key) is None]:
        raise ValueError(f"{where} lacks {lacking}.")
    return {key: item for key, item in value.items() if item is not None}


def sequence(value: Any, where: str) -> list[Any]:
    if not isinstance(value, list):
        raise _wrong(value, where, "a list")
    return value


def text(value: Any, where: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _wrong(value, where, "text")
    return value


def names(value: Any, where: str) -> list[str]:
    return [text(item, f"Each of {where}") for item in sequence(value, where)]


def choice(value: Any, where: str, *known: Any) -> Any:
    value = value.lower() if isinstance(value, str) else value
    if value not in known:
        raise _wrong(value, where, f"one of {list(known)}")
    return value


def number(value: Any, where: str) -> float:
    """YAML takes ``1e-3`` for text."""
    try:
        found = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        found = math.nan
    if math.isnan(found):
        raise _wrong(value, where, "a number")
    return found


def count(value: Any, where: str, limit: int) -> int:
    if type(value) is not int or not 0 < value <= limit:
        raise _wrong(value, where, f"a whole number from 1 to {limit}")
    return value


def _wrong(value: Any, where: str, wanted: str) -> ValueError:
    return ValueError(f"{where} must be {wanted}; got {shorten(repr(value)[:200], 80)}.")
