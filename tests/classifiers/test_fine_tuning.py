import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import Pipeline
from skorch.callbacks import EarlyStopping

import skjet
from tests.helpers import tiny_tagger, weights_of


@pytest.fixture(scope="module")
def source(X):
    return tiny_tagger().fit(X, np.arange(len(X)) % 3)


def fine_tuner(pretrained, features="kin", kind=skjet.ParticleNetClassifier, **params):
    if kind is skjet.ParticleNetClassifier:
        params = {"k": 4, "channels": [8, 8], "head": (8,)} | params
    net = kind(pretrained=pretrained, max_epochs=1, random_state=0, device="cpu", **params)
    return Pipeline([("features", skjet.JetConstituentFeaturizer(features, 24)), ("net", net)])


def test_every_fold_starts_from_the_pretrained_weights(source, X, y):
    before = weights_of(source[-1])
    tagger = fine_tuner(source, freeze_backbone=True)
    for fold in cross_validate(tagger, X, y, cv=2, return_estimator=True)["estimator"]:
        np.testing.assert_array_equal(fold.transform(X), source.transform(X))
        assert fold.predict_proba(X).shape == (96, 2)
    fine_tuner(source).fit(X, y)
    np.testing.assert_array_equal(weights_of(source[-1]), before)


def test_the_head_has_its_own_rate_and_stays_for_the_same_classes(source, X):
    # Adam's first step moves every weight by the learning rate.
    tagger = fine_tuner(source, schedule="constant", batch_size=96, weight_decay=0)
    tuned = tagger.fit(X, np.arange(96) % 3)[-1].module_
    for name, rate in (("output.weight", 50 * 3e-4), ("hidden.0.0.weight", 3e-4)):
        step = tuned.get_parameter(name) - source[-1].module_.get_parameter(name)
        assert step.abs().max().item() == pytest.approx(rate, rel=1e-2)


def test_a_saved_file_is_as_good_as_the_model(source, X, y, tmp_path):
    skjet.save(source, tmp_path / "source.skjet")
    grid = {"net__pretrained": [tmp_path / "source.skjet", FrozenEstimator(source)]}
    search = GridSearchCV(fine_tuner(None), grid, cv=2, scoring="neg_log_loss", error_score="raise")
    first, second = search.fit(X, y).cv_results_["mean_test_score"]
    assert first == second


def test_a_fine_tuned_model_opens_without_its_source(source, X, y, tmp_path):
    skjet.save(source, tmp_path / "source.skjet")
    tuned = fine_tuner(tmp_path / "source.skjet").fit(X, y)
    skjet.save(tuned, tmp_path / "tuned.skjet")
    (tmp_path / "source.skjet").unlink()
    loaded = skjet.load(tmp_path / "tuned.skjet")
    np.testing.assert_array_equal(loaded.predict_proba(X), tuned.predict_proba(X))


def test_a_frozen_backbone_can_be_released_by_a_warm_start(source, X, y):
    tagger = fine_tuner(source, freeze_backbone=True, warm_start=True).fit(X, y)
    tagger.set_params(net__freeze_backbone=False).fit(X, y)
    norms = (model[-1].module_.backbone.input_norm.weight for model in (tagger, source))
    assert not torch.equal(*norms)


def test_mismatches_are_errors(source, X, y):
    for tagger, message in [
        (fine_tuner(source, ["log_pt", "charge"]), "was trained on"),
        (fine_tuner(source, k=16), "pretrained network, which has k=4"),
        (fine_tuner(source, kind=skjet.ParTClassifier), "cannot start from"),
        (fine_tuner(clone(source)), "not fitted"),
        (fine_tuner("ParticleNet"), "neither a file"),
        (fine_tuner(None, freeze_backbone=True), "random weights"),
    ]:
        with pytest.raises(ValueError, match=message):
            tagger.fit(X, y)


def test_another_function_under_the_same_name_is_another_feature(X, y):
    own = tiny_tagger().set_params(features__features=[lambda p: p.pt]).fit(X, y)
    fine_tuner(own, [lambda p: p.pt]).fit(X, y)
    with pytest.raises(ValueError, match="functions differ"):
        fine_tuner(own, [lambda p: p.pz]).fit(X, y)


def test_the_sources_callbacks_do_not_keep_a_fine_tuned_model_from_being_saved(X, y, tmp_path):
    tuned = fine_tuner(tiny_tagger(callbacks=[EarlyStopping()]).fit(X, y)).fit(X, y)
    skjet.save(tuned, tmp_path / "tuned.skjet")
    refitted = skjet.load(tmp_path / "tuned.skjet").fit(X, y)
    np.testing.assert_array_equal(refitted.predict_proba(X), tuned.predict_proba(X))
