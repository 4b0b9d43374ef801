"""A search gives the right winner or stops, under scikit-learn's default ``error_score``."""

import warnings

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

from skjet import metrics
from tests.metrics.toys import gaussians

IS_TOP, SCORE = gaussians(np.random.default_rng(0), 200, 200, shift=1)
X, Y = SCORE[:, None], np.where(IS_TOP, "top", "QCD")


class Scaled(LogisticRegression):
    def __init__(self, factor=1.0):
        super().__init__()
        self.factor = factor

    def decision_function(self, X):
        return self.factor * super().decision_function(X)


def search(scoring, **options):
    return GridSearchCV(Scaled(), {"factor": [np.nan, -1, 1]}, scoring=scoring, **options).fit(X, Y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("scorer", "cv", "message"),
    [
        (metrics.make_rejection_scorer(), 2, "unclear which is signal"),
        (metrics.make_auc_scorer("Top"), 2, "not among the labels"),
        (metrics.make_efficiency_scorer(0.1, "top", {"QCD": -1}), 2, "must be positive"),
        (metrics.make_sculpting_scorer("msd", "top"), 2, "msd"),
        (metrics.make_sculpting_scorer(0, "top", bin=3), 2, "'bin'"),
        (metrics.make_rejection_scorer(0.5, "top"), KFold(4), "stratify"),
    ],
)
def test_a_faulty_set_up_stops_everything(scorer, cv, message):
    filters = list(warnings.filters)
    for run in (
        lambda: search(scorer, cv=cv),
        lambda: search({"ours": scorer, "theirs": "accuracy"}, refit="ours", cv=cv),
        lambda: search(lambda *arguments: scorer(*arguments), cv=cv),
        lambda: cross_val_score(Scaled(), X, Y, scoring=scorer, cv=cv),
    ):
        with pytest.raises(UserWarning, match=message):
            run()
    assert warnings.filters == filters


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_it_stops_from_a_worker(backend):
    with parallel_config(backend), pytest.raises(UserWarning, match="unclear which is signal"):
        search(metrics.make_rejection_scorer(), n_jobs=2)


def test_a_direct_call_raises_the_error_itself():
    with pytest.raises(ValueError, match="unclear which is signal"):
        metrics.make_rejection_scorer()(Scaled().fit(X, Y), X, Y)


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_candidate_that_diverges_only_loses():
    with pytest.warns(UserWarning, match="diverge"):
        found = search(metrics.make_rejection_scorer(0.7, "top"), cv=2)
    assert found.best_params_ == {"factor": 1}
