import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skjet import JetReweighter, ReweightedClassifier
from skjet.metrics import make_auc_scorer, weighted_auc
from tests.meta.toys import table

EDGES = [500, 550, 600, 700, 900, np.inf]


def spectra(X, y, w, columns=("pt",), edges=(EDGES,)):
    return np.array(
        [
            np.histogramdd(X[list(columns)][y == c].to_numpy(), edges, weights=w[y == c])[0]
            for c in (0, 1)
        ]
    )


def test_flat_and_to_a_reference_with_signed_weights():
    X, y = table(20_000)
    w = np.random.default_rng(0).normal(1, 1, len(y))
    before = spectra(X, y, w)
    totals = before.sum(axis=1, keepdims=True)
    flat = JetReweighter("pt", EDGES).fit(X, y, w).weights(X, y, w)
    np.testing.assert_allclose(spectra(X, y, flat), totals / 5 * np.ones(5))
    matched = JetReweighter("pt", EDGES, reference=1).fit(X, y, w).weights(X, y, w)
    np.testing.assert_allclose(spectra(X, y, matched), totals * before[1] / totals[1])
    np.testing.assert_allclose(matched[y == 1], w[y == 1])


@pytest.mark.filterwarnings("ignore:.*another class lacks")
def test_sparse_and_empty_bins_keep_the_classes_alike_and_the_weights_bounded():
    X, y = table(2000)
    edges = [np.linspace(500, 3000, 21), np.linspace(0, 1000, 21)]
    reweighter = JetReweighter(["pt", "mass"], edges, max_factor=5).fit(X, y)
    w = reweighter.weights(X, y)
    background, signal = spectra(X, y, w, ("pt", "mass"), edges)
    np.testing.assert_allclose(background / (y == 0).sum(), signal / y.sum())
    assert w.min() == 0
    assert w.max() == pytest.approx(5)
    assert np.isfinite(reweighter.weights(*table(5000, seed=1))).all()


def test_classes_that_hardly_overlap():
    X, y = np.array([[1.0], [2], [2], [3]]), np.array([0, 0, 1, 1])
    with pytest.warns(UserWarning, match="50% of class"):
        JetReweighter(0, [0, 1.5, 2.5, 4]).fit(X, y)
    with pytest.raises(ValueError, match="No bin"):
        JetReweighter(0, [0, 2, 4]).fit(X[[0, 3]], [0, 1])
    with pytest.raises(ValueError, match="table without a column 'pt'"):
        JetReweighter().fit(X, y)


def test_integer_weights_equal_repeated_jets():
    X, y = table(3000)
    w = np.arange(3000) % 3
    repeated = JetReweighter().fit(X.loc[X.index.repeat(w)], y.repeat(w))
    np.testing.assert_allclose(JetReweighter().fit(X, y, w).factors_, repeated.factors_)


def test_trees_can_no_longer_use_the_variable():
    (X, y), (X_test, y_test) = table(30_000), table(10_000, 1)
    trees = HistGradientBoostingClassifier(max_iter=10, max_depth=2)
    areas = [
        weighted_auc(y_test, model.fit(X[["pt"]], y).decision_function(X_test[["pt"]]))
        for model in (trees, ReweightedClassifier(trees, bins=100))
    ]
    assert areas[0] > 0.65
    assert abs(areas[1] - 0.5) < 0.06


class Spy(ClassifierMixin, BaseEstimator):
    seen = []  # noqa: RUF012

    def fit(self, X, y, sample_weight):
        self.classes_ = np.unique(y)
        self.seen.append(sample_weight)
        return self

    def decision_function(self, X):
        return X[:, 0]


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_learns_the_weights_on_each_training_fold(routing):
    X, y = table(4000)
    w, Spy.seen = np.linspace(1, 2, 4000), []
    model = ReweightedClassifier(make_pipeline(StandardScaler(), Spy()))
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(
            model, {"bins": [7]}, scoring=make_auc_scorer(), cv=KFold(2), refit=False
        )
        search.fit(X, y, sample_weight=w)
    for seen, rows in zip(Spy.seen, (slice(2000, None), slice(2000)), strict=True):
        fold = X[rows], y[rows], w[rows]
        np.testing.assert_allclose(seen, JetReweighter(bins=7).fit(*fold).weights(*fold))
