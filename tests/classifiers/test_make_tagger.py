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


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="size must be one of.*'small'"):
        skjet.make_tagger("tiny")
    with pytest.raises(ValueError, match="Invalid parameter 'epochs'"):
        skjet.make_tagger(epochs=3)
