import json

import awkward as ak
import numpy as np
import pytest

from skjet import WorkingPointClassifier
from skjet.export import to_cmssw
from tests.classifiers.taggers import make_tagger
from tests.export.reader import cmssw_feeds, run
from tests.helpers import truncated
from tests.io.writers import momenta


def variables_of(p):
    """What a producer computes for one jet, here with the vector package."""
    p = p[ak.argsort(-p.pt)]
    jet = ak.sum(p[np.newaxis], axis=1)[0]
    eta, phi = (p.eta - jet.eta) * np.sign(jet.eta), p.deltaphi(jet)
    values = {
        "log_pt": np.log(p.pt),
        "log_energy": np.log(p.E),
        "log_pt_rel": np.log(p.pt / jet.pt),
    }
    values |= {"log_energy_rel": np.log(p.E / jet.E), "delta_r": np.hypot(eta, phi)}
    values |= {"delta_eta": eta, "delta_phi": phi, "mask": p.E * 0 + 1}
    values |= {"px": p.px, "py": p.py, "pz": p.pz, "energy": p.E}
    return {name: np.asarray(x) for name, x in values.items()} | {"n": len(p)}


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("particlenet", ["pf_points", "pf_features"]), ("part", ["pf_features", "pf_vectors"])],
)
def test_a_reader_that_knows_only_the_json(X, y, tmp_path, name, inputs):
    X = ak.Array({"constituents": truncated(X, [2, 3, *[99] * 94])})
    X["n"] = ak.num(X.constituents)
    tagger = make_tagger(name, jet_features=["n"]).fit(X, np.array(["QCD", "top"])[y])
    to_cmssw(tagger, tmp_path / "new")
    description = json.loads((tmp_path / "new/preprocess.json").read_text())
    assert description["input_names"] == [*inputs, "pf_mask", "jet_features"]
    assert description["output_names"] == ["QCD", "top"]
    found = [
        run(tmp_path / "new/model.onnx", cmssw_feeds(description, variables_of(p)))[0]
        for p in momenta(X[:8])
    ]
    np.testing.assert_allclose(found, tagger.predict_proba(X[:8]), atol=2e-5)


@pytest.mark.parametrize("name", ["pcnn", "resnext", "lgatr_slim"])
def test_other_kinds_of_input_pass_the_check(X, y, tmp_path, name):
    to_cmssw(make_tagger(name).fit(X, y), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "preprocess.json"]


def test_working_points_are_in_the_json(X, y, tmp_path):
    points = WorkingPointClassifier(make_tagger("pfn"), {"loose": 0.4}, random_state=0).fit(X, y)
    to_cmssw(points, tmp_path)
    point = json.loads((tmp_path / "preprocess.json").read_text())["working_points"]["loose"]
    assert point["min_log_odds"] == points.thresholds_["loose"]
