"""Several collections, and inputs that fine-tuning adds."""

import awkward as ak
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import skjet
from skjet import JetConstituentFeaturizer
from skjet.io import open_jets, read_jets
from skjet.metrics import make_rejection_scorer
from skjet.tasks import ParticleLabelTask, RegressionTask
from tests.classifiers.taggers import TAGGERS, USERS_CLASSES, make_tagger
from tests.helpers import data_file, truncated, with_extras

SEVERAL = [name for name in TAGGERS if name not in ("resnext", "lundnet")]
LABELS = np.arange(192) // 96


@pytest.fixture(scope="module")
def jets(X):
    """Each jet comes twice, so only its vertices know the label. A sixth have none."""
    twice = with_extras(truncated(X, [10] * 96))[np.arange(192) % 96]
    sv = twice.constituents[["px", "py", "pz", "E"]]
    first = np.where(np.arange(192) % 6, 3, 0)
    twice["sv"] = sv[(ak.local_index(sv) < first * (1 + LABELS))]
    twice["sv", "flight"] = 100.0 * LABELS - 45
    twice["hint"] = 7.0 * LABELS
    return twice


def with_vertices(tagger, **params):
    vertices = JetConstituentFeaturizer(["kin", "flight"], 5, collection="sv", **params)
    return Pipeline([("vertices", vertices), *tagger.steps])


def auc(tagger, jets):
    has_vertices = np.arange(192) % 6 > 0
    return roc_auc_score(LABELS[has_vertices], tagger.decision_function(jets)[has_vertices])


@pytest.mark.parametrize("name", SEVERAL)
def test_a_network_takes_every_featurized_collection(name, device, jets, tmp_path):
    options = {"max_epochs": 30 if name == "gn2" else 10, "lr": 1e-2, "validation_fraction": None}
    tagger = with_vertices(make_tagger(name, device, **options)).fit(jets, LABELS)
    together = tagger.decision_function(jets)
    if name == "efn":  # which ignores features
        assert (together[1:6] != together[97:102]).all()
    else:
        assert auc(tagger, jets) > 0.9
    alone = [tagger.decision_function(jets[i : i + 1])[0] for i in (0, 1, 97)]
    np.testing.assert_allclose(alone, together[[0, 1, 97]], atol=1e-4, rtol=1e-4)
    ak.to_parquet(jets, tmp_path / "jets", row_group_size=20)
    skjet.save(tagger, tmp_path / "model")
    loaded = skjet.load(tmp_path / "model", trusted=USERS_CLASSES)
    files, _ = open_jets(tmp_path / "jets", buffer_size=64)
    np.testing.assert_allclose(loaded.decision_function(files), together, atol=1e-4, rtol=1e-4)


def test_the_order_of_featurizers_and_fields_does_not_matter(jets):
    tagger = with_vertices(make_tagger("particlenet")).fit(jets, LABELS)
    swapped = Pipeline([tagger.steps[1], tagger.steps[0], tagger.steps[2]])
    np.testing.assert_array_equal(
        clone(swapped).fit(jets[jets.fields[::-1]], LABELS).predict_proba(jets),
        tagger.predict_proba(jets),
    )


def test_a_task_on_the_second_collection(jets):
    X = ak.with_field(jets, 1 * (jets.sv.flight > 0), ("sv", "kind"))
    tasks = {"kind": ParticleLabelTask("kind", collection="sv", head=8)}
    tagger = with_vertices(make_tagger("pfn", tasks=tasks, max_epochs=10, lr=0.01)).fit(X, LABELS)
    label = skjet.predict_tasks(tagger, jets)["kind"].label
    assert label[[0, 1, 97]].tolist() == [[], [0, 0, 0], [1, 1, 1, 1, 1, None]]


def test_a_collection_without_momenta_serves_networks_that_need_none(jets):
    def tagger(name, fields):
        X = ak.with_field(jets, ak.zip(dict.fromkeys(fields, jets.sv.flight / 100)), "sv")
        model = with_vertices(make_tagger(name, max_epochs=10, lr=1e-2))
        return model.set_params(vertices__features=["flight"]).fit(X, LABELS), X

    assert auc(*tagger("part_plain", ["flight"])) > 0.9
    assert auc(*tagger("particlenet", ["flight", "etarel", "phirel"])) > 0.9
    with pytest.raises(ValueError, match="'sv' has neither four-momenta nor fields called etarel"):
        tagger("particlenet", ["flight"])
    for name in ("part", "lorentznet", "lgatr_slim"):
        with pytest.raises(ValueError, match=r"needs four-momenta, but \['sv'\] have none"):
            tagger(name, ["flight"])


def test_a_missing_collection_is_named(jets):
    tagger = with_vertices(make_tagger("pfn")).fit(jets, LABELS)
    with pytest.raises(ValueError, match="no collection 'sv'"):
        tagger.predict(jets.constituents)
    with pytest.raises(ValueError, match="collection='sv'"):
        tagger[1:].predict(jets)
    with pytest.raises(ValueError, match="constituents alone"):
        with_vertices(make_tagger("resnext")).fit(jets, LABELS)


@pytest.mark.parametrize("scaled", ["vertices", "features"])
def test_differently_scaled_jets_cannot_be_joined(jets, scaled):
    steps = with_vertices(make_tagger("lorentznet"))
    other = clone(steps[:-1]).set_params(**{f"{scaled}__scaling": None})
    joined = ak.concatenate([steps[:-1].fit_transform(jets[:96]), other.fit_transform(jets[96:])])
    with pytest.raises(ValueError, match="no longer says how"):
        steps[-1].fit(joined, LABELS)


ADDITIONS = {
    "feature": lambda tagger: tagger.set_params(features__features=["hint", "kin"]),
    "collection": with_vertices,
    "jet input": lambda tagger: tagger.set_params(net__jet_features=["hint"]),
}


@pytest.mark.parametrize("name", TAGGERS)
def test_added_inputs_start_without_effect(name, device, jets, tmp_path):
    source = make_tagger(name, device).fit(jets, LABELS)
    tuned = ADDITIONS["jet input"](make_tagger(name, device, pretrained=source, lr=0))
    tuned = ADDITIONS["feature"](tuned) if "features" in tuned.named_steps else tuned
    tuned = with_vertices(tuned) if name in SEVERAL else tuned
    skjet.save(tuned.fit(jets, LABELS), tmp_path / "model")
    found = skjet.load(tmp_path / "model", trusted=USERS_CLASSES).decision_function(jets)
    np.testing.assert_allclose(found, source.decision_function(jets), atol=1e-5)


@pytest.mark.parametrize("addition", ADDITIONS)
def test_added_inputs_are_learned_and_can_be_added_to(addition, jets):
    source = make_tagger("particlenet_lite").fit(jets, LABELS)
    options = {"max_epochs": 10, "freeze_backbone": True, "validation_fraction": None}
    tuned = ADDITIONS[addition](make_tagger("particlenet_lite", pretrained=source, **options))
    assert auc(source, jets) == pytest.approx(0.5, abs=0.02)
    assert auc(tuned.fit(jets, LABELS), jets) > 0.9
    again = clone(tuned).set_params(net__pretrained=tuned, net__lr=0)
    again[-1].jet_features = ["size", *tuned[-1].jet_features]
    found = again.fit(jets, LABELS).decision_function(jets)
    np.testing.assert_allclose(found, tuned.decision_function(jets), atol=1e-5)
    with pytest.raises(ValueError, match="trained with|trained on|collection='sv'"):
        make_tagger("particlenet_lite", pretrained=tuned).fit(jets, LABELS)


def test_flavour_tagging_with_vertices_on_a_real_deepjet_ntuple():
    X, y = read_jets(
        data_file("public/deepjet_ttbar.root"),
        "Cpfcan",
        other_collections={"sv": "sv"},
        label=["isB", "isC", "isUDS", "isG"],
        keep=["Cpfcan_*", "sv_*", "gen_pt"],
        where="(jet_pt > 30) & (abs(jet_eta) < 2.4)",
    )
    tracks = JetConstituentFeaturizer(["pt", "etarel", "phirel", "dxy", "dz"], scaling="learned")
    vertices = JetConstituentFeaturizer(["pt", "mass", "dxy"], 5, "learned", collection="sv")
    tasks = {"pt": RegressionTask("gen_pt / jet_pt", quantiles=(0.16, 0.84))}
    net = skjet.ParTClassifier(16, 1, 2, None, tasks=tasks, max_epochs=2, lr=5e-3, random_state=0)
    search = GridSearchCV(
        Pipeline([("tracks", tracks), ("vertices", vertices), ("net", net)]),
        {"net__tasks__pt__weight": [0.2, 1]},
        scoring=make_rejection_scorer(0.7, signal="isB"),
        cv=2,
    )
    assert search.fit(X[:2000], y[:2000]).best_score_ > 3  # chance gives 1.4
