"""Imports point one way, and the reference lists every public name."""

import ast
from pathlib import Path

import skjet

ROOT = Path(__file__).parents[1]
LAYERS = [
    "_version",
    "_utils",
    "_expressions",
    "physics",
    "_archive",
    "_jets",
    "nn",
    "metrics",
    "io",
    "datasets",
    "preprocessing",
    "_weaver",
    "_training",
    "classifiers",
    "meta",
    "pretrained",
    "_model_file",
    "export",
    "plotting",
]


def imported_packages(path):
    for node in ast.parse(path.read_text("utf-8")).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_package_imports_only_from_those_before_it():
    for path in (ROOT / "skjet").rglob("*.py"):
        own = path.relative_to(ROOT / "skjet").parts[0].removesuffix(".py")
        for name in imported_packages(path) if own != "__init__" else ():
            if name.partition(".")[0] == "skjet":
                other = name.partition(".")[2].partition(".")[0]
                assert other in LAYERS[: LAYERS.index(own) + 1], f"{path} imports {name}"


def test_the_reference_lists_every_public_name():
    listed = {
        line.strip().rpartition(".")[2]
        for line in (ROOT / "docs/reference.rst").read_text().splitlines()
    }
    for name in skjet.__all__:
        inner = getattr(getattr(skjet, name), "__all__", [name])
        assert {n for n in inner if not n.isupper()} <= listed
