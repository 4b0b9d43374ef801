import os
import pickle
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from skorch.callbacks import EarlyStopping

import skjet
from tests.classifiers.taggers import TAGGERS, USERS_CLASSES, make_tagger
from tests.helpers import tiny_tagger, truncated, with_extras
from tests.meta.wrappers import WRAPPERS

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tagger.skjet"


@pytest.fixture
def saved(X, y, path):
    skjet.save(tiny_tagger().fit(X, y), path)
    return path


def probe_jets(X):
    return with_extras(truncated(X, [0, 1, 3, *[128] * 5]))


def recorded_outputs(model, X):
    if is_regressor(model):
        results = skjet.predict_tasks(model, X)
        origins = ak.sum(results["charge"].probabilities[:, :, 0], axis=1)
        return np.c_[skjet.predict_quantiles(model, X), results["size"].value, origins.to_numpy()]
    return model.decision_function(X)


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("format_*/*.skjet")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_released_files_give_their_recorded_scores(X, path):
    """These files are never regenerated. See tests/data/README.md for adding one."""
    found = recorded_outputs(skjet.load(path, trusted=USERS_CLASSES), probe_jets(X))
    np.testing.assert_allclose(found, np.loadtxt(path.with_suffix(".txt")), atol=1e-5, rtol=1e-4)


def test_every_tagger_has_a_released_file():
    assert {*TAGGERS, *WRAPPERS} <= {path.stem for path in DATA.glob("format_*/*.skjet")}


@pytest.mark.parametrize("name", ["part", "particlenet_lite"])
def test_a_version_1_file_can_be_saved_again_and_fine_tuned(X, y, path, name):
    old = DATA / "format_1" / f"{name}.skjet"
    expected = skjet.load(old).decision_function(X)
    skjet.save(skjet.load(old), path)
    np.testing.assert_array_equal(skjet.load(path).decision_function(X), expected)
    tuned = make_tagger(name, pretrained=old, lr=0).fit(X, y)
    np.testing.assert_allclose(tuned.decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    "change", [{"channels": (60_000, 60_000)}, {"channels": ((8,) * 100_000,)}, {"k": [10**9] * 2}]
)
def test_a_file_cannot_ask_for_more_memory_than_its_weights_take(X, y, path, change):
    tagger = tiny_tagger().fit(X, y)
    tagger[-1].architecture_ |= change
    skjet.save(tagger, path)
    with pytest.raises(ValueError, match="far larger|k must be below"):
        skjet.load(path)


@pytest.mark.parametrize("labels", [[False, True], ["QCD", "tøp"], np.array(["a", "b"], object)])
def test_parameters_labels_and_learned_scaling_come_back(X, y, path, labels):
    labels = np.asarray(labels)
    params = {"class_weight": {labels[1]: 2.0}, "optimizer": torch.optim.NAdam, "k": np.int64(3)}
    tagger = tiny_tagger(**params).set_params(features__scaling="learned").fit(X, labels[y])
    skjet.save(tagger, path)
    loaded = skjet.load(path)
    np.testing.assert_array_equal(loaded.predict(X), tagger.predict(X), strict=True)
    np.testing.assert_array_equal(loaded.predict_proba(X), tagger.predict_proba(X))
    assert [step.get_params() for step in loaded] == [step.get_params() for step in tagger]
    assert loaded[-1].history_[:, "valid_loss"] == tagger[-1].history_[:, "valid_loss"]
    assert loaded[-1].best_epoch_ == tagger[-1].best_epoch_


def test_parameters_changed_after_fit_do_not_change_the_saved_network(X, y, path):
    tagger = tiny_tagger().fit(X, y).set_params(net__k=9, net__channels=(4,))
    skjet.save(tagger, path)
    np.testing.assert_array_equal(skjet.load(path).predict_proba(X), tagger.predict_proba(X))


def test_a_model_for_an_absent_gpu_opens(X, y, path):
    tagger = tiny_tagger().fit(X, y)
    expected = tagger.predict_proba(X)
    skjet.save(tagger.set_params(net__device="cuda:63"), path)
    for loaded in (skjet.load(path), pickle.loads(pickle.dumps(tagger))):
        np.testing.assert_array_equal(loaded.predict_proba(X), expected)


def test_what_cannot_be_stored_is_refused_and_the_old_file_stays(X, y, saved):
    before = saved.read_bytes()
    for tagger, message in [
        (tiny_tagger().set_params(features__features=[lambda p: p.pt]), "lambda.*features"),
        (tiny_tagger(callbacks=[EarlyStopping()]), r"set_params\(callbacks=None\)"),
        (make_pipeline(tiny_tagger(), LogisticRegression()), "LogisticRegression.*joblib"),
    ]:
        with pytest.raises(TypeError, match=message):
            skjet.save(tagger.fit(X, y), saved)
    with pytest.raises(NotFittedError):
        skjet.save(tiny_tagger(), saved)
    assert saved.read_bytes() == before


def test_a_failed_write_leaves_the_old_file(X, y, saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        skjet.save(tiny_tagger(random_state=1).fit(X, y), saved)
    assert [file.read_bytes() for file in saved.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:100], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: pickle.dumps([1] * 99), "not a skjet model"),
        (lambda content: safetensors.torch.save({"a": torch.ones(1)}), "not a skjet model"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
        (lambda content: content.replace(b'"version":"2"', b'"version":"3"'), "newer.*Upgrade"),
    ],
)
def test_a_bad_file_is_named(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=f"tagger.skjet.*{message}"):
        skjet.load(saved)


def test_a_pipeline_left_inconsistent_by_a_failed_refit_is_refused(X, y, path):
    tagger = tiny_tagger().set_params(features__scaling="learned").fit(X, y)
    with pytest.raises(ValueError, match="labels"):
        tagger.fit(X[:50], y[:49])
    with pytest.raises(ValueError, match="Fit the pipeline again"):
        skjet.save(tagger, path)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_search_is_saved_as_its_best_estimator_and_can_be_fine_tuned(X, y, path, frozen):
    search = GridSearchCV(tiny_tagger(), {"net__k": [3]}, cv=2)
    inner = FrozenEstimator(search.fit(X, y)) if frozen else search
    points = skjet.WorkingPointClassifier(inner, 0.4, random_state=0).fit(X, y)
    skjet.save(points, path)
    assert skjet.load(path).passes(X).equals(points.passes(X))
    tuned = tiny_tagger(k=3, pretrained=path, lr=0).fit(X, y)
    np.testing.assert_allclose(tuned.predict_proba(X), points.predict_proba(X), atol=1e-6)
    skjet.save(points.estimator_, path)
    np.testing.assert_array_equal(skjet.load(path).predict_proba(X), points.predict_proba(X))


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize("refit", [True, lambda results: 0], ids=["best", "function"])
def test_a_search_without_scores_is_neither_saved_nor_exported(X, y, path, refit):
    search = GridSearchCV(
        tiny_tagger(max_epochs=1), {}, cv=2, scoring=lambda *_: np.nan, refit=refit
    ).fit(X, y)
    for write in (skjet.save, skjet.export.to_onnx):
        for estimator in (search, FrozenEstimator(search)):
            with pytest.raises(ValueError, match="best score is NaN"):
                write(estimator, path)
    assert not path.exists()
