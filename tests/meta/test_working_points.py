import numpy as np
import pytest
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from skjet import ReweightedClassifier, WorkingPointClassifier
from skjet.metrics import tagging_report
from tests.meta.toys import table
from tests.metrics.toys import gaussians


def identity(labels=(0, 1)):
    """A classifier whose log-odds for the second label is its input."""
    model = LogisticRegression().fit([[0], [1]], labels)
    model.coef_, model.intercept_ = np.ones((1, 1)), np.zeros(1)
    return FrozenEstimator(model)


def test_thresholds_are_the_quantiles():
    y, score = gaussians(np.random.default_rng(0), 100_000, 100_000)
    points = WorkingPointClassifier(identity(), {"tight": 0.01}, signal_efficiency={"half": 0.5})
    points.fit(score[:, None], y)
    assert points.thresholds_["tight"] == pytest.approx(norm.isf(0.01), abs=0.03)
    assert points.thresholds_["half"] == pytest.approx(2, abs=0.02)
    passes = points.passes(score[:, None])
    assert (passes.tight[y == 0].sum(), passes.half[y == 1].sum()) == (1000, 50_000)
    assert points.performance_["tight"]["signal_efficiency"] == pytest.approx(
        passes.tight[y == 1].mean()
    )
    assert (points.predict(score[:, None]) == passes.tight).all()


def test_the_signal_may_be_the_first_class():
    y, score = gaussians(np.random.default_rng(0), 1000, 1000)
    labels = np.where(y, "Hbb", "QCD")
    points = WorkingPointClassifier(identity(["Hbb", "QCD"]), 0.1, signal="Hbb").fit(
        -score[:, None], labels
    )
    assert (points.predict(-score[:, None])[y == 0] == "Hbb").sum() == 100


def test_in_bins_the_rate_is_flat_on_new_jets():
    (X, y), (new, y_new) = table(120_000), table(200_000, 1)
    edges = [0, 40, 80, 120, np.inf]
    points = WorkingPointClassifier(
        LogisticRegression(), 0.05, variables=["mass", "pt"], bins=[edges, 2], random_state=0
    )
    passed, mass = points.fit(X, y).predict(new)[y_new == 0], new.mass[y_new == 0]
    assert points.thresholds_["mistag"].shape == (4, 2)
    rates = np.histogram(mass, edges, weights=passed)[0] / np.histogram(mass, edges)[0]
    assert rates == pytest.approx(0.05, abs=0.015)


def test_an_overfitted_classifier_still_gets_the_rate_asked_for():
    (X, y), (new, y_new) = table(8000), table(20_000, 1)
    trees = HistGradientBoostingClassifier(learning_rate=0.7, max_iter=40, min_samples_leaf=2)
    points = WorkingPointClassifier(trees, 0.1, random_state=0).fit(X, y)
    assert points.predict(new)[y_new == 0].mean() == pytest.approx(0.1, abs=0.025)


@pytest.mark.filterwarnings("ignore:.*tied scores")
def test_tied_scores_err_on_the_safe_side():
    X, y = table(4000)
    points = WorkingPointClassifier(
        DecisionTreeClassifier(max_depth=2), 0.2, signal_efficiency=0.5
    ).fit(X, y)
    assert points.performance_["mistag"]["mistag_rate"] <= 0.2
    assert points.performance_["efficiency"]["signal_efficiency"] >= 0.5


def test_integer_weights_equal_repeated_jets():
    y, score = gaussians(np.random.default_rng(0), 600, 600)
    w, points = np.arange(1200) % 3, WorkingPointClassifier(identity(), 0.1, signal_efficiency=0.7)
    expected = points.fit(score.repeat(w)[:, None], y.repeat(w)).thresholds_
    assert points.fit(score[:, None], y, w).thresholds_ == expected


def test_too_few_jets_and_bad_names_are_refused():
    X, y = table(1000)
    for params, message in [
        ({"mistag_rate": 0.001}, "too few"),
        ({"mistag_rate": 0.1, "variables": "pt", "bins": [500, 3000, 4000]}, r"bin \(1,\)"),
        ({"mistag_rate": 5}, "fraction"),
        ({"variables": "eta"}, "column 'eta'"),
    ]:
        with pytest.raises(ValueError, match=message):
            WorkingPointClassifier(LogisticRegression(), **params).fit(X, y)


def test_a_rate_that_ties_put_out_of_reach_warns():
    with pytest.warns(UserWarning, match="tied scores"):
        WorkingPointClassifier(DecisionTreeClassifier(max_depth=1), 0.02).fit(*table(4000))


def test_a_table_keeps_its_index_and_a_flag_gets_a_bin_for_each_value():
    X, y = table(4000)
    X = X.assign(endcap=X.index % 7 == 0).set_axis(X.index[::-1])
    points = WorkingPointClassifier(
        LogisticRegression(max_iter=500), 0.1, variables="endcap", bins=2
    ).fit(X, y)
    assert points.passes(X).index.equals(X.index)
    assert points.thresholds_["mistag"].shape == (2,)
    assert tagging_report(points, X, y).accuracy.item() == points.score(X, y)
    with pytest.raises(ValueError, match="reweighted spectrum"):
        ReweightedClassifier(points).fit(X, y)


def test_it_warns_before_it_retrains_a_fitted_classifier():
    y, score = gaussians(np.random.default_rng(0), 500, 500)
    with pytest.warns(UserWarning, match="FrozenEstimator"):
        WorkingPointClassifier(identity().estimator, 0.1).fit(score[:, None], y)
