"""What every regressor promises, and the losses and quantiles that they share."""

import pickle

import awkward as ak
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import EpochScoring

import skjet
from skjet.io import open_jets
from tests.classifiers.taggers import TAGGERS, USERS_CLASSES, make_regressor, make_tagger
from tests.helpers import shuffled, truncated, weights_of


@pytest.fixture(scope="module", params=TAGGERS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def mass(sample):
    return skjet.jet_variable(sample[0][:1500], "mass")


@pytest.fixture(scope="module")
def fitted(name, device, X, mass):
    targets = np.c_[mass[:96], 1e6 - mass[:96] / 1000]
    return make_regressor(name, device, quantiles=(0.1, 0.5, 0.9)).fit(X, targets)


def test_it_learns_in_the_targets_units(name, device, sample, mass):
    X, target = sample[0][:1500], 5e4 + 1000 * mass
    regressor = make_regressor(name, device, max_epochs=3, lr=5e-3).fit(X[:1000], target[:1000])
    assert r2_score(target[1000:], regressor.predict(X[1000:])) > 0.3


def test_results_do_not_depend_on_order_or_batch(fitted, X):
    together = fitted.predict(X)
    assert together.shape == (96, 2)
    assert (together.std(axis=0) > 0).all()
    np.testing.assert_allclose(fitted.predict(shuffled(X.constituents)), together, atol=1e-3)
    np.testing.assert_allclose(fitted.predict(X[3:4]), together[3:4], atol=1e-3)
    assert np.isfinite(fitted.predict(truncated(X, [0, 1, 2]))).all()
    assert fitted.predict(X[:0]).shape == (0, 2)


def test_quantiles_cannot_cross(fitted, X):
    wild = pickle.loads(pickle.dumps(fitted))
    wild[-1].module_.output.weight.data.normal_(std=5)
    quantiles = skjet.predict_quantiles(wild, X)
    assert quantiles.shape == (96, 2, 3)
    assert (np.diff(quantiles) >= 0).all()


def test_it_is_saved_whole(fitted, X, tmp_path):
    skjet.save(fitted, tmp_path / "model")
    loaded = skjet.load(tmp_path / "model", trusted=USERS_CLASSES).set_params(net__device="cpu")
    np.testing.assert_allclose(loaded.predict(X), fitted.predict(X), atol=1e-3)
    np.testing.assert_allclose(
        skjet.predict_quantiles(loaded, X), skjet.predict_quantiles(fitted, X), atol=1e-3
    )


def test_fine_tuning_goes_to_a_classifier_and_back(name, device, fitted, X, y, mass):
    classifier = make_tagger(name, device, pretrained=fitted, freeze_backbone=True).fit(X, y)
    regressor = make_regressor(name, device, pretrained=classifier, freeze_backbone=True)
    for model in (classifier, regressor.fit(X, mass[:96])):
        np.testing.assert_allclose(model.transform(X), fitted.transform(X), atol=1e-5)


def test_fine_tuning_on_like_targets_starts_from_the_sources_values(X, mass):
    source = make_regressor("pfn").fit(X, mass[:96])
    tuned = make_regressor("pfn", pretrained=source, lr=0)
    np.testing.assert_array_equal(tuned.fit(X[:60], mass[:60]).predict(X), source.predict(X))
    assert np.median(tuned.fit(X, 1e4 + mass[:96]).predict(X)) > 9e3


def test_a_search_over_files_picks_what_learns(sample, mass, tmp_path):
    ak.to_parquet(sample[0][:600], tmp_path / "jets")
    files, _ = open_jets(tmp_path / "jets", buffer_size=128)
    search = GridSearchCV(make_regressor("pfn", max_epochs=3), {"net__lr": [0, 0.01]}, cv=2)
    assert search.fit(files, mass[:600]).best_params_ == {"net__lr": 0.01}
    np.testing.assert_allclose(search.predict(files), search.predict(sample[0][:600]), atol=1e-3)


def test_a_resumed_fit_is_the_same_fit(X, mass, tmp_path):
    fits = [make_regressor("pfn", checkpoint_dir=tmp_path).fit(X, mass[:96]) for _ in range(2)]
    np.testing.assert_array_equal(*(weights_of(fit[-1]) for fit in fits))
    clone(fits[0]).fit(X, 2 * mass[:96])
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("loss", "expected"), [("squared", 2.0), ("huber", 0.171), ("log_cosh", 0.174)]
)
def test_each_loss_finds_its_own_centre(X, loss, expected):
    """With N(0, 1) and a tenth of outliers at 20, the mean is 2. The others solve E ψ = 0."""
    rng = np.random.default_rng(0)
    target = np.where(np.arange(2000) % 10, rng.normal(size=2000), 20)
    same_jets = truncated(X, [2])[np.zeros(2000, int)]
    regressor = make_regressor("pfn", loss=loss, quantiles=(0.16, 0.5), batch_size=500, lr=0.02)
    regressor.set_params(net__max_epochs=40, net__schedule="cosine", net__validation_fraction=None)
    assert regressor.fit(same_jets, target).predict(same_jets[:1]) == pytest.approx(
        expected, abs=0.08
    )
    found = skjet.predict_quantiles(regressor, same_jets[:1])[0]
    np.testing.assert_allclose(found, np.quantile(target, [0.16, 0.5]), atol=0.05)


@pytest.mark.parametrize("as_task", [False, True])
def test_intervals_cover_new_jets_though_the_network_has_learnt_its_own_by_heart(sample, as_task):
    X, rng = sample[0][:2000], np.random.default_rng(0)
    X["noise"] = noise = rng.normal(size=2000)
    X["weight"] = np.where(noise > 0, 1.0, 2.0)
    task = skjet.tasks.RegressionTask("noise", quantiles=(0.16, 0.84))
    options = {"tasks": {"noise": task}} if as_task else {"quantiles": task.quantiles}
    regressor = make_regressor("pfn", max_epochs=1, **options)
    jets = regressor[0].fit_transform(X)
    # The training targets are a tenth as wide, as those that were learnt by heart would seem.
    training = ak.with_field(jets[:500], noise[:500] / 10, "noise")
    net = regressor[-1].fit(training, noise[:500] / 10, X_val=jets[500:1250], y_val=noise[500:1250])
    new = jets[1250:]
    found = net.predict_tasks(new)["noise"].quantiles if as_task else net.predict_quantiles(new)
    below = np.average(noise[1250:, None] < found, axis=0, weights=X.weight[1250:])
    np.testing.assert_allclose(below, [0.16, 0.84], atol=0.05)


def test_the_truth_behind_a_ratio_is_no_input(X, mass):
    jets = ak.with_field(X, mass[:96], "gen_mass")
    with pytest.raises(ValueError, match=r"\['gen_mass'\] are named like the simulation's truth"):
        make_regressor("pfn", jet_features=["gen_mass"]).fit(jets, mass[:96] / 173)


def test_scoring_callbacks_see_the_targets_units(X, mass):
    scoring = EpochScoring("neg_mean_absolute_error", name="error", lower_is_better=False)
    regressor = make_regressor("pfn", callbacks=[scoring])
    jets = regressor[0].fit_transform(X)
    net = regressor[-1].fit(jets[:64], mass[:64], X_val=jets[64:], y_val=mass[64:96])
    expected = np.abs(net.predict(jets[64:]) - mass[64:96]).mean()
    assert -net.history_[-1, "error"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("target", "params", "message"),
    [
        ([1, 2, np.nan, 4], {}, "y is NaN.* for jet 2"),
        ([1, 2, 3], {}, "4 jets but y has 3"),
        (["a", "b", "a", "b"], {}, "labels need a classifier"),
        ([1, 2, 3, 4], {"quantiles": (0.84, 0.16)}, "quantiles must rise"),
        ([1, 2, 3, 4], {"jet_features": ["answer"]}, "'answer' equals y"),
    ],
)
def test_bad_targets_are_named(X, target, params, message):
    with pytest.raises(ValueError, match=message):
        make_regressor("pfn", **params).fit(ak.with_field(X[:4], [1, 2, 3, 4], "answer"), target)
