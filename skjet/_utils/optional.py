"""Imports of optional dependencies."""

import importlib
from types import ModuleType


def import_optional(module: str, extra: str) -> ModuleType:
    """Import ``module``, or say which extra of skjet installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs the {module.partition('.')[0]} package. Install it from the skjet source "
            f'folder with: pip install ".[{extra}]"'
        ) from error
