import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve

from skjet import metrics
from tests.metrics.toys import gaussians, true_rejection


def test_gaussians():
    y, score = gaussians(np.random.default_rng(0), 400_000, 400_000)
    assert metrics.weighted_auc(y, score) == pytest.approx(norm.cdf(2 / 2**0.5), abs=1e-3)
    assert metrics.efficiency_at_mistag(y, score, 0.01) == pytest.approx(
        norm.sf(norm.isf(0.01) - 2), abs=0.01
    )
    expected = 0.5 * true_rejection(0.5) ** 0.5
    assert metrics.significance_improvement(y, score, 0.5) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("weights", ["none", "positive", "heavy", "signed"])
@pytest.mark.parametrize("decimals", [1, 12])
def test_large_samples_equal_the_interpolated_roc_curve(weights, decimals):
    rng = np.random.default_rng(0)
    y, score = gaussians(rng, 150_000, 150_000)
    score, n = score.round(decimals), len(y)
    w = {
        "none": None,
        "positive": rng.random(n),
        "heavy": rng.pareto(0.7, n),
        "signed": rng.normal(1, 1, n),
    }[weights]
    order = np.argsort(-score)
    ends = np.flatnonzero(np.diff(score[order], append=-np.inf))
    passed = [
        np.append(0, np.cumsum(((y == c) * (1 if w is None else w))[order])[ends]) for c in (0, 1)
    ]
    fpr, tpr = (x / x[-1] for x in passed)
    for x, values, function in (
        (tpr, fpr, lambda *a: 1 / metrics.background_rejection(*a)),
        (fpr, tpr, metrics.efficiency_at_mistag),
    ):
        for target in (0.31234567, 0.81234567):
            i = np.argmax(x >= target)
            expected = np.interp(target, x[i - 1 : i + 1], values[i - 1 : i + 1])
            assert function(y, score, target, w) == pytest.approx(expected, rel=1e-7)


def test_auc_equals_scikit_learns_and_counts_pairs_with_negative_weights():
    rng = np.random.default_rng(1)
    y, score = gaussians(rng, 200, 300)
    score, w = score.round(1), rng.normal(1, 1, 500)
    assert metrics.weighted_auc(y, score, abs(w)) == pytest.approx(
        roc_auc_score(y, score, sample_weight=abs(w))
    )
    wins = (np.sign(score[:200, None] - score[200:]) + 1) / 2
    assert metrics.weighted_auc(y, score, w) == pytest.approx(
        w[:200] @ wins @ w[200:] / w[:200].sum() / w[200:].sum()
    )


def test_the_largest_significance_improvement_ignores_the_empty_tail():
    y, score = gaussians(np.random.default_rng(2), 2000, 2000)
    fpr, tpr, _ = roc_curve(y, score, drop_intermediate=False)
    expected = np.max(tpr / np.sqrt(np.maximum(fpr, 25 / 2000)))
    assert metrics.significance_improvement(y, score) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@given(
    st.lists(
        st.tuples(st.booleans(), st.integers(0, 5), st.integers(0, 3), st.integers(0, 9)),
        max_size=30,
    )
)
def test_integer_weights_equal_repeated_jets(rows):
    y, score, w, mass = np.array([(0, 6, 1, 1), (0, 0, 2, 5), (1, 3, 1, 2), *rows]).T
    repeated = [x.repeat(w) for x in (y, score, mass)]
    for function in (
        lambda y, s, m, w: metrics.weighted_auc(y, s, w),
        lambda y, s, m, w: metrics.efficiency_at_mistag(y, s, 0.25, w),
        lambda y, s, m, w: metrics.significance_improvement(y, s, 0.5, w),
        lambda y, s, m, w: metrics.rejection_interval(y, s, 0.5, w).value,
        lambda y, s, m, w: metrics.mass_sculpting(y, s, m, w, mistag_rate=0.4, bins=3),
    ):
        assert function(y, score, mass, w) == pytest.approx(function(*repeated, None), abs=1e-9)


def test_a_mistag_rate_below_the_resolution_warns():
    with pytest.warns(UndefinedMetricWarning, match="50 effective"):
        metrics.efficiency_at_mistag(*gaussians(np.random.default_rng(0), 50, 50), 0.01)


def test_sculpting_against_the_formula():
    mass = np.arange(1000.0)
    y, masses = np.append(np.zeros(1000), 1), np.append(mass, 0)
    # The cut keeps exactly the last of four bins.
    expected = 0.5 * (0.75 + 0.25 * np.log2(0.25 / 0.625)) + 0.5 * np.log2(1 / 0.625)
    edges = [0, 250, 500, 750, 1000]
    assert metrics.mass_sculpting(y, masses, masses, mistag_rate=0.25, bins=edges) == pytest.approx(
        expected
    )
    assert (
        metrics.mass_sculpting(y, masses % 4, masses, mistag_rate=0.25, bins=[0, 500, 1000]) < 1e-12
    )
    with pytest.raises(ValueError, match="only one"):
        metrics.mass_sculpting(y, masses, masses, mistag_rate=0.1, signal_efficiency=0.5)


def test_scorers_find_their_classes_by_name():
    rng = np.random.default_rng(3)
    is_signal, score = gaussians(rng, 1000, 3000)
    X, y = np.stack([score, score + rng.normal(size=4000)], 1), np.where(is_signal, "Hbb", "QCD")
    model, w = LogisticRegression().fit(X[:, :1].repeat(2, 1) * [1, 0], y), rng.random(4000)
    for scorer, expected in [
        (metrics.make_auc_scorer("Hbb"), metrics.weighted_auc(is_signal, score, w)),
        (
            metrics.make_efficiency_scorer(0.1, "Hbb"),
            metrics.efficiency_at_mistag(is_signal, score, 0.1, w),
        ),
        (
            metrics.make_significance_scorer(signal="Hbb"),
            metrics.significance_improvement(is_signal, score, None, w),
        ),
        (
            metrics.make_sculpting_scorer(1, "Hbb"),
            -metrics.mass_sculpting(is_signal, score, X[:, 1], w),
        ),
    ]:
        assert scorer(model, X, y, sample_weight=w) == pytest.approx(expected)


def test_one_light_jet_is_no_measurement_but_many_are():
    y, score = np.repeat([1, 0, 0], [10, 50, 1000]), np.repeat([1, 2, 0], [10, 50, 1000])
    weight = np.repeat([1, 1e-4, 1], [10, 50, 1000])
    assert metrics.background_rejection(y, score, 0.5, weight) == pytest.approx(200_001)
    weight[11:60] = 0  # the last light jet counts as a tenth of the mean of 1001
    with pytest.warns(UndefinedMetricWarning):
        assert metrics.background_rejection(y, score, 0.5, weight) == pytest.approx(10_010)
