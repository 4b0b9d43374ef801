"""A file gives its pipeline's scores, or refuses."""

import awkward as ak
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import skjet
from skjet.export import OnnxTagger, to_onnx
from tests.classifiers.taggers import make_tagger
from tests.export.reader import feeds_of, run
from tests.io.writers import jetclass_columns


@pytest.fixture(scope="module")
def imported(X, y):
    """As weights from elsewhere are: their featurizer has seen no jets."""
    trained = make_tagger("pfn", lr=0.02).set_params(features__features="kinpid").fit(X, y)[-1]
    trained.input_spec_.axis_columns["constituents"] = None
    return make_pipeline(skjet.JetConstituentFeaturizer("kinpid"), trained)


@pytest.fixture(scope="module")
def path(imported, tmp_path_factory):
    to_onnx(imported, path := tmp_path_factory.mktemp("imported") / "f.onnx")
    return path


def with_axis(X, *names):
    columns = jetclass_columns(X, "QCD")
    columns |= {"jet_pt": columns["jet_pt"] * 1.2, "jet_energy": columns["jet_energy"] * 1.5}
    columns |= {"jet_eta": columns["jet_eta"] + 0.1, "jet_rawFactor": np.full(len(X), 0.1)}
    stored = {f"jet_{name}": columns[f"jet_{name}"] for name in names}
    return ak.zip({"constituents": X.constituents} | stored, depth_limit=1)


def test_imported_weights_take_any_stored_axis(imported, path, X):
    seen, direction = [], ("pt", "eta", "phi")
    for names in [(), direction, (*direction, "energy"), (*direction, "energy", "rawFactor")]:
        expected = imported.decision_function(jets := with_axis(X, *names))
        assert all(np.abs(expected - other).max() > 1e-3 for other in seen)
        seen.append(expected)
        np.testing.assert_allclose(OnnxTagger(path).decision_function(jets), expected, atol=2e-5)
    feeds = feeds_of(X.constituents, 150, ["pdgId", "charge"]) | {"jet_p4": np.zeros((96, 4), "f4")}
    np.testing.assert_allclose(run(path, feeds), imported.predict_proba(X), atol=2e-5)


def test_a_file_for_one_kind_of_axis_refuses_the_others(imported, X, tmp_path):
    to_onnx(imported, tmp_path / "f.onnx", X)
    with pytest.raises(ValueError, match="written for jets with no stored momentum"):
        OnnxTagger(tmp_path / "f.onnx").predict(with_axis(X, "pt", "eta", "phi"))


def changed(X, **fields):
    particles = {name: X.constituents[name] for name in X.constituents.fields} | fields
    return ak.zip({"constituents": ak.zip(particles)}, depth_limit=1)


def test_what_the_pipeline_refuses_is_refused(imported, path, X):
    p = X.constituents
    far = with_axis(X, "pt", "eta", "phi")
    far["jet_eta"] = far.jet_eta + 3
    for jets, message in [
        (changed(X, **{name: p[name] / 1000 for name in ("px", "py", "pz", "E")}), "TeV"),
        (far, "does not fit the sum"),
        (changed(X, pdgId=p.pdgId * 0 + 4), "that of a quark"),
        (changed(X, charge=ak.where(p.E > 200, np.nan, p.charge)), "NaN"),
    ]:
        for model in (imported, OnnxTagger(path)):
            with pytest.raises(ValueError, match=message):
                model.predict_proba(jets)


def test_flags_that_the_file_would_pass_over(path, X):
    exported, is_photon = OnnxTagger(path), X.constituents.pdgId == 22
    found = exported.predict_proba(changed(X, isPhoton=is_photon))
    np.testing.assert_array_equal(found, exported.predict_proba(X))
    with pytest.raises(ValueError, match="'isPhoton' from pdgId"):
        exported.predict_proba(changed(X, isPhoton=~is_photon))
