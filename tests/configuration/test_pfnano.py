"""CMSSW's variables from PFNano, against the scores that CMS stored in that file."""

import awkward as ak
import numpy as np
import pytest
import uproot

import skjet
from skjet import WeaverConfig
from skjet.io import read_jets, score_files
from skjet.pretrained import from_weaver
from tests.configuration.files import write_config
from tests.helpers import data_file

STORED = {"label_H_bb": "Xbb", "label_H_cc": "Xcc", "label_H_qq": "Xqq", "label_QCD": "QCD"}


@pytest.fixture
def config():
    return WeaverConfig(data_file("public/cms/AK8_MD_preprocess.json"))


def test_the_production_model_gives_the_stored_scores(config, tmp_path):
    path = data_file("public/pfnano.root")
    model = from_weaver(data_file("public/cms/AK8_MD_state.pt"), config=config.path, k=16)
    skjet.save(model, tmp_path / "model")
    model = skjet.load(tmp_path / "model")
    X, _ = read_jets(path, "FatJet", inputs_of=model)
    probabilities = model.predict_proba(X)
    with uproot.open(path) as file:
        errors = [
            probabilities[:, np.char.startswith(model.classes_.astype(str), prefix)].sum(axis=1)
            - ak.flatten(file["Events"][f"FatJet_particleNetMD_{name}"].array()).to_numpy()
            for prefix, name in STORED.items()
        ]
    assert np.abs(errors).max() < 0.03
    assert np.median(np.abs(errors)) < 0.003
    (output,) = score_files(model, path, tmp_path, collection="FatJet", suffix=".parquet")
    written = ak.flatten(ak.from_parquet(output)[f"score_{model.classes_[0]}"])
    np.testing.assert_allclose(written, probabilities[:, 0], atol=1e-6)


def test_variables_are_unweighted_in_cm_and_by_falling_pt(config):
    X, _ = config.read_jets(path := data_file("public/pfnano.root"), "FatJet")
    with uproot.open(path) as file:
        event = file["Events"].arrays(filter_name=["PFCands_*", "FatJetPFCands_*"])
    event, jet = event[X.event_index[-1]], X[-1]
    rows = event.FatJetPFCands_pFCandsIdx[event.FatJetPFCands_jetIdx == jet.jet_index]
    rows = sorted(rows, key=lambda row: -event.PFCands_pt[row])
    dz = [event.PFCands_dz[row] * (event.PFCands_d0Err[row] > 0) for row in rows]
    np.testing.assert_allclose(jet.constituents.pfcand_dz, dz)
    pt = np.exp(jet.constituents.pfcand_pt_log_nopuppi)
    np.testing.assert_allclose(pt, event.PFCands_pt[rows], rtol=1e-5)


def test_jets_in_skjets_own_conventions_are_refused(config):
    X, _ = read_jets(
        data_file("public/pfnano.root"), "FatJet", other_collections={"sv": "SV"}, keep="PFCands_*"
    )
    with pytest.raises(ValueError, match=r"lack \['pfcand_etarel'.*inputs_of=model"):
        config.transformer().transform(X)


def test_what_the_file_cannot_supply_is_named(config, tmp_path):
    with pytest.raises(ValueError, match="cannot supply.*pfcand_pt_log_nopuppi.*pfcand_dz"):
        config.read_jets(data_file("public/nano_tt_v15.root"), "FatJet")
    inputs = {"pf_features": {"length": 9, "vars": ["pfcand_dz", "pfcand_hcalFrac", "sv_eta"]}}
    other = WeaverConfig(write_config(tmp_path, inputs=inputs))
    with pytest.raises(ValueError, match=r"variables pfcand_hcalFrac, sv_eta\."):
        other.read_jets(data_file("public/pfnano.root"), "FatJet")
