"""The code in the README and the manual runs."""

import re
from pathlib import Path

import numpy as np
import pytest

import skjet.datasets
from skjet.metrics._scorer import Scorer
from tests.helpers import counted_rejection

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
    namespace, counted, score = {}, [], Scorer.__call__

    def score_and_count(scorer, fitted, X, y):
        counted.append(counted_rejection(y, fitted.decision_function(X), 0.5))
        return score(scorer, fitted, X, y)

    monkeypatch.setattr(Scorer, "__call__", score_and_count)
    exec(code_in(ROOT / "README.md"), namespace)
    assert len(counted) == 5 + 4 * 5
    np.testing.assert_allclose(namespace["scores"], counted[:5])
    search, means = namespace["search"], np.reshape(counted[5:], (4, 5)).mean(axis=1)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], means)
    assert search.best_score_ == pytest.approx(means.max())
