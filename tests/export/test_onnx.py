import json

import awkward as ak
import numpy as np
import onnx
import pytest
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skjet
from skjet.export import OnnxTagger, to_onnx
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.export.reader import feeds_of, run
from tests.helpers import shuffled, tiny_tagger, truncated
from tests.io.writers import jetclass_columns


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tagger.onnx"


def tree_feeds(encoder, particles):
    nodes = ak.pad_none(encoder.transform(particles).lund, 150, clip=True)
    features, parent = ak.to_numpy(nodes.features), ak.to_numpy(nodes.parent)
    return {
        "lund_features": features.filled(9),
        "lund_parent": parent.filled(999).astype(np.int64),
        "lund_mask": ~np.ma.getmaskarray(parent),
    }


@pytest.mark.parametrize("name", TAGGERS)
def test_contract(sample, X, y, name, path):
    tagger = make_tagger(name, lr=0.02, batch_size=8).fit(
        X, np.array(["QCD", "top", "W"])[y + (np.arange(96) % 3 == 0)]
    )
    to_onnx(tagger, path)
    assert list(path.parent.iterdir()) == [path]
    assert b"site-packages" not in path.read_bytes()
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 18)]
    shapes = {
        x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim]
        for x in model.graph.input
    }
    usual = {"p4": ["jets", "particles", 4], "mask": ["jets", "particles"]}
    nodes = ["jets", "lund_particles"]
    tree = {"lund_features": [*nodes, 5], "lund_parent": nodes, "lund_mask": nodes}
    assert shapes == (tree if name == "lundnet" else usual)
    assert OnnxTagger(path).classes_.tolist() == tagger.classes_.tolist()

    particles = shuffled(truncated(sample[0][1000:], [0, 1, 2, 3, 5, 23, 24, 25, 128, 128, 128]))
    expected = tagger.predict_proba(particles)
    assert expected.std(axis=0).max() > 1e-3
    feeds = tree_feeds(tagger[0], particles) if name == "lundnet" else feeds_of(particles, 150)
    np.testing.assert_allclose(run(path, feeds), expected, atol=2e-5)
    np.testing.assert_allclose(OnnxTagger(path).predict_proba(particles), expected, atol=2e-5)


def test_further_fields_own_functions_and_the_reference_file(X, y, path):
    X = ak.with_field(X, ak.num(X.constituents), "n")
    X["constituents", "quality"], X["constituents", "unused"] = (
        X.constituents.E % 1,
        X.constituents.E,
    )
    features = ["kinpid_full", "quality", "n", ("own", lambda p: p.pt / p.axis("E"))]
    tagger = make_pipeline(
        skjet.JetConstituentFeaturizer(features, 24, "learned"),
        skjet.PairwiseInteractionEncoder(["ee", ("qq", lambda a, b: a.charge * b.charge)]),
        skjet.ParTClassifier(16, 1, 2, (8,), class_depth=1, jet_features=["n"], max_epochs=1),
    ).fit(X, y)
    to_onnx(tagger, path, reference=path.with_suffix(".json"))
    feeds = feeds_of(X.constituents, 200, ["charge", "pdgId", "quality"]) | {
        "n": X.n.to_numpy().astype("f4")
    }
    np.testing.assert_allclose(run(path, feeds), tagger.predict_proba(X), atol=2e-5)
    metadata = OnnxTagger(path).metadata_
    assert metadata["features"] == tagger[0].get_feature_names_out().tolist()
    assert metadata["units"] == {"momentum": "GeV", "length": "mm"}
    for case in json.loads(path.with_suffix(".json").read_text())["cases"]:
        feeds = {
            n: np.array(x["values"], x["dtype"]).reshape(x["shape"])
            for n, x in case["inputs"].items()
        }
        np.testing.assert_allclose(run(path, feeds), case["probabilities"], atol=1e-4)


def test_a_stored_axis_and_flags_are_inputs_if_the_fit_used_them(X, y, path):
    columns = jetclass_columns(X, "QCD")
    jets = skjet.as_jets(
        columns | {"jet_pt": columns["jet_pt"] * 1.2, "jet_energy": columns["jet_energy"] * 1.3}
    )
    tagger = make_tagger("pfn").set_params(features__features="full").fit(jets, y)
    skjet.save(tagger, path.with_suffix(".skjet"))
    to_onnx(skjet.load(path.with_suffix(".skjet")), path)
    exported = OnnxTagger(path)
    assert exported.metadata_["jet_inputs"] == ["jet_p4"]
    assert {"isMuon", "d0err"} < set(exported.metadata_["particle_inputs"])
    np.testing.assert_allclose(exported.predict_proba(jets), tagger.predict_proba(jets), atol=2e-5)
    with pytest.raises(ValueError, match="stored momentum"):
        exported.predict_proba(jets.constituents)


def test_imported_weights_take_the_axis_that_their_working_points_were_set_with(X, y, path):
    jets = skjet.as_jets(jetclass_columns(X, "QCD"))
    jets["jet_pt"] = jets.jet_pt * 1.2
    imported = make_pipeline(skjet.JetConstituentFeaturizer(), make_tagger("pfn").fit(X, y)[-1])
    imported[-1].input_spec_.axis_columns["constituents"] = None  # as an import has it
    points = skjet.WorkingPointClassifier(FrozenEstimator(imported), 0.3).fit(jets, y)
    to_onnx(points, path)
    np.testing.assert_allclose(
        OnnxTagger(path).predict_proba(jets), points.predict_proba(jets), atol=2e-5
    )


def test_aligned_images_after_a_featurizer(X, y, path):
    imager = skjet.JetImager(
        16, channels=("charged_pt",), center=True, rotate=True, flip=True, normalization="sum"
    )
    tagger = make_pipeline(
        skjet.JetConstituentFeaturizer(max_particles=9), imager, make_tagger("resnext")[-1]
    ).fit(X, y)
    to_onnx(tagger, path, X)
    np.testing.assert_allclose(
        OnnxTagger(path).predict_proba(X), tagger.predict_proba(X), atol=2e-5
    )


def test_ties_in_pt_are_broken_as_the_featurizer_breaks_them(X, y, path):
    tagger = make_tagger("pcnn").fit(X, y)
    to_onnx(tagger, path)
    eta = np.random.default_rng(0).permutation(40) / 100
    jets = skjet.as_jets(
        {"px": [[3.0, 4.0] * 20], "py": [[4.0, 3.0] * 20], "pz": [5 * np.sinh(eta)]}
    )
    np.testing.assert_allclose(
        OnnxTagger(path).predict_proba(jets), tagger.predict_proba(jets), atol=2e-5
    )


def test_a_decorrelated_working_point_can_be_applied_from_the_file_alone(sample, path):
    X, y = (values[:1500] for values in sample)
    ddt = skjet.DDTClassifier(
        make_tagger("pfn"), 0.3, variables=("rho", "pt"), bins=(3, 2), random_state=0
    ).fit(X, y)
    points = skjet.WorkingPointClassifier(
        FrozenEstimator(ddt), {"loose": 0.2}, variables="pt", bins=3
    ).fit(X, y)
    to_onnx(points, path)
    exported = OnnxTagger(path)
    logits = exported.session_.run(["logits"], feeds_of(X.constituents[:200], 200))[0]
    np.testing.assert_allclose(
        logits[:, 1] - logits[:, 0], ddt.decision_function(X[:200]), atol=1e-4
    )
    point = json.loads(onnx.load(path).metadata_props[0].value)["working_points"]["loose"]
    odds = (np.exp(logits) @ point["signal_factors"]) / (
        np.exp(logits) @ point["background_factors"]
    )
    cell = np.digitize(skjet.jet_variable(X[:200], point["variables"][0]), point["inner_edges"][0])
    assert (np.log(odds) >= np.array(point["min_log_odds"])[cell]).tolist() == points.passes(
        X[:200]
    ).loose.tolist()


@pytest.mark.parametrize("opset", [11, 15, 20])
def test_the_opset_is_the_one_asked_for_or_an_error(X, y, path, opset):
    tagger = make_tagger("pfn").fit(X, y)
    if opset == 11:
        with pytest.raises(ValueError, match="opset 11"):
            to_onnx(tagger, path, opset=opset)
        assert not path.exists()
    else:
        to_onnx(tagger, path, opset=opset)
        assert onnx.load(path).opset_import[0].version == opset


def test_an_export_that_disagrees_leaves_the_old_file(X, y, path):
    path.write_bytes(b"old")
    features = ["kin", ("place", lambda p: torch.arange(p.pt.shape[0]) % 5 + 0 * p.pt)]
    tagger = make_tagger("pfn").set_params(features__features=features).fit(X, y)
    with pytest.raises(RuntimeError, match="differs from the pipeline.*no file was written"):
        to_onnx(tagger, path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


def test_foreign_steps_are_refused(X, y, path):
    with pytest.raises(TypeError, match="FunctionTransformer"):
        to_onnx(make_pipeline(FunctionTransformer(), tiny_tagger()).fit(X, y), path)


def test_a_failed_write_names_its_own_file(X, y, path):
    with pytest.raises(FileNotFoundError, match="absent.cases.json"):
        to_onnx(make_tagger("pfn").fit(X, y), path, reference=path.parent / "absent/cases.json")
    assert not list(path.parent.iterdir())


def test_a_file_keeps_to_the_raw_or_the_corrected_axis(X, y, path):
    without = X[:]
    for name in ("px", "py", "pz"):
        without[f"jet_{name}"] = 1.25 * ak.sum(X.constituents[name], axis=1)
    with_factor = ak.with_field(without, 0.2, "jet_rawFactor")
    corrected = tiny_tagger().fit(without, y)
    to_onnx(corrected, path)
    found = OnnxTagger(path).predict_proba(with_factor)
    np.testing.assert_allclose(found, corrected.predict_proba(without), atol=1e-4)
    to_onnx(tiny_tagger().fit(with_factor, y), path)
    with pytest.raises(ValueError, match="jet_rawFactor"):
        OnnxTagger(path).predict_proba(without)
