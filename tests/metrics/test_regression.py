"""Response, resolution and coverage against NumPy, SciPy and repeated experiments."""

import pickle

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.stats import binomtest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score

from skjet.metrics import (
    interval_coverage,
    make_resolution_scorer,
    make_response_scorer,
    resolution,
    response,
    response_in_bins,
)


def by_numpy(ratio):
    low, median, high = np.quantile(ratio, [0.16, 0.5, 0.84], 0, method="averaged_inverted_cdf")
    return median, (high - low) / 2 / median


@pytest.mark.parametrize("shape", [(1,), (2,), (50,), (101, 3)])
def test_weights_count_as_copies_of_a_jet(shape):
    rng = np.random.default_rng(0)
    true, predicted = rng.uniform(1, 2, (2, *shape))
    for weight in (np.ones(len(true), int), rng.integers(1, 4, len(true))):
        expected = by_numpy(np.repeat(predicted / true, weight, axis=0))
        found = [metric(true, predicted, weight / 7) for metric in (response, resolution)]
        np.testing.assert_allclose(found, expected)


def test_negative_weights_cancel_their_jets():
    ratio = np.random.default_rng(0).uniform(1, 2, 100)
    both, weight = np.append(ratio, ratio[:30]), np.repeat([1, -1], [100, 30])
    assert resolution(np.ones(130), both, weight) == pytest.approx(by_numpy(ratio[30:])[1])


def test_a_correction_has_the_response_of_the_corrected_jets():
    gen_pt, jet_pt, correction = np.random.default_rng(0).uniform(1, 2, (3, 99))
    for factor in (correction, 1):
        assert response(gen_pt / jet_pt, factor) == pytest.approx(
            np.median(factor * jet_pt / gen_pt)
        )


def test_negative_predictions_have_the_worst_resolution():
    assert resolution([1, 1, 1], [-1, -2, -3]) == np.inf


def test_columns_are_matched_by_name():
    true = pd.DataFrame({"pt": [10.0, 20.0], "mass": [1.0, 2.0]})
    assert response(true, 2 * true[["mass", "pt"]]).tolist() == [2, 2]


def test_bins_hold_their_jets_and_the_overflow():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(-1, 2, 300), [2.5] * 3)
    predicted = rng.normal(3 + x, 0.1)
    table = response_in_bins(np.ones(303), predicted, x, bins=[0, 1, 2, 3, 4])
    expected = [by_numpy(predicted[x < 1]), by_numpy(predicted[(x >= 1) & (x < 2)])]
    np.testing.assert_allclose(table[["response", "resolution"]], [*expected, *[[np.nan] * 2] * 2])


def test_errors_are_the_spread_among_repeated_experiments():
    rng = np.random.default_rng(0)
    experiment = np.repeat(np.arange(400), 500)
    predicted, weight = rng.lognormal(0, 0.4, 200_000), rng.exponential(size=200_000)
    table = response_in_bins(np.ones(200_000), predicted, experiment, weight, bins=np.arange(401))
    for name in ("response", "resolution"):
        assert table[f"{name}_error"].mean() == pytest.approx(table[name].std(), rel=0.1)


def test_coverage_has_wilsons_interval():
    true = np.random.default_rng(0).normal(size=(200, 2))
    found = interval_coverage(true, -1, np.tile([1, 2], (200, 1)), np.full(200, 3), confidence=0.9)
    for column, high in enumerate([1, 2]):
        inside = int(((true[:, column] >= -1) & (true[:, column] <= high)).sum())
        bounds = binomtest(inside, 200).proportion_ci(0.9, "wilson")
        np.testing.assert_allclose(np.array(found)[:, column], [inside / 200, *bounds])
    assert interval_coverage([0, 5], -1, 1, [3, 1]).value == 0.75


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: response([1, 0], [1, 1]), "not positive for jet 1"),
        (lambda: response([1, 1], ak.Array([1, None])), "y_pred is NaN or inf for jet 1"),
        (lambda: response([1, 1], [[1, 1], [1, 1]]), r"y_pred has \(2, 2\)"),
        (lambda: response([], []), "at least one jet"),
        (lambda: resolution([1, 1], [1, 1], [1, -1]), "positive sum"),
        (lambda: response_in_bins(np.ones((3, 2)), 1, [1, 2, 3]), "several targets"),
        (lambda: response_in_bins([1, 1], 1, [1, 2, 3]), "each of the 2 jets"),
        (lambda: interval_coverage([1], [2], [0]), "swapped"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(1, 5, 200), "weight": rng.integers(1, 5, 200)})
    return X, pd.DataFrame({"pt": X.x * rng.normal(1, 0.1, 200), "mass": 1 + X.x**2})


def test_scorers_take_the_weights_of_the_jets_and_any_target(table):
    X, y = table
    model = LinearRegression().fit(X, y)
    median, width = by_numpy(np.repeat(model.predict(X) / y.to_numpy(), X.weight, axis=0))
    assert make_response_scorer()(model, X, y) == pytest.approx(-np.abs(median - 1).mean())
    for target, expected in ((None, width.mean()), (0, width[0]), ("mass", width[1])):
        scorer = pickle.loads(pickle.dumps(make_resolution_scorer(target)))
        assert scorer(model, X, y) == pytest.approx(-expected)


def test_scorers_take_routed_weights(table):
    X, y = table[0][["x"]], table[1].pt.to_numpy()
    weight, rows = table[0].weight.to_numpy(), np.arange(200)
    with sklearn.config_context(enable_metadata_routing=True):
        model = DummyRegressor(strategy="constant", constant=2).set_fit_request(sample_weight=False)
        options = {"cv": [(rows, rows)], "params": {"sample_weight": weight}}
        (score,) = cross_val_score(model, X, y, scoring=make_resolution_scorer(), **options)
    assert score == pytest.approx(-by_numpy(np.repeat(2 / y, weight))[1])


@pytest.mark.parametrize("make", [make_response_scorer, make_resolution_scorer])
def test_a_search_finds_the_better_regressor_or_stops(make, table):
    X, y = table[0], table[1].pt ** 3
    search = GridSearchCV(Ridge(), {"alpha": [1e9, 1e-3]}, scoring=make(), cv=2)
    assert search.fit(X.assign(x=X.x**3), y).best_params_ == {"alpha": 1e-3}
    with pytest.raises(UserWarning, match="target must be one of"):
        search.set_params(scoring=make("pt")).fit(X, y)
