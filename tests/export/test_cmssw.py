import json

import awkward as ak
import numpy as np
import onnx
import onnxruntime
import pytest
from sklearn.pipeline import make_pipeline

import skjet
from skjet.export import to_cmssw
from skjet.io import read_jets
from skjet.pretrained import from_weaver
from skjet.tasks import RegressionTask
from tests.classifiers.taggers import make_regressor, make_tagger
from tests.export import producer
from tests.export.reader import cmssw_feeds
from tests.helpers import data_file, truncated
from tests.io.writers import jetclass_columns, momenta
from tests.pretrained import test_config as configured


def as_cmssw(folder, jets):
    """The JSON, and the first output for each jet's variables."""
    description = json.loads((folder / "preprocess.json").read_text())
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert len(session.get_outputs()) == 1
    rows = [session.run(None, cmssw_feeds(description, variables))[0][0] for variables in jets]
    assert len(rows[0]) == len(description["output_names"])
    return description, np.array(rows)


@pytest.fixture(scope="module")
def cms(X):
    """Jets as skjet reads them from PFNano, and the producer's variables for them."""
    X = ak.Array({"constituents": truncated(X, [1, 2, 3, *[99] * 93])})
    p, counts, rng = momenta(X), ak.num(X.constituents), np.random.default_rng(0)

    def draw(low, high):
        return ak.unflatten(rng.uniform(low, high, ak.sum(counts)), counts)

    charge, given = ak.values_astype(X.constituents.charge, int), X.constituents.pdgId
    ids = ak.where(charge != 0, 211 * charge, ak.where(given == 22, 22, 130))
    ids = ak.where((abs(given) == 11) | (abs(given) == 13), given, ids)
    ids = ak.where((charge == 0) & (draw(0, 1) < 0.2), 1 + (given == 22), ids)
    weight = ak.where(charge != 0, 1, draw(0.1, 1))
    columns = {"pt": p.pt / weight, "eta": p.eta, "phi": p.phi, "mass": p.mass / weight}
    columns |= {"puppiWeight": weight, "pdgId": ids, "charge": charge, "trkChi2": draw(0, 3)}
    columns |= {name: draw(0, 3) for name in ("pvAssocQuality", "lostInnerHits", "trkQuality")}
    fields = {"pdgId": ids, "chi2": np.floor(columns["trkChi2"]) * (charge != 0)}
    for name in ("d0", "dz"):
        value, error = draw(-0.1, 0.1) * (draw(0, 1) < 0.9), draw(0.001, 0.05)
        columns |= {name: value, f"{name}Err": ak.where(charge != 0, error, -1)}
        fields |= {name: 10 * value * (charge != 0), f"{name}err": 10 * error * (charge != 0)}
    for name, values in fields.items():
        X["constituents", name] = values
    X["energy_sum"], jets, variables = ak.sum(p.E, axis=1), ak.sum(p, axis=1), []
    for row in range(24):
        candidates = {name: x[row].to_numpy() for name, x in columns.items()}
        variables.append(producer.of_candidates(candidates, jets.eta[row], jets.phi[row]))
        variables[-1]["own_energy"] = X.energy_sum[row]
    assert ak.min(jets.eta[:24]) < 0 < ak.max(jets.eta[:24])
    return X, variables


@pytest.mark.parametrize(
    ("name", "features"), [("particlenet", "kin"), ("part", "kin"), ("pfn", "full")]
)
def test_the_stock_producer_feeds_a_network_trained_here(cms, y, tmp_path, name, features):
    X, variables = cms
    tagger = make_tagger(name, lr=0.02, batch_size=8, schedule="one_cycle", augment=None)
    tagger.set_params(features__features=features)
    to_cmssw(tagger.fit(X, np.array(["QCD", "top"])[y]), tmp_path / "new", puppi=True)
    description, found = as_cmssw(tmp_path / "new", variables)
    assert description["input_names"] == ["pf_points", "pf_features", "pf_mask"]
    assert description["output_names"] == ["QCD", "top"]
    assert found.std(axis=0).max() > 1e-3
    # The producer's float32 logarithms blur the masses of close pairs.
    tolerance = 1e-3 if name == "part" else 5e-5
    np.testing.assert_allclose(found, tagger.predict_proba(X[:24]), atol=tolerance)
    model = onnx.load(tmp_path / "new/model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert (model.opset_import[0].version, model.ir_version) == (15, 8)


def test_other_features_are_refused_unless_they_are_mapped(cms, y, tmp_path):
    X, variables = cms
    features = ["kin", "chi2", ("own", lambda p: p.eta.abs() + 0 * p.chi2)]
    tasks = {"e": RegressionTask("energy_sum * 2", quantiles=(0.16, 0.84))}
    X = ak.with_field(X, X.energy_sum + 1, "size")
    tagger = make_tagger("pfn", jet_features=["size"], tasks=tasks)
    points = skjet.WorkingPointClassifier(tagger.set_params(features__features=features), 0.4)
    points.set_params(random_state=0).fit(X, y)
    chi2 = {"chi2": "where(pfcand_normchi2 < 999, pfcand_normchi2, 0)"}
    for given, message in [
        ({}, r"\['chi2'\] of 'constituents'"),
        (chi2, r"\['size'\] of the jets"),
        (chi2 | {"size": "x", "typo": "y"}, r"variables has \['typo'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_cmssw(points, tmp_path, puppi=True, variables=given)
    assert not list(tmp_path.iterdir())
    to_cmssw(
        points,
        tmp_path,
        puppi=True,
        variables=chi2 | {"size": "own_energy + 1", "own": "pfcand_abseta"},
    )
    description, found = as_cmssw(tmp_path, variables)
    assert description["output_names"] == ["0", "1", "e", "e_q16", "e_q84"]
    energy = skjet.predict_tasks(points, X[:24])["e"]
    expected = np.c_[points.predict_proba(X[:24]), energy.value, energy.quantiles]
    np.testing.assert_allclose(found, expected, 1e-4)
    assert description["working_points"]["mistag"]["min_log_odds"] == points.thresholds_["mistag"]


@pytest.mark.parametrize("feature", ["eta", "px / pt"])
def test_what_needs_the_jet_s_azimuth_or_side_is_refused(X, y, tmp_path, feature):
    regressor = make_regressor("pfn").set_params(features__features=["abs(eta)", feature])
    with pytest.raises(ValueError, match=rf"cannot supply \['{feature}'\]"):
        to_cmssw(regressor.fit(X, y * 1.0), tmp_path, puppi=True)


def test_features_of_a_corrected_momentum_are_refused(X, y, tmp_path):
    columns = jetclass_columns(X, "QCD")
    corrected = {name: 1.1 * columns[name] for name in ("jet_pt", "jet_energy")}
    tagger = make_tagger("pfn").fit(skjet.as_jets(columns | corrected), y)
    with pytest.raises(ValueError, match=r"\['log_energy_rel'\] were measured from .* corrected"):
        to_cmssw(tagger, tmp_path, puppi=True, variables={"log_pt_rel": "pfcand_ptrel_log"})


def test_the_variables_of_a_configuration_may_be_renamed(tmp_path):
    described = configured.description(["label_b", "label_a"])
    for group in map(described.get, described["input_names"]):
        group["var_infos"] = {
            n: x | {"replace_inf_value": 0} for n, x in group["var_infos"].items()
        }
    (tmp_path / "given.json").write_text(json.dumps(described))
    columns = configured.random_columns(described)
    X = configured.as_jets(columns)
    steps = skjet.WeaverConfig(tmp_path / "given.json").transformer()
    tagger = make_pipeline(steps, make_tagger("pfn", validation_fraction=None)[-1])
    to_cmssw(tagger.fit(X, ["label_a", "label_b"] * 6), tmp_path, variables={"pfcand_a": "mine"})
    columns["mine"] = columns.pop("pfcand_a")
    jets = [{name: x[row].to_numpy() for name, x in columns.items()} for row in range(len(X))]
    description, found = as_cmssw(tmp_path, jets)
    assert description == json.loads(json.dumps(described).replace("pfcand_a", "mine"))
    np.testing.assert_allclose(found, tagger.predict_proba(X)[:, ::-1], atol=1e-5)


def test_puppi_is_never_assumed(cms, y, tmp_path):
    with pytest.raises(ValueError, match="Pass puppi=True"):
        to_cmssw(make_tagger("pfn").fit(cms[0], y), tmp_path)


@pytest.mark.parametrize(
    ("definitions", "refused"),
    [
        ("{pfcand_mask: pfcand_charge != 0}", "pfcand_mask"),
        ("{pfcand_mask: ak.ones_like(pfcand_dxy), pfcand_dz: 2 * pfcand_dxy}", "pfcand_dz"),
    ],
)
def test_a_formula_under_a_name_of_the_producers_is_not_lost(definitions, refused, tmp_path):
    groups = (
        "pf_features: {length: 4, vars: [pfcand_dz]}, pf_mask: {length: 4, vars: [pfcand_mask]}"
    )
    text = f"new_variables: {definitions}\npreprocess: {{method: manual}}\ninputs: {{{groups}}}"
    (tmp_path / "data.yaml").write_text(text)
    steps = skjet.WeaverConfig(tmp_path / "data.yaml").transformer()
    X = ak.Array({"constituents": [[{"pfcand_dz": 0.1 * i}] for i in range(8)]})
    tagger = make_pipeline(steps, make_tagger("pfn")[-1]).fit(X, [0, 1] * 4)
    with pytest.raises(ValueError, match=f"defines {refused} as"):
        to_cmssw(tagger, tmp_path)


def test_outputs_keep_the_checkpoints_order_under_new_names(tmp_path):
    described = configured.description(["H_bb", "QCD_c", "QCD_lowmass"])
    (config := tmp_path / "given.json").write_text(json.dumps(described))
    state = configured.ParticleNetTagger(3, 3, 3, **configured.BLOCKS).state_dict()
    with pytest.raises(ValueError, match=r"whether \['QCD_lowmass'\] are classes"):
        from_weaver(state, config=config, k=16)
    assert len(from_weaver(state, config=config, k=16, targets=[]).classes_) == 3
    model = from_weaver(state, config=config, k=16, classes=["X", "c", "b"])
    to_cmssw(model, tmp_path)
    columns = configured.random_columns(described)
    jets = [{name: x[row].to_numpy() for name, x in columns.items()} for row in range(12)]
    description, found = as_cmssw(tmp_path, jets)
    assert description["output_names"] == ["X", "c", "b"]
    expected = model.predict_proba(configured.as_jets(columns))
    np.testing.assert_allclose(found, expected[:, [0, 2, 1]], atol=1e-5)


@pytest.mark.parametrize("name", ["MD", "mass"])
def test_the_models_of_cms_go_back_after_fine_tuning(name, tmp_path):
    state, config = (
        data_file(f"public/cms/AK8_{name}_{x}") for x in ("state.pt", "preprocess.json")
    )
    model, described = from_weaver(state, config=config, k=16), json.loads(config.read_text())
    X = read_jets(path := data_file("public/pfnano.root"), "FatJet", inputs_of=model)[0]
    y = np.resize(described["output_names"], len(X)) if name == "MD" else model.predict(X) * 1.1
    model[-1].set_params(max_epochs=1, validation_fraction=None, random_state=0)
    skjet.save(model.fit(X, y), tmp_path / "tuned.skjet")
    to_cmssw(skjet.load(tmp_path / "tuned.skjet"), tmp_path)
    description, found = as_cmssw(tmp_path, producer.of_pfnano(path))
    assert description == described
    if name == "MD":
        order = np.searchsorted(model.classes_, described["output_names"])
        np.testing.assert_allclose(found, model.predict_proba(X)[:, order], atol=1e-4)
    else:
        np.testing.assert_allclose(found[:, 0], model.predict(X), rtol=1e-4)


def test_a_network_trained_on_pfnano_gets_the_same_jets_from_the_producer(tmp_path):
    path, keep = data_file("public/pfnano.root"), ["PFCands_*", "FatJetSVs_*"]
    X = read_jets(path, "FatJet", other_collections={"sv": "FatJetSVs"}, keep=keep)[0]
    vertices = ["log(pt)", "mass", "d0", "d3d", "d3dsig", "etarel"]
    tagger = make_pipeline(
        skjet.JetConstituentFeaturizer(["full", "puppiWeight", "pvAssocQuality", "trkQuality"], 50),
        skjet.JetConstituentFeaturizer(vertices, 2, collection="sv"),
        skjet.PFNClassifier((16, 16), max_epochs=5, validation_fraction=None, random_state=0),
    ).fit(X, X.jet_msoftdrop > 50)
    to_cmssw(tagger, tmp_path, puppi=True)
    found = as_cmssw(tmp_path, producer.of_pfnano(path))[1]
    assert found.std(axis=0).max() > 0.02
    # The file rounds the jet's momentum, and so it is not quite the sum of its constituents.
    np.testing.assert_allclose(found, tagger.predict_proba(X), atol=1e-3)
