"""Further tasks beside the main one."""

from dataclasses import dataclass

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from torch.nn import functional as F

import skjet
from skjet.io import open_jets
from skjet.nn import JetBatch, Packing
from skjet.tasks import ClassificationTask, JetTask, ParticleLabelTask, RegressionTask, VertexTask
from skjet.tasks._vertices import number_vertices
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.helpers import flat, shuffled, truncated, weights_of, with_extras

TASKS = {
    "size": RegressionTask("log(size)", head=16, quantiles=(0.16, 0.84)),
    "large": ClassificationTask("size > 60", head=16),
    "sign": ParticleLabelTask("sign", head=16),
    "groups": VertexTask("group", head=(32, 16)),
}
WITHOUT_PARTICLES = ("pcnn", "resnext", "lundnet", "padded_module")


def with_tasks(name="packed_module", tasks=TASKS, **params):
    tagger = make_tagger(name, tasks=tasks, **params)
    if "features" in tagger.named_steps:
        tagger.set_params(features__features=["kin", "charge"], features__max_particles=12)
    return tagger


@pytest.fixture(scope="module")
def jets(sample):
    return with_extras(shuffled(sample[0].constituents[:900]))


@pytest.fixture(scope="module")
def fitted(jets, sample):
    return with_tasks(max_epochs=15, lr=0.01).fit(jets[:700], sample[1][:700])


def without_targets(jets):
    return jets.constituents[["px", "py", "pz", "E", "charge"]]


def test_each_task_is_learned_and_comes_back_in_the_inputs_order(fitted, jets):
    new = jets[700:]
    results, p = skjet.predict_tasks(fitted, without_targets(new)), new.constituents
    assert r2_score(np.log(new["size"]), results["size"].value) > 0.3
    assert results["large"].classes.tolist() == [False, True]
    assert np.mean(results["large"].label == (new["size"] > 60)) > 0.7
    kept = ak.argsort(ak.argsort(-np.hypot(p.px, p.py))) < 12
    label, vertex = results["sign"].label, results["groups"].vertex
    assert ak.all(ak.is_none(label, axis=1) != kept)
    assert ak.mean(label[kept] == p.sign[kept]) > 0.99
    found, true = (ak.combinations(x[kept], 2) for x in (vertex, p.group))
    shared = [(pair["0"] == pair["1"]) & (pair["0"] >= 0) for pair in (found, true)]
    assert ak.mean(shared[0] == shared[1]) > 0.97


@pytest.mark.parametrize("name", TAGGERS)
def test_every_network_takes_the_tasks_that_it_can(name, device, jets, y):
    X = with_extras(truncated(jets, [0, 1, *[10] * 94]))
    X["size"] = jets["size"][:96]
    tagger = with_tasks(name, device=device)
    if name in WITHOUT_PARTICLES:
        with pytest.raises(ValueError, match="encodes each particle"):
            tagger.fit(X, y)
        tagger.set_params(net__tasks__sign=None, net__tasks__groups=None)
    together = skjet.predict_tasks(tagger.fit(X, y), X)
    alone = skjet.predict_tasks(tagger, X[[7, 0]])
    np.testing.assert_allclose(alone["size"].value, together["size"].value[[7, 0]], atol=1e-4)
    if name not in WITHOUT_PARTICLES:
        assert ak.almost_equal(
            alone["sign"].probabilities, together["sign"].probabilities[[7, 0]], atol=1e-4
        )


def test_files_and_a_saved_model_give_the_same_results(fitted, jets, tmp_path):
    ak.to_parquet(jets[:300], tmp_path / "jets", row_group_size=50)
    files, _ = open_jets(tmp_path / "jets", buffer_size=64)
    skjet.save(fitted, tmp_path / "model")
    loaded = skjet.load(tmp_path / "model", trusted=[fitted[-1].module])
    found, expected = skjet.predict_tasks(loaded, files[::-1]), skjet.predict_tasks(fitted, jets)
    for name, results in expected.items():
        for key in results.keys() - {"classes"}:
            assert ak.almost_equal(found[name][key], results[key][:300][::-1], atol=1e-4)
    assert [len(x.label) for x in [skjet.predict_tasks(fitted, jets[:0])["sign"]]] == [0]


def test_targets_follow_their_jets_in_training_from_files(jets, sample, tmp_path):
    ak.to_parquet(jets, tmp_path / "jets", row_group_size=100)
    files, _ = open_jets(tmp_path / "jets", buffer_size=256)
    results = skjet.predict_tasks(
        with_tasks(max_epochs=6, lr=0.02).fit(files, sample[1][:900]), jets
    )
    assert ak.mean(results["sign"].label == jets.constituents.sign) > 0.99
    assert r2_score(np.log(jets["size"]), results["size"].value) > 0.3


def test_a_tasks_weight_is_searchable_and_the_given_task_stays(jets, y):
    def scoring(tagger, X, y):
        return ak.mean(skjet.predict_tasks(tagger, X)["sign"].label == X.constituents.sign)

    tagger = with_tasks(tasks={"sign": TASKS["sign"]}, max_epochs=10, lr=0.02)
    search = GridSearchCV(tagger, {"net__tasks__sign__weight": [0, 1]}, scoring=scoring, cv=2)
    assert search.fit(jets[:96], y).best_params_ == {"net__tasks__sign__weight": 1}
    assert (
        tagger.set_params(net__tasks__sign__weight=3).get_params()["net__tasks__sign"].weight == 3
    )
    assert TASKS["sign"].weight == 0.5
    assert not hasattr(TASKS["sign"], "classes_")


def test_missing_targets_are_masked(jets, y):
    def fit(size, sign):
        X = ak.with_field(ak.with_field(jets[:96], size, "size"), sign, ("constituents", "sign"))
        return weights_of(with_tasks().fit(X, y)[-1])

    size, sign = jets["size"][:96], jets.constituents.sign[:96]
    known, charged = np.arange(96) % 3 > 0, sign != 1
    by_nan = fit(np.where(known, size, np.nan), ak.where(charged, sign, -1))
    assert np.isfinite(by_nan).all()
    np.testing.assert_array_equal(by_nan, fit(ak.mask(size, known), ak.mask(sign, charged)))


def batch_of_counts(counts):
    return JetBatch.of(Packing.from_counts(torch.tensor(counts)), {})


def test_the_regression_loss_is_the_mean_over_known_targets():
    values, task = np.array([1.0, np.nan, 3.0, 5.0]), RegressionTask(error_loss="squared")
    task.learn(values, np.ones(4))
    output, weight = torch.tensor([[0.0], [9.0], [1.0], [0.0]]), torch.ones(4)
    errors = (np.array([1, 3, 5]) - 3) / 1.36 - [0, 1, 0]  # the median, and (4.36 − 1.64) / 2
    found = task.loss(output, torch.tensor(values), weight, None)
    assert found.item() == pytest.approx(np.mean(errors**2) / 2)


def test_the_vertex_loss_sums_ordered_pairs_over_the_true_ones():
    values, counts = np.array([0, 0, -1, -1, np.nan, 3, 3, 3]), np.array([5, 3])
    task, batch = VertexTask("vertex"), batch_of_counts(counts)
    task.learn(values, counts)
    i, j = batch.packing.pairs
    output, total = torch.randn(len(i), 2), 0
    for logits, a, b in zip(output, i.tolist(), j.tolist(), strict=True):
        if a != b and 4 not in (a, b):
            true = torch.full((2,), float(values[a] == values[b] >= 0))
            total += F.binary_cross_entropy(logits.sigmoid(), true, reduction="sum")
    found = task.loss(output, torch.tensor(task.encode(values)), torch.ones(2), batch)
    assert found.item() == pytest.approx(total.item() / (2 + 6), rel=1e-5)


def test_balanced_particle_labels_give_each_class_the_same_say():
    values, counts = np.array([0.0, 0, 0, 7, -1]), np.array([2, 3])
    task = ParticleLabelTask("origin")
    task.learn(values, counts)
    logits = torch.randn(5, 2)
    losses = -logits.log_softmax(1)
    target = torch.tensor(task.encode(values))
    found = task.loss(logits, target, torch.ones(2), batch_of_counts(counts))
    assert found.item() == pytest.approx((losses[:3, 0].mean() + losses[3, 1]).item() / 2)


def test_vertices_are_connected_groups_numbered_within_each_jet():
    i, j, jet = np.array([1, 4, 0, 6, 3]), np.array([4, 5, 2, 7, 3]), np.repeat([0, 1], [6, 3])
    assert number_vertices(i, j, jet).tolist() == [0, 1, 0, -1, 1, 1, 0, 0, -1]


def test_fine_tuning_keeps_the_heads_of_tasks_that_go_on(fitted, jets, y):
    tasks = {"new": RegressionTask("size"), "sign": TASKS["sign"]}
    tuned = with_tasks(tasks=tasks, pretrained=fitted, lr=0).fit(jets[:96], y)
    before, after = (skjet.predict_tasks(m, jets[:9])["sign"] for m in (fitted, tuned))
    np.testing.assert_array_equal(*(flat(ak.flatten(x.probabilities)) for x in (before, after)))


@dataclass(repr=False, eq=False)
class CountTask(JetTask):
    n_outputs = 1

    def loss(self, output, target, weight, batch):
        return (weight * F.poisson_nll_loss(output[:, 0], target, reduction="none")).mean()

    def decode(self, output):
        return {"mean": output[:, 0].exp()}


def test_a_users_own_task_trains_and_is_loaded_only_if_trusted(jets, y, tmp_path):
    X = ak.with_field(jets[:96], 3.0, "count")
    tagger = make_tagger("pfn", tasks={"n": CountTask("count")}, max_epochs=30, lr=3e-3)
    skjet.save(tagger.fit(X, y), tmp_path / "model")
    with pytest.raises(ValueError, match=r"trusted=\[CountTask\]"):
        skjet.load(tmp_path / "model")
    loaded = skjet.load(tmp_path / "model", trusted=[CountTask])
    assert skjet.predict_tasks(loaded, X)["n"]["mean"].mean() == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(
    ("task", "params", "message"),
    [
        (RegressionTask("gen_pt"), {}, "needs a field 'gen_pt'.*keep="),
        (RegressionTask("size"), {"net__jet_features": ["size"]}, "'size'.* both an input"),
        (RegressionTask("size / 2"), {"features__features": ["pt / size"]}, "both an input"),
        (ParticleLabelTask("sign"), {"features__features": ["kin", "sign"]}, "both an input"),
        (ParticleLabelTask("short"), {}, "'short' is a list beside.*one entry for each particle"),
        (ParticleLabelTask("E > 9", collection="sv"), {}, "encodes the particles of"),
        (ParticleLabelTask("px"), {"features__features": ["charge"]}, "both an input|fractional"),
        (ClassificationTask("size / 7"), {}, "fractional.*RegressionTask"),
        (RegressionTask(), {}, "needs a target"),
    ],
)
def test_bad_tasks_are_named(jets, y, task, params, message):
    X = ak.with_field(jets[:96], jets.constituents.sign[:96, 1:], "short")
    with pytest.raises(ValueError, match=message):
        clone(make_tagger("pfn", tasks={"t": task})).set_params(**params).fit(X, y)


def test_the_measured_part_of_a_target_may_be_an_input(jets, y):
    X = jets[:96]
    X["jet_pt"] = skjet.jet_variable(X, "pt")
    X["gen_pt"] = 2 * X.jet_pt
    tagger = make_tagger("pfn", tasks={"pt": RegressionTask("gen_pt / jet_pt")})
    assert tagger.set_params(net__jet_features=["jet_pt"]).fit(X, y)[-1].tasks_["pt"].centre_ == 2
    with pytest.raises(ValueError, match="'gen_pt'.* both an input"):
        tagger.set_params(net__jet_features=["gen_pt"]).fit(X, y)


def test_a_particles_target_is_found_and_guarded_by_any_spelling(X, y):
    jets = ak.with_field(X, X.constituents.pdgId == 22, ("constituents", "is_photon"))
    tasks = {"photons": ParticleLabelTask("is_photon")}
    tagger = make_tagger("pfn", tasks=tasks).fit(jets, y)
    assert skjet.predict_tasks(tagger, jets)["photons"].classes.tolist() == [0, 1]
    tagger.steps[0] = ("features", skjet.JetConstituentFeaturizer(["kin", "isPhoton"]))
    with pytest.raises(ValueError, match="both an input and the target"):
        tagger.fit(jets, y)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("resonance > 1", [np.nan, 1]),
        ("where(resonance > 1, resonance, 0.0)", [np.nan, 2]),
        ("nan_to_num(resonance)", [0, 2]),
    ],
)
def test_an_expression_of_a_missing_value_is_missing(X, target, expected):
    jets = ak.with_field(X[:2], [np.nan, 2.0], "resonance")
    np.testing.assert_array_equal(RegressionTask(target).read(jets), expected)


def test_results_line_up_with_the_given_particles_and_their_padding(X, y):
    jets = ak.with_field(X, X.constituents.px > 0, ("constituents", "side"))
    tagger = make_tagger("pfn", tasks={"side": ParticleLabelTask("side")}).fit(jets, y)
    particles = X.constituents[:5]
    plain = skjet.predict_tasks(tagger, particles)["side"].label.tolist()
    nothing = ak.zip({name: particles[name][:, :1] * 0 for name in particles.fields})
    padded = ak.concatenate([nothing, particles, nothing], axis=1)
    copies = ak.concatenate([particles[:, :1], particles, particles[:, :1]], axis=1)
    columns = {name: padded[name].tolist() for name in padded.fields}
    for given in (
        padded,
        padded.tolist(),
        pd.DataFrame(columns),
        ak.with_field(copies, padded.E > 0, "mask"),
    ):
        expected = [[None, *labels, None] for labels in plain]
        assert skjet.predict_tasks(tagger, given)["side"].label.tolist() == expected
        assert (
            tagger[-1].predict_tasks(tagger[0].transform(given))["side"].label.tolist() == expected
        )
    assert skjet.predict_tasks(tagger, skjet.as_jets(padded))["side"].label.tolist() == plain
