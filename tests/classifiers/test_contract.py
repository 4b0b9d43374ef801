"""What every tagger promises."""

import pickle

import awkward as ak
import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)

import skjet
from skjet.metrics import make_rejection_scorer
from tests.classifiers.taggers import TAGGERS, USERS_CLASSES, make_tagger
from tests.helpers import counted_rejection, shuffled, truncated, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:No background is left")


@pytest.fixture(scope="module", params=TAGGERS)
def name(request):
    return request.param


@pytest.fixture
def tagger(name, device):
    return make_tagger(name, device)


@pytest.fixture(scope="module")
def fitted(name, device, X, y):
    return make_tagger(name, device).fit(X, y)


def assert_same_scores(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5)


def test_it_learns(tagger, sample):
    X, y = sample
    tagger.set_params(net__max_epochs=3, net__lr=5e-3).fit(X[:1000], y[:1000])
    assert roc_auc_score(y[-500:], tagger.decision_function(X[-500:])) > 0.8


def test_outputs_agree_with_each_other(fitted, X):
    proba = fitted.predict_proba(X)
    assert proba.shape == (len(X), 2)
    np.testing.assert_allclose(proba.sum(1), 1)
    np.testing.assert_allclose(np.log(proba[:, 1] / proba[:, 0]), fitted.decision_function(X))
    np.testing.assert_allclose(np.log(proba), fitted.predict_log_proba(X))
    np.testing.assert_array_equal(fitted.classes_[proba.argmax(1)], fitted.predict(X))


def test_scores_do_not_depend_on_particle_order(fitted, X):
    assert_same_scores(
        fitted.decision_function(shuffled(X.constituents)), fitted.decision_function(X)
    )


def test_scores_do_not_depend_on_the_batch(fitted, X):
    jets = truncated(X, [0, 1, 2, 3, 5, 8, 13, 21, *[200] * 88])
    together = fitted.decision_function(jets)
    assert np.isfinite(together).all()
    assert together.std() > 1e-4
    alone = [fitted.decision_function(jets[i : i + 1])[0] for i in range(12)]
    assert_same_scores(alone, together[:12])
    assert_same_scores(fitted.decision_function(jets[::-1])[::-1], together)


def test_no_jets_give_no_scores(fitted, X):
    assert fitted.predict_proba(X[:0]).shape == (0, 2)


def test_it_trains_on_batches_of_tiny_jets(tagger, X):
    jets = truncated(X, [0, 0, 1, 1, 2, 3])
    tagger.set_params(net__batch_size=1).fit(jets, [0, 1] * 3)
    assert np.isfinite(tagger.predict_proba(jets)).all()


def test_many_classes_with_any_labels(tagger, X):
    labels = np.array(["top", "QCD", "W"])[np.arange(len(X)) % 3]
    tagger.fit(X, labels)
    assert tagger.classes_.tolist() == ["QCD", "W", "top"]
    assert tagger.decision_function(X).shape == (len(X), 3)
    assert set(tagger.predict(X)) <= set(labels)


def test_cpu_fits_repeat_bit_for_bit(name, X, y):
    first, again, other = (make_tagger(name, random_state=s).fit(X, y)[-1] for s in (0, 0, 1))
    np.testing.assert_array_equal(weights_of(first), weights_of(again))
    assert not np.array_equal(weights_of(first), weights_of(other))


def test_bfloat16_trains_and_stays_near_float32(tagger, X, y):
    half = tagger.set_params(net__precision="bfloat16").fit(X, y).predict_proba(X)
    full = tagger.set_params(net__precision="float32").predict_proba(X)
    assert 0 < np.abs(half - full).mean() < 0.03


def test_fit_leaves_parameters_and_input_alone(tagger, X, y):
    def state():  # not a pickle of X, which changes when its attrs are first read
        return joblib.hash((clone(tagger), y)), X.type, X.to_list(), dict(X.attrs)

    before = state()
    tagger.fit(X, y)
    assert state() == before


def test_a_clone_is_unfitted_and_set_params_keeps_the_weights(fitted, X):
    with pytest.raises(NotFittedError):
        clone(fitted).predict(X)
    changed = pickle.loads(pickle.dumps(fitted)).set_params(net__lr=0.5, net__max_epochs=7)
    assert_same_scores(changed.predict_proba(X), fitted.predict_proba(X))


def test_joblib_round_trip_holds_no_jets(fitted, X, tmp_path):
    joblib.dump(fitted, tmp_path / "tagger.joblib")
    assert b"Examples" not in (tmp_path / "tagger.joblib").read_bytes()
    loaded = joblib.load(tmp_path / "tagger.joblib").set_params(net__device="cpu")
    assert_same_scores(loaded.predict_proba(X), fitted.predict_proba(X))


def test_grid_search_in_two_processes(tagger, X, y):
    scoring = {"rejection": make_rejection_scorer(0.8), "auc": "roc_auc"}
    search = GridSearchCV(
        tagger,
        {"net__lr": [0, 1e-2]},
        scoring=scoring,
        refit="auc",
        cv=2,
        n_jobs=2,
        error_score="raise",
    ).fit(X, y)
    train, test = next(StratifiedKFold(2).split(y, y))
    scores = clone(tagger).set_params(net__lr=0).fit(X[train], y[train]).decision_function(X[test])
    found = {name: search.cv_results_[f"split0_test_{name}"][0] for name in scoring}
    assert found["auc"] == pytest.approx(roc_auc_score(y[test], scores))
    assert found["rejection"] == pytest.approx(counted_rejection(y[test], scores, 0.8))
    assert len(set(search.cv_results_["mean_test_auc"])) == 2
    assert search.best_index_ == search.cv_results_["mean_test_auc"].argmax()


def test_cross_validation_of_an_array_that_splitters_turn_into_lists(name, X, y):
    tagger = make_tagger(name)
    scores = cross_val_score(tagger, X.constituents, y, cv=2, scoring="neg_log_loss")
    proba = cross_val_predict(tagger, X, y, cv=2, method="predict_proba")
    assert scores.mean() == pytest.approx(np.log(proba[np.arange(len(y)), y]).mean())


def test_calibration(tagger, X, y):
    proba = CalibratedClassifierCV(tagger, cv=2).fit(X, y).predict_proba(X)
    assert proba[:, 1].mean() == pytest.approx(y.mean(), abs=0.1)


def test_cached_transformers_give_the_same_model(name, X, y, tmp_path):
    expected = make_tagger(name).fit(X, y).predict_proba(X)
    entries = []
    for _ in range(2):
        cached = make_tagger(name).set_params(memory=str(tmp_path)).fit(X, y)
        np.testing.assert_array_equal(cached.predict_proba(X), expected)
        entries.append(len(list(tmp_path.rglob("output.pkl"))))
    assert entries == [len(cached) - 1] * 2


def test_the_model_file_round_trips(fitted, X, tmp_path):
    skjet.save(fitted, tmp_path / "tagger.skjet")
    loaded = skjet.load(tmp_path / "tagger.skjet", trusted=USERS_CLASSES).set_params(
        net__device="cpu"
    )
    assert_same_scores(loaded.predict_proba(X), fitted.predict_proba(X))


def test_embeddings_are_what_the_output_layer_sees(fitted, X):
    embeddings, output = fitted.transform(X), fitted[-1].module_.output
    weight, bias = (x.detach().cpu().numpy() for x in (output.weight, output.bias))
    assert_same_scores(np.diff(embeddings @ weight.T + bias)[:, 0], fitted.decision_function(X))
    assert len(fitted.get_feature_names_out()) == embeddings.shape[1]


def test_fine_tuning_starts_from_the_fitted_weights(fitted, tagger, X):
    tagger.set_params(net__pretrained=fitted, net__freeze_backbone=True)
    tuned = clone(tagger).fit(X, np.arange(len(X)) % 3)
    assert_same_scores(tuned.transform(X), fitted.transform(X))


def test_jet_level_inputs_reach_the_head(tagger, X):
    # Each jet comes with all four values, so only the field knows the label, and not linearly.
    value = np.tile([700.0, 950.0, 1050.0, 1300.0], 24)
    jets, labels = ak.with_field(X[np.arange(96) // 4], value, "sv_mass"), abs(value - 1000) < 99
    tagger[-1].set_params(jet_features=["sv_mass"], head=32, dropout=0, validation_fraction=None)
    tagger[-1].set_params(optimizer="adamw", schedule="one_cycle", max_epochs=40, lr=0.02)
    assert tagger.fit(jets, labels).score(jets, labels) > 0.95
    with pytest.raises(ValueError, match="no per-jet field 'sv_mass'"):
        tagger.predict(X)
    with pytest.raises(ValueError, match=r"'sv_mass' is NaN.* in jet 2"):
        tagger.predict(ak.with_field(X, np.where(value > 1000, np.nan, 0), "sv_mass"))


def test_fine_tuning_keeps_the_pretrained_norm_statistics(fitted, tagger, X, y):
    tagger.set_params(net__pretrained=fitted, net__lr=0).fit(truncated(X, [5] * len(X)), y)
    assert_same_scores(tagger.decision_function(X), fitted.decision_function(X))
