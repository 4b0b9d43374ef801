"""Letting more background through never makes a tagger look better."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skjet import metrics
from skjet.plotting import RejectionCurveDisplay
from tests.metrics.toys import gaussians

pytestmark = pytest.mark.filterwarnings("ignore:No background is left")

WEIGHTS = {
    "equal": lambda rng, n: np.ones(n),
    "spread": lambda rng, n: rng.lognormal(0, 2, n),
    "slices": lambda rng, n: rng.choice([0, 1e-5, 1e-2, 1], n),
    "signed": lambda rng, n: rng.lognormal(0, 0.7, n) * rng.choice([1, -1], n, p=[0.85, 0.15]),
}


def figures(y, score, weight):
    p = 1 / (1 + np.exp(-score))
    report = metrics.tagging_report({"": np.c_[1 - p, p]}, None, y, weight)
    return [
        metrics.background_rejection(y, score, 0.5, weight),
        *metrics.rejection_interval(y, score, 0.5, weight)[:2],
        metrics.rejection_interval(y, score, 0.5, weight, confidence=0.95).low,
        metrics.significance_improvement(y, score, 0.5, weight),
        metrics.significance_improvement(y, score, None, weight),
        report.rej50.item(),
    ]


@pytest.mark.parametrize("kind", WEIGHTS)
@given(seed=st.integers(0, 999), lightest_first=st.booleans(), negatives=st.integers(0, 2))
def test_no_figure_rises_as_jets_pass(kind, seed, lightest_first, negatives):
    rng = np.random.default_rng(seed)
    y, score = gaussians(rng, 50, 400, shift=12)
    weight = np.append(np.ones(50), WEIGHTS[kind](rng, 400))
    score[np.flatnonzero(weight < 0)[:negatives]] = 20
    rows = np.flatnonzero((y == 0) & (weight >= 0))
    rows = rows[np.argsort(weight[rows])] if lightest_first else rows
    found = []
    for passing in (0, 1, 2, 4, 30, 150):
        score[rows[:passing]] = 20
        found.append(figures(y, score, weight))
    assert np.isfinite(found).all()
    assert (np.diff(np.log(found), axis=0) <= 1e-9).all()


def test_a_perfect_tagger_has_the_largest_significance_improvement():
    y, score = gaussians(np.random.default_rng(0), 100, 2500, shift=20)
    assert metrics.significance_improvement(y, score) == pytest.approx((2500 / 25) ** 0.5)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_the_curve_shows_only_what_the_metric_gives(kind):
    rng = np.random.default_rng(0)
    y, score = gaussians(rng, 300, 2000, shift=4)
    weight = np.append(np.ones(300), WEIGHTS[kind](rng, 2000))
    score[np.flatnonzero(weight == 1e-5)[:6]] = 20
    display = RejectionCurveDisplay.from_predictions(y, score, sample_weight=weight)
    ((rejection, *_),) = display.curves.values()
    shown = np.isfinite(rejection)
    assert shown.any()
    expected = [metrics.background_rejection(y, score, e, weight) for e in display.efficiency]
    np.testing.assert_allclose(rejection[shown], np.array(expected)[shown])
