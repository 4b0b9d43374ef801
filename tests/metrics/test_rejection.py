import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.datasets import make_blobs
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.naive_bayes import GaussianNB

from skjet.metrics import background_rejection, make_rejection_scorer


def toy(seed, n=400):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    return y, rng.normal(y), rng.integers(1, 5, n)


def test_two_gaussians_give_the_analytic_rejection():
    y, score, _ = toy(0, 400_000)
    assert background_rejection(y, score, 0.5) == pytest.approx(1 / norm.sf(1), rel=0.02)


@given(seed=st.integers(0, 999), efficiency=st.floats(0.4, 0.99), decimals=st.integers(0, 3))
def test_it_interpolates_scikit_learns_roc_curve(seed, efficiency, decimals):
    y, score, weight = toy(seed)
    score, weight = score.round(decimals), np.sqrt(weight + np.arange(len(y)))
    fpr, tpr, _ = roc_curve(y, score, sample_weight=weight)
    found = background_rejection(y, score, efficiency, weight)
    assert found == pytest.approx(1 / np.interp(efficiency, tpr, fpr))


def test_integer_weights_equal_repeated_jets():
    y, score, weight = toy(1)
    repeated = background_rejection(y.repeat(weight), score.repeat(weight))
    assert background_rejection(y, score, sample_weight=weight) == pytest.approx(repeated)


def test_negative_weights_cancel_jets():
    y, score, _ = toy(2)
    weight = np.r_[np.ones(400), -np.ones(100)]
    found = background_rejection(np.r_[y, y[:100]], np.r_[score, score[:100]], 0.5, weight)
    assert found == pytest.approx(background_rejection(y[100:], score[100:]))


def test_a_constant_score_is_a_random_guess():
    assert background_rejection([0, 1] * 8, [1.0] * 16, 0.2) == pytest.approx(5)


def test_without_surviving_background_it_is_that_of_the_lightest_jet():
    with pytest.warns(UndefinedMetricWarning, match="No background is left"):
        assert background_rejection([0, 0, 1], [0, 1, 2], sample_weight=[1, 3, 1]) == 4


@pytest.mark.parametrize(
    ("y", "score", "options", "message"),
    [
        (["QCD", "top"], [0, 1], {}, "unclear which is signal"),
        ([1, 2], [0, 1], {}, "unclear which is signal"),
        ([0, 0], [0, 1], {}, "both needed"),
        ([0, 1], [0, 1], {"signal": "top"}, "not among the labels"),
        ([0, 1], [0, 1], {"signal": 1, "background": [0, 1]}, "both signal and background"),
        ([0, 1], [0, np.nan], {}, "NaN for jet 1"),
        ([0, 1], [[0, 1], [1, 0]], {}, "signal's column"),
        ([0, 1], [0, 1], {"signal_efficiency": 50}, "fraction"),
        ([0, 1], [0, 1], {"sample_weight": [-1, 1]}, "background weights"),
    ],
)
def test_bad_arguments_are_named(y, score, options, message):
    with pytest.raises(ValueError, match=message):
        background_rejection(y, score, **options)


@pytest.fixture(scope="module")
def blobs():
    X, y = make_blobs(900, centers=[[0, 0], [1, 0], [0, 1]], random_state=0)
    return X, np.array(["Hbb", "QCD", "Tbqq"])[y]


@pytest.mark.parametrize("model", [LogisticRegression(), GaussianNB()])
def test_the_signal_may_be_the_first_of_two_classes(blobs, model):
    X, y = (a[blobs[1] != "Tbqq"] for a in blobs)
    expected = background_rejection(y == "Hbb", model.fit(X, y).predict_proba(X)[:, 0])
    assert make_rejection_scorer(0.5, "Hbb")(model, X, y) == pytest.approx(expected)
    assert expected > 3


def test_each_scorer_of_a_search_has_its_own_signal(blobs):
    X, y = blobs
    scoring = {name: make_rejection_scorer(0.5, name, "QCD") for name in ("Hbb", "Tbqq")}
    everything = [(np.arange(900), np.arange(900))]
    found = cross_validate(LogisticRegression(), X, y, scoring=scoring, cv=everything)
    proba = LogisticRegression().fit(X, y).predict_proba(X)
    for name, column in (("Hbb", 0), ("Tbqq", 2)):
        score, rows = proba[:, column] / proba[:, [column, 1]].sum(1), np.isin(y, [name, "QCD"])
        expected = background_rejection(y[rows] == name, score[rows])
        assert found[f"test_{name}"][0] == pytest.approx(expected)


@pytest.mark.parametrize("routing", [True, False])
def test_searches_pass_weights_to_the_scorer(routing):
    y, score, weight = toy(3)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = LogisticRegression()
        model = model.set_fit_request(sample_weight=True) if routing else model
        everything = [(np.arange(400), np.arange(400))]
        scoring = {"rejection": make_rejection_scorer()}
        search = GridSearchCV(model, {"C": [1]}, scoring=scoring, refit="rejection", cv=everything)
        search.fit(score[:, None], y, sample_weight=weight)
    assert search.best_score_ == pytest.approx(background_rejection(y, score, 0.5, weight))
    assert search.best_score_ != pytest.approx(background_rejection(y, score))


def test_confident_models_do_not_tie():
    y, score, _ = toy(4)
    model = LogisticRegression().fit(score[:, None], y)
    model.coef_ *= 1e4
    found = make_rejection_scorer(0.3)(model, score[:, None], y)
    assert found == pytest.approx(background_rejection(y, score, 0.3))
