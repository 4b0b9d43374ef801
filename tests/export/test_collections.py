import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.pipeline import make_pipeline
from torch import nn

import skjet
from skjet.export import OnnxTagger, to_onnx
from skjet.io import read_jets
from skjet.tasks import RegressionTask
from tests.classifiers.taggers import make_tagger
from tests.export.reader import feeds_of, pad, run
from tests.helpers import data_file, shuffled, with_extras


@pytest.fixture(scope="module")
def jets(X):
    jets = with_extras(X)
    jets["constituents"] = shuffled(jets.constituents)
    jets["sv", "px"] = jets.sv.px * 0.98  # or each would be as near a neighbour as its original
    return jets


def vertices(*features):
    return skjet.JetConstituentFeaturizer(list(features), 3, collection="sv")


def without_constituents(jets, rows):
    keep = ak.broadcast_arrays(~np.isin(np.arange(len(jets)), rows), jets.constituents.px)[0]
    return ak.with_field(jets, jets.constituents[keep], "constituents")


@pytest.mark.parametrize("name", ["particlenet", "part", "lgatr_slim"])
def test_each_collection_has_its_own_inputs(jets, y, name, tmp_path):
    tagger = make_tagger(name, lr=0.02, batch_size=8)
    tagger.steps.insert(1, ("sv", vertices("log_pt", "delta_eta", "charge")))
    skjet.save(tagger.fit(jets, y), tmp_path / "tagger.skjet")
    to_onnx(skjet.load(tmp_path / "tagger.skjet"), path := tmp_path / "tagger.onnx")
    jets = without_constituents(jets, [0, 1, 2])
    assert {0, 1, 4} <= set(ak.num(jets.sv).tolist())
    feeds = feeds_of(jets.constituents, 150)
    feeds |= {f"sv_{key}": x for key, x in feeds_of(jets.sv, 20, ["charge"]).items()}
    expected = tagger.predict_proba(jets)
    np.testing.assert_allclose(run(path, feeds), expected, atol=5e-5)
    np.testing.assert_allclose(OnnxTagger(path).predict_proba(jets), expected, atol=5e-5)
    with pytest.raises(ValueError, match="no collection 'sv'"):
        OnnxTagger(path).predict_proba(jets.constituents)


class Sequential(nn.Module):
    """Its result depends on each particle's slot."""

    def __init__(self, n_features):
        super().__init__()
        self.layer = nn.Linear(n_features, 8)

    def forward(self, features, mask):
        fading = 0.9 ** torch.arange(mask.shape[1])
        return (self.layer(features).tanh() * (mask * fading)[..., None]).sum(1)


def test_no_momenta_expressions_and_a_padded_module(jets, y, tmp_path):
    def bare(p):
        rounded = np.round(np.hypot(p.px, p.py) / 8)
        return ak.zip({"pt": rounded, "q": p.charge, "chi2": ak.where(p.charge, p.E % 3, np.nan)})

    X = ak.zip({"constituents": bare(jets.constituents), "sv": bare(jets.sv)}, depth_limit=1)
    X["jet_pt"], X["charge"] = 500 + 10 * y * jets["size"], jets["size"] % 3
    features = ["pt / jet_pt", "charge", "where(isnan(chi2), -1, sqrt(chi2))"]
    tagger = make_pipeline(
        skjet.JetConstituentFeaturizer(features, 12),
        vertices("log(pt + 1)", "nan_to_num(chi2)").set_params(order=None),
        skjet.ModuleClassifier(Sequential, jet_features=["charge"], max_epochs=1, random_state=0),
    ).fit(X, y)
    to_onnx(tagger, path := tmp_path / "tagger.onnx")
    feeds = {name: X[name].to_numpy().astype("f4") for name in ("jet_pt", "charge")}
    feeds["jet_charge"] = feeds.pop("charge")
    feeds["charge"] = pad(X.constituents.q, 150, "f4")
    for prefix, p in (("", X.constituents), ("sv_", X.sv)):
        feeds |= {prefix + name: pad(p[name], 150, "f4", np.nan) for name in ("pt", "chi2")}
        feeds[f"{prefix}mask"] = ~np.isnan(feeds[f"{prefix}pt"])
    expected = tagger.predict_proba(X)
    np.testing.assert_allclose(run(path, feeds), expected, atol=2e-5)
    np.testing.assert_allclose(OnnxTagger(path).predict_proba(X), expected, atol=2e-5)

    feeds["pt"][5, 0] = np.inf  # which the scaling would clip
    assert np.flatnonzero(np.isnan(run(path, feeds)[:, 0])).tolist() == [5]
    X["charge"] = np.where(np.arange(96) == 7, np.nan, 1)
    with pytest.raises(ValueError, match="NaN.* in jet 7"):
        OnnxTagger(path).predict_proba(X)


def test_inputs_added_in_fine_tuning(jets, y, tmp_path):
    source = make_tagger("pfn").fit(jets, y)
    tuned = make_tagger("pfn", pretrained=source, jet_features=["size"])
    tuned.set_params(features__features=["kin", "charge"]).steps.insert(1, ("sv", vertices("E")))
    for x in tuned.fit(jets, y)[-1].module_.extensions.parameters():
        nn.init.normal_(x, std=0.2)
    to_onnx(tuned, path := tmp_path / "tagger.onnx", jets)
    found = OnnxTagger(path).decision_function(jets)
    np.testing.assert_allclose(found, tuned.decision_function(jets), atol=1e-4)


def test_deepjet(tmp_path):
    X, y = read_jets(
        data_file("public/deepjet_ttbar.root"),
        "Cpfcan",
        other_collections={"sv": "sv"},
        label=["isB", "isC", "isUDS", "isG"],
        keep=["Cpfcan_*", "sv_*", "gen_pt"],
        where="(jet_pt > 30) & (abs(jet_eta) < 2.4)",
    )
    task = RegressionTask("gen_pt / jet_pt", quantiles=(0.16, 0.84))
    tagger = make_pipeline(
        skjet.JetConstituentFeaturizer(["pt", "etarel", "phirel", "dxy", "dz"], 8, "learned"),
        vertices("pt", "mass", "dxy").set_params(scaling="learned"),
        skjet.ParTClassifier(16, 1, 2, None, class_depth=1, tasks={"pt": task}, max_epochs=1),
    ).fit(X[:300], y[:300])
    to_onnx(tagger, path := tmp_path / "tagger.onnx")
    exported, X = OnnxTagger(path), X[300:900]
    assert "gen_pt" not in exported.feeds(X)
    np.testing.assert_allclose(exported.predict_proba(X), tagger.predict_proba(X), atol=2e-5)
    found, expected = exported.predict_tasks(X)["pt"], skjet.predict_tasks(tagger, X)["pt"]
    np.testing.assert_allclose(found.quantiles, expected.quantiles, atol=2e-5)
