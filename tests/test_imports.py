"""The reference lists every public name."""

from pathlib import Path

import skjet

ROOT = Path(__file__).parents[1]


def test_the_reference_lists_every_public_name():
    listed = {
        line.strip().rpartition(".")[2]
        for line in (ROOT / "docs/reference.rst").read_text().splitlines()
    }
    for name in skjet.__all__:
        inner = getattr(getattr(skjet, name), "__all__", [name])
        assert {n for n in inner if not n.isupper()} <= listed
