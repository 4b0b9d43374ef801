from copy import deepcopy
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from weaver.nn.model.ParticleNet import ParticleNetTagger

import skjet
from benchmarks.peers import PARTICLENET_LITE, padded_arguments, weaver_part, weaver_particlenet
from skjet.pretrained import JETCLASS_CLASSES, from_weaver
from tests.helpers import data_file, randomize, truncated

FIXTURES = Path(__file__).parents[1] / "data"
SMALL = {"embed_dims": (8,), "num_heads": 2, "num_layers": 1}


def in_float64(peer):
    """The same function as in float32, where torch gives an RMS norm a larger epsilon."""
    peer = deepcopy(peer).double().eval()
    for layer in peer.modules():
        if isinstance(layer, torch.nn.RMSNorm):
            layer.eps = torch.finfo(torch.float32).eps
    return peer


def test_published_particlenet_gives_weavers_probabilities_on_real_jets():
    path = data_file("public/ParticleNet_full.pt")
    X = ak.from_parquet(data_file("public/JetClassII_example.parquet"))
    # The peer's inputs come straight from the file's columns, by the published data configuration.
    pt, energy = np.hypot(X.part_px, X.part_py), X.part_energy
    scaled = [
        (np.log(pt) - 1.7) * 0.7,
        (np.log(energy) - 2.0) * 0.7,
        (np.log(pt / X.jet_pt) + 4.7) * 0.7,
        (np.log(energy / X.jet_energy) + 4.7) * 0.7,
        (np.hypot(X.part_deta, X.part_dphi) - 0.2) * 4,
    ]
    kinds = ("charge", "isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon")
    impact = [np.tanh(X.part_d0val), X.part_d0err, np.tanh(X.part_dzval), X.part_dzerr]
    columns = [
        *scaled,
        *(1.0 * X[f"part_{n}"] for n in kinds),
        *impact,
        X.part_deta,
        X.part_dphi,
        pt,
    ]
    padded = np.stack([ak.fill_none(ak.pad_none(c, 128, clip=True), 0) for c in columns], 1)
    padded = torch.tensor(np.asarray(padded, np.float32)).clamp(-5, 5)
    padded[:, [12, 14]] = padded[:, [12, 14]].clamp(0, 1)
    peer = torch.nn.ModuleDict({"mod": weaver_particlenet(17, 10)}).eval()
    peer.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    with torch.no_grad():
        expected = peer.mod(padded[:, 15:17], padded[:, :17], padded[:, 17:] > 0).softmax(1)
    np.testing.assert_allclose(
        from_weaver(path, "full", k=16).predict_proba(X), expected, atol=1e-4
    )
    tagger = from_weaver(path, config=data_file("public/weaver_configs/JetClass_full.yaml"), k=16)
    jets, _ = skjet.io.read_jets(data_file("public/JetClassII_example.parquet"), inputs_of=tagger)
    assert tagger.classes_.tolist() == sorted(f"label_{name}" for name in JETCLASS_CLASSES)
    np.testing.assert_allclose(
        tagger.predict_proba(jets), expected[:, np.argsort(JETCLASS_CLASSES)], atol=1e-4
    )


def test_published_particlenet_tags_tops():
    tagger = from_weaver(data_file("public/ParticleNet_kin.pt"), "kin", JETCLASS_CLASSES, k=16)
    X = ak.from_parquet(data_file("pythia/top_test.parquet"))
    logits = dict(zip(tagger.classes_, tagger.decision_function(X).T, strict=True))
    assert roc_auc_score(X.label, logits["Tbqq"] - logits["QCD"]) == pytest.approx(0.9917, abs=1e-4)


def test_a_part_checkpoint_written_by_weaver_0_4(X):
    tagger = from_weaver(FIXTURES / "part_weaver_0.4.17_state.pt", "kin")
    expected = np.loadtxt(FIXTURES / "part_weaver_0.4.17_probabilities.txt")
    found = tagger.predict_proba(truncated(X, [1, 2, 5, 128, 128, 128]))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_columns_follow_the_sorted_classes(X):
    peer = randomize(weaver_particlenet(7, 3, **PARTICLENET_LITE | {"use_fusion": True})).eval()
    state = {f"module.mod.{name}": x for name, x in peer.state_dict().items()}
    tagger = from_weaver(state, "kin", ["top", "QCD", "W"], k=7)
    with torch.no_grad():
        expected = peer(*padded_arguments(peer, tagger[0].transform(X[:4]))).softmax(1)
    assert tagger.classes_.tolist() == ["QCD", "W", "top"]
    np.testing.assert_allclose(tagger.predict_proba(X[:4]), expected[:, [1, 2, 0]], atol=1e-5)


@pytest.mark.parametrize(
    ("network", "arguments", "message"),
    [
        (lambda: weaver_particlenet(17), {}, "has 17 features.*gives 7"),
        (weaver_particlenet, {"classes": ["a", "a"]}, "has 2 classes"),
        (lambda: weaver_particlenet(conv_params=[(3, (8,))]), {}, "Pass k"),
        (lambda: weaver_particlenet(use_fts_bn=False), {}, "use_fts_bn"),
        (lambda: weaver_particlenet(for_segmentation=True, trim=False), {}, "for_segmentation"),
        (weaver_particlenet, {"use_counts": False}, "use_counts=False"),
        (lambda: ParticleNetTagger(7, 3, 2), {}, r"2 collection.*\[7, 3\]"),
        (lambda: weaver_part(version=3.5, **SMALL), {}, "version 3.5"),
        (lambda: weaver_part(version=3.6, **SMALL), {}, "3.6"),
        (lambda: weaver_part(fc_params=[(8, 0, "swiglu")], **SMALL), {}, "'swiglu' in fc_params"),
        (lambda: weaver_part(version=2, **SMALL), {"num_heads": 4}, "has num_heads=2"),
        (lambda: weaver_part(cls_block_params={"use_bias": False}, **SMALL), {}, "class_blocks"),
        (lambda: weaver_part(7, 1, **SMALL), {}, "name it in targets"),
        (lambda: weaver_part(**SMALL), {"targets": "mass"}, "classifier with a single output"),
        (lambda: weaver_part(**SMALL), {"classes": [0, 1], "targets": "mass"}, "has 2 outputs"),
        (lambda: weaver_part(pair_extra_dim=2, **SMALL), {}, "pair_extra_dim"),
        (lambda: weaver_part(num_cls_layers=0, **SMALL), {}, "num_cls_layers"),
        (lambda: weaver_part(block_params={"scale_fc": False}, **SMALL), {}, "post_fc_norm"),
        (lambda: weaver_part(block_params={"ffn_ratio": 2}, **SMALL), {}, "feed_forward"),
        (lambda: weaver_part(pair_input_type="ee", **SMALL), {}, "has 6 pair_features"),
        (lambda: weaver_part(**SMALL), {"use_pre_activation_pair": True}, "was made with"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(network, arguments, message):
    with pytest.raises(ValueError, match=message):
        from_weaver(network().state_dict(), "kin", **arguments)


def test_a_pickled_model_is_not_unpickled(tmp_path):
    torch.save(weaver_particlenet(), tmp_path / "full.pt")
    with pytest.raises(ValueError, match="not a pickled model"):
        from_weaver(tmp_path / "full.pt", "kin")


def test_fitting_an_imported_model_fine_tunes_it_and_saving_stores_it_once(X, y, tmp_path):
    tagger = from_weaver(weaver_particlenet(**PARTICLENET_LITE).state_dict(), "kin", k=7)
    tuned = clone(tagger).set_params(net__max_epochs=1, net__freeze_backbone=True).fit(X, y)
    np.testing.assert_allclose(tuned.transform(X), tagger.transform(X), atol=1e-6)
    skjet.save(tagger, tmp_path / "imported.skjet")
    assert (tmp_path / "imported.skjet").stat().st_size < 1.5 * 4 * 26_416
