"""The code in the README and the manual runs."""

import re
from pathlib import Path

import pytest

import skjet.datasets

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- not run.*?-->\n)?```python\n(.*?)```", re.DOTALL)


def code_in(page):
    return "\n".join(
        code for skipped, code in BLOCK.findall(page.read_text("utf-8")) if not skipped
    )


@pytest.mark.parametrize(
    "page", [page for page in sorted(ROOT.glob("docs/*.md")) if code_in(page)], ids=lambda p: p.name
)
def test_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_in(page), {})


@pytest.mark.filterwarnings("ignore:No background is left")
def test_the_readme_runs_on_a_few_small_jets(X, y, monkeypatch):
    few = skjet.as_jets(X.constituents[:20, :2]), y[:20]
    monkeypatch.setattr(skjet.datasets, "load_top_sample", lambda return_X_y: few)
    namespace = {}
    exec(code_in(ROOT / "README.md"), namespace)
    assert (namespace["scores"] >= 1).all()
    assert (namespace["search"].cv_results_["mean_test_score"] >= 1).all()
