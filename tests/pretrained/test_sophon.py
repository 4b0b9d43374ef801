"""On a small stand-in with the layout of Sophon's file."""

import re

import awkward as ak
import numpy as np
import pooch
import pytest
import torch
from scipy.special import softmax
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skjet
from benchmarks.peers import weaver_part
from skjet._weaver import published
from skjet.pretrained import SOPHON_CLASSES, fetch_pretrained
from tests.helpers import randomize, serving
from tests.pretrained.test_from_weaver import SMALL, in_float64

KINDS = ("isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon")


@pytest.fixture
def peer(tmp_path, monkeypatch):
    """weaver-core's network with the weights of the stand-in, which is served on localhost."""
    torch.manual_seed(0)
    peer = weaver_part(17, 188, fc_params=[(12, 0.1)], use_pre_activation_pair=True, **SMALL)
    with torch.no_grad():
        randomize(peer).pair_embed.embed[-1].weight *= 10
    # Sophon's branch computes as weaver-core 0.4 did, whose names make 0.5 do the same.
    state = {f"mod.{name}": x.clone() for name, x in peer.state_dict().items()}
    peer.load_state_dict({n[4:].replace("in_proj.", "in_proj_"): x for n, x in state.items()})
    (folder := tmp_path / "served").mkdir()
    torch.save(state, folder / "model.pt")
    checksum = f"sha256:{pooch.file_hash(folder / 'model.pt')}"
    monkeypatch.setitem(published._CHECKSUMS, "Sophon", checksum)
    with serving(folder) as url:
        monkeypatch.setattr(published, "_SOPHON_URL", f"{url.rstrip('/')}/")
        monkeypatch.delenv("SKJET_MODELS_URL", raising=False)
        monkeypatch.setenv("SKJET_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield in_float64(peer)


@pytest.fixture(scope="module")
def jets():
    """With JetClass-II's columns, far from 500 GeV, and a jet that is not its particles' sum."""
    rng, shape = np.random.default_rng(0), (12, 9)
    pt = rng.uniform(5, 50, shape) * np.geomspace(1, 9, shape[0])[:, None]
    deta, dphi, d0, dz = rng.normal(0, 0.2, (4, *shape))
    px, py, pz = pt * np.cos(1 + dphi), pt * np.sin(1 + dphi), pt * np.sinh(0.5 + deta)
    kind, errors = rng.integers(5, size=shape), rng.uniform(0, 2, (2, *shape))
    particles = {"px": px, "py": py, "pz": pz, "energy": np.sqrt(pt**2 + pz**2 + (pt / 9) ** 2)}
    particles |= {"d0val": d0, "dzval": dz, "d0err": errors[0], "dzerr": errors[1]}
    particles |= {"deta": deta, "dphi": dphi, "charge": np.isin(kind, (0, 3, 4)) * 1}
    particles |= {name: kind == i for i, name in enumerate(KINDS)}
    jet_pt, ones = 1.03 * pt.sum(1), np.ones(shape[0])
    columns = {f"part_{name}": ak.from_regular(x) for name, x in particles.items()}
    columns |= {"jet_pt": jet_pt, "jet_eta": ones / 2, "jet_phi": ones, "jet_energy": 1.2 * jet_pt}
    return ak.Array(columns)


def by_its_configuration(peer, jets):
    """The formulas of JetClassII_full.yaml."""
    p = {name[5:]: jets[name].to_numpy() * 1.0 for name in jets.fields if name[:5] == "part_"}
    jet_pt, jet_energy = (jets[name].to_numpy()[:, None] for name in ("jet_pt", "jet_energy"))
    vectors = [p[name] / jet_pt * 500 for name in ("px", "py", "pz", "energy")]
    scaled = [
        (np.log(np.hypot(*vectors[:2])) - 1.7) * 0.7,
        (np.log(vectors[3]) - 2.0) * 0.7,
        (np.log(np.hypot(p["px"], p["py"]) / jet_pt) + 4.7) * 0.7,
        (np.log(p["energy"] / jet_energy) + 4.7) * 0.7,
        (np.hypot(p["deta"], p["dphi"]) - 0.2) * 4,
    ]
    impact = [x for n in ("d0", "dz") for x in (np.tanh(p[f"{n}val"]), p[f"{n}err"].clip(0, 1))]
    flags = [p[name] for name in ("charge", *KINDS)]
    features = [*np.clip(scaled, -5, 5), *flags, *impact, p["deta"], p["dphi"]]
    with torch.no_grad():
        return peer(*(torch.tensor(np.stack(x, 1)) for x in (features, vectors))).numpy()


def test_it_computes_sophons_inputs_and_is_saved(peer, jets, tmp_path):
    skjet.save(fetch_pretrained("Sophon"), tmp_path / "sophon.skjet")
    assert (tmp_path / "cache" / "Sophon.pt").is_file()
    tagger = skjet.load(tmp_path / "sophon.skjet")
    logits = dict(zip(tagger.classes_, tagger.decision_function(jets).T, strict=True))
    found = np.transpose([logits[name] for name in SOPHON_CLASSES])
    np.testing.assert_allclose(found, by_its_configuration(peer, jets), atol=1e-4)


def test_its_onnx_file_rescales_too(peer, jets, tmp_path):
    skjet.export.to_onnx(fetch_pretrained("Sophon"), tmp_path / "sophon.onnx", jets)
    found = skjet.export.OnnxTagger(tmp_path / "sophon.onnx").predict_proba(jets)
    expected = softmax(by_its_configuration(peer, jets), axis=1)[:, np.argsort(SOPHON_CLASSES)]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_it_is_fine_tuned_by_name_or_as_a_pipeline_but_only_on_its_own_inputs(peer, jets):
    sophon, y = fetch_pretrained("Sophon"), [0, 1] * 6
    settings = {"max_epochs": 1, "freeze_backbone": True}
    net = skjet.ParTClassifier(**sophon[-1].architecture_, pretrained="Sophon", **settings)
    whole = clone(sophon).set_params(**{f"net__{name}": x for name, x in settings.items()})
    for tuned in (make_pipeline(clone(sophon[:-1]), net), whole):
        np.testing.assert_allclose(
            tuned.fit(jets, y).transform(jets), sophon.transform(jets), atol=1e-5
        )
        assert tuned.classes_.tolist() == [0, 1]
    for featurizer in (
        skjet.JetConstituentFeaturizer("full"),
        clone(sophon[0]).set_params(vectors=None),
    ):
        with pytest.raises(ValueError, match="was trained on"):
            make_pipeline(featurizer, sophon[1], net).fit(jets, y)


@pytest.mark.parametrize(
    ("pattern", "places"),
    [
        ("X_[bcsq]{2}", range(9)),
        ("X_YY_[bcsq]{4}", [*range(15, 19), *range(32, 35), 48, 49, 63, *range(115, 127)]),
        ("X_YY_[bcsq]{2}gg", [19, 35, 50, 64]),
        ("X_YY_[bcsq]{2}[em]", [30, 31, 46, 47, 61, 62, 75, 76]),
        ("X_YY_[bcsq](ee|mm)", [*range(90, 94), *range(95, 99)]),
        ("X_YY_gtauhtau.", [104, 109, 114]),
        ("X_YY_[bcsq]{2}[em]v", range(131, 143)),
        ("X_YY_[bcsq]{2}tauhv", range(155, 161)),
        ("QCD_.*", range(161, 188)),
    ],
)
def test_the_classes_lie_where_sophons_reweighting_has_them(pattern, places):
    assert len(set(SOPHON_CLASSES)) == 188
    assert [i for i, name in enumerate(SOPHON_CLASSES) if re.fullmatch(pattern, name)] == [*places]
