import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import skjet


def test_it_tags_well_from_few_jets_and_is_saved_and_exported_whole(sample, tmp_path):
    X, y = sample
    tagger = skjet.make_tagger(max_epochs=4, random_state=0).fit(X[:1000], y[:1000])
    assert roc_auc_score(y[4000:], tagger.decision_function(X[4000:])) > 0.975
    assert len(tagger["net"].augmentation_.applied) == 2

    expected = tagger.predict_proba(X[-300:])
    skjet.save(tagger, tmp_path / "tagger.skjet")
    loaded = skjet.load(tmp_path / "tagger.skjet")
    np.testing.assert_array_equal(loaded.predict_proba(X[-300:]), expected)
    pytest.importorskip("onnxruntime")
    skjet.export.to_onnx(loaded, tmp_path / "tagger.onnx")
    found = skjet.export.OnnxTagger(tmp_path / "tagger.onnx").predict_proba(X[-300:])
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_sizes_grow_and_take_the_networks_parameters(X, y):
    sizes = []
    for size in ("small", "medium", "large"):
        tagger = skjet.make_tagger(size, features="kinpid", max_epochs=1).fit(X[:16], y[:16])
        assert len(tagger["net"].history_) == 1
        assert "charge" in tagger["features"].get_feature_names_out()
        sizes.append(sum(x.numel() for x in tagger["net"].module_.parameters()))
    assert sizes == sorted(set(sizes))


def test_fine_tuning_and_the_papers_recipe_replace_the_sizes_rates(X, y):
    def rates(**params):
        tagger = skjet.make_tagger(max_epochs=1, schedule="constant", **params)
        optimizer = tagger.fit(X[:16], y[:16])["net"].net_.optimizer_
        return tagger, type(optimizer).__name__, [group["lr"] for group in optimizer.param_groups]

    first, name, found = rates(recipe="paper")
    assert (name, found) == ("AdamW", [3e-3])
    found = rates(pretrained=first)[2]
    assert (min(found), max(found)) == pytest.approx((3e-4, 50 * 3e-4))
    assert min(rates(pretrained=first, lr=1e-5)[2]) == 1e-5


def test_changed_observables_are_named_briefly(X, y):
    tagger = skjet.make_tagger(max_epochs=1).fit(X[:16], y[:16])
    with pytest.raises(ValueError, match=r"e2\(beta=2.0\).*e2\(beta=1.0\)") as error:
        tagger.set_params(observables__beta=2).predict(X[:2])
    assert len(str(error.value)) < 600


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="size must be one of.*'small'"):
        skjet.make_tagger("tiny")
    with pytest.raises(ValueError, match="Invalid parameter 'epochs'"):
        skjet.make_tagger(epochs=3)
