import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from skjet import JetConstituentFeaturizer, JetObservableEncoder, LundTreeEncoder
from skjet.export import OnnxTagger, to_cmssw, to_int8, to_onnx
from tests.classifiers.taggers import make_tagger
from tests.helpers import truncated


def test_a_network_on_particles_and_featurized_nodes(X, y, tmp_path):
    nodes = JetConstituentFeaturizer(["ln_kt", "plane"], 8, collection="lund", order="ln_kt")
    tagger = make_pipeline(LundTreeEncoder(), nodes, *make_tagger("pfn")).fit(X, y)
    to_onnx(tagger, tmp_path / "model.onnx", X)
    jets, exported = truncated(X, [0, 1, 2, 100, 100]), OnnxTagger(tmp_path / "model.onnx")
    np.testing.assert_allclose(exported.predict_proba(jets), tagger.predict_proba(jets), atol=2e-5)
    assert set(exported.feeds(jets)) == {"p4", "mask", "lund_mask", "lund_ln_kt", "lund_plane"}


def test_int8_is_calibrated_on_the_trees(X, y, tmp_path):
    tagger = make_tagger("lundnet", channels=(64,), width=64, max_epochs=3).fit(X, y)
    to_int8(tagger, tmp_path / "model.onnx", X, y, max_auc_loss=0.05, max_relative_loss=1)
    found = OnnxTagger(tmp_path / "model.onnx").decision_function(X)
    assert np.corrcoef(found, tagger.decision_function(X))[0, 1] > 0.98


def test_what_cannot_have_the_pipelines_tree_is_refused(X, y, tmp_path):
    tagger = make_tagger("lundnet").fit(X, y)
    with pytest.raises(ValueError, match="cannot make a Lund tree"):
        to_cmssw(tagger, tmp_path)
    with pytest.raises(ValueError, match="whole pipeline"):
        to_onnx(tagger[-1], tmp_path / "model.onnx", tagger[0].transform(X))


def test_soft_drop_is_refused(X, y, tmp_path):
    tagger = make_pipeline(JetObservableEncoder(["softdrop_mass"]), *make_tagger("pfn")).fit(X, y)
    with pytest.raises(ValueError, match=r"\['softdrop_mass'\] need the jet clustered"):
        to_onnx(tagger, tmp_path / "model.onnx")
