import json

import awkward as ak
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skjet
from skjet import JetConstituentFeaturizer, JetObservableEncoder, JetObservables
from skjet.datasets import top_sample_path
from skjet.io import open_jets, read_jets
from tests.helpers import shuffled, truncated, with_extras


def pipeline(encoder=None, **params):
    net = skjet.PFNClassifier(max_epochs=1, random_state=0, device="cpu", **params)
    featurizer = JetConstituentFeaturizer(max_particles=8)
    return make_pipeline(encoder or JetObservableEncoder(), featurizer, net)


@pytest.fixture(scope="module")
def tagger(X, y):
    return pipeline().fit(X, y)


def columns(encoder, X):
    jets = encoder.fit_transform(X)
    return np.column_stack([ak.to_numpy(jets[name]) for name in encoder.get_feature_names_out()])


def test_the_fields_are_the_tables_values_or_their_logarithms(X):
    names = ["mass", "tau32", "D2"]
    table = JetObservables(names).fit_transform(X)
    np.testing.assert_allclose(columns(JetObservableEncoder(names, log=False), X), table, 1e-6)
    logarithms = columns(JetObservableEncoder(names), X)
    np.testing.assert_allclose(logarithms, np.log(table + np.array([1, 1e-3, 1e-3])), atol=1e-6)


def test_each_jet_is_finite_and_depends_on_its_own_particles_in_any_order(X):
    jets = truncated(X, [0, 1, 2, 3, 200, 200])
    found = columns(JetObservableEncoder(), jets)
    assert np.isfinite(found).all()
    alone = [columns(JetObservableEncoder(), shuffled(jets[[i]])) for i in range(6)]
    np.testing.assert_allclose(found, np.concatenate(alone), atol=1e-5)


def test_the_network_sees_the_whole_jet_through_them(tagger, X, y):
    mixed = pipeline(jet_features=["size"]).fit(with_extras(X), y)
    assert mixed[-1].input_spec_.jet_features == ("size", *tagger[0].get_feature_names_out())
    assert not tagger[-1].augmentation_.left_out  # they do not turn with the jet
    jets = tagger[:-1].transform(X)
    np.testing.assert_allclose(np.exp(jets.obs_log_multiplicity) - 1, ak.num(X.constituents), 1e-5)
    changed = ak.with_field(jets, jets.obs_log_e3 + 1, "obs_log_e3")
    assert not np.allclose(tagger[-1].predict_proba(changed), tagger.predict_proba(X))


def test_files_streams_and_the_model_file_give_the_same(tagger, X, y, tmp_path):
    expected = tagger.predict_proba(X)
    skjet.save(tagger, tmp_path / "model")
    loaded = skjet.load(tmp_path / "model")
    stream = open_jets(top_sample_path(), inputs_of=loaded, buffer_size=32)[0][: len(X)]
    np.testing.assert_allclose(loaded.predict_proba(stream), expected, atol=1e-5)
    read = read_jets(top_sample_path(), inputs_of=loaded)[0][: len(X)]
    np.testing.assert_allclose(loaded.predict_proba(read), expected, atol=1e-5)
    assert clone(tagger).fit(stream, y)[-1].input_spec_.stage == tagger[-1].input_spec_.stage


def test_onnx_computes_them_from_the_momenta(X, y, tmp_path):
    """``make_tagger``'s test exports the whole default set."""
    runtime = pytest.importorskip("onnxruntime")
    tagger = pipeline(JetObservableEncoder(["girth", "D2", "subjets3_pair_mass2"])).fit(X, y)
    skjet.export.to_onnx(tagger, path := tmp_path / "model.onnx", opset=15)
    inputs = {x.name for x in runtime.InferenceSession(path).get_inputs()}
    assert inputs == {"p4", "mask"}
    found = skjet.export.OnnxTagger(path).predict_proba(X)
    np.testing.assert_allclose(found, tagger.predict_proba(X), atol=1e-5)


def test_cmssw_gets_them_too(X, y, tmp_path):
    pytest.importorskip("onnxruntime")
    tagger = pipeline(JetObservableEncoder(["mass", "e2"])).fit(X, y)
    skjet.export.to_cmssw(tagger, tmp_path, puppi=False)  # which compares it with the pipeline
    assert "jet_features" not in json.loads((tmp_path / "preprocess.json").read_text())


def test_what_cannot_work_is_refused(tagger, X, y, tmp_path):
    with pytest.raises(ValueError, match="Put it first"):
        JetObservableEncoder().fit_transform(tagger[1].transform(X))
    with pytest.raises(ValueError, match=r"Add JetObservableEncoder\(\) before"):
        tagger[1:].predict(X)
    with pytest.raises(ValueError, match=r"beta=2\.0.*but the network was trained on"):
        tagger[1:].predict(JetObservableEncoder(beta=2).fit_transform(X))
    clustered = pipeline(JetObservableEncoder(["mass", "tau32"])).fit(X, y)
    with pytest.raises(ValueError, match=r"Train with \['medoid_tau32'\]"):
        skjet.export.to_onnx(clustered, tmp_path / "model.onnx")
