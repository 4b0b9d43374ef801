"""The ways in which augmentation could erase real signal."""

import awkward as ak
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline
from skorch.callbacks import EarlyStopping

import skjet
from skjet import JetConstituentFeaturizer, PairwiseInteractionEncoder
from skjet.augment import ParticleDropout, Reflection, Rotation, Smearing, _directions, _kinds
from skjet.tasks import (
    ClassificationTask,
    DecorrelationTask,
    DistillationTask,
    ParticleLabelTask,
    RegressionTask,
)
from tests.augment.batches import training_batches, with_stored_axis
from tests.classifiers.taggers import make_regressor, make_tagger
from tests.helpers import tiny_tagger, with_extras

BOTH = ["Rotation", "Reflection"]


def toy_jets(delta_eta, delta_phi, **fields):
    pt = np.random.default_rng(1).uniform(5, 50, delta_eta.shape)
    particles = {"pt": pt, "eta": 1 + delta_eta, "phi": delta_phi} | fields
    particles = ak.from_regular(ak.zip({n: ak.from_numpy(x) for n, x in particles.items()}))
    axis = {"jet_pt": pt.sum(1), "jet_eta": np.ones(len(pt)), "jet_phi": np.zeros(len(pt))}
    return ak.Array({"constituents": particles} | axis)


def auc(X, y, features, **params):
    net = skjet.PFNClassifier((32, 32), head=32, random_state=0, device="cpu", **params)
    net.set_params(max_epochs=12, lr=0.01, batch_size=32, validation_fraction=None)
    model = Pipeline([("features", JetConstituentFeaturizer(features)), ("net", net)])
    return roc_auc_score(y[600:], model.fit(X[:600], y[:600]).predict_proba(X[600:])[:, 1])


def test_a_preferred_direction_is_learned_in_the_last_steps():
    y, noise = np.arange(1000) % 2, np.random.default_rng(0).normal(size=(2, 1000, 8))
    widths = np.where(y, [[0.2], [0.08]], [[0.08], [0.2]])[..., None]
    X = toy_jets(*noise * widths)
    assert auc(X, y, "kin", augment=[Rotation()]) > 0.95
    assert auc(X, y, "kin", augment=[Rotation(until=1)]) < 0.75


@pytest.mark.parametrize("signal", ["stretch", "pull", "charge", "task", None])
def test_auto_does_not_turn_jets_whose_direction_tells_their_class(signal):
    y, (x, z, q) = np.arange(800) // 400, np.random.default_rng(0).normal(size=(3, 800, 8))
    sign, model = (2 * y - 1)[:, None], tiny_tagger()
    x, z = {
        "pull": (x + 0.2 * sign, z),
        "charge": (x, z + 0.2 * sign * np.sign(q)),
        None: (x * (1 + 0.5 * sign), z * (1 + 0.5 * sign)),
    }.get(signal, (x * (1 + 0.15 * sign), z * (1 - 0.15 * sign)))
    X = toy_jets(0.15 * x, 0.15 * z, charge=np.sign(q))
    if signal == "task":
        X["kind"], y = y, np.arange(800) % 2
        model.set_params(net__tasks={"kind": ClassificationTask("kind")})
    found = record(model, X, y, features__features=["kin", "charge"])
    assert [*found.left_out] == (BOTH if signal else [])
    assert all("which way round their jets lie" in why for why in found.left_out.values())


@pytest.mark.parametrize("differ", [True, False])
def test_auto_turns_but_does_not_mirror_classes_that_are_mirror_images(differ):
    rng, y = np.random.default_rng(0), np.arange(800) // 400
    prongs = np.repeat([0, 0.25, 0.1 + 0.08j], [4, 3, 1]) + rng.normal(0, 0.03, (800, 8))
    prongs = np.where(y[:, None] * differ, prongs.conj(), prongs)
    prongs *= np.exp(2j * np.pi * rng.random((800, 1)))
    found = record(tiny_tagger(), toy_jets(prongs.real, prongs.imag), y)
    why = {"Reflection": "the classes of 'y' differ in their handedness"}
    assert found.left_out == (why if differ else {})


def test_top_jets_are_turned(sample):
    assert applied(tiny_tagger(batch_size=4096), sample[0][:2500], sample[1]) == BOTH


def test_the_sign_of_d0_against_the_jet_survives():
    y, noise = np.arange(1000) % 2, np.random.default_rng(0).normal(size=(3, 1000, 8))
    d0 = abs(noise[2]) * np.sign(noise[1]) * (2 * y - 1)[:, None]
    X, features = toy_jets(*0.2 * noise[:2], d0=d0), ["delta_eta", "delta_phi", "tanh_d0"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_kinds, "AUTO", [Rotation(until=1), Reflection(until=1)])
        patch.setattr(_directions, "tell_apart", lambda *_: False)  # which would notice too
        assert auc(X, y, features) > 0.99
    assert auc(X, y, features, augment=[Rotation(until=1, invariant=["tanh_d0"])]) < 0.75


@pytest.fixture(scope="module")
def rich(X):
    X = with_stored_axis(with_extras(X[:16]))
    X["constituents", "d0"] = 0.01 * X.constituents.px
    X["constituents", "d0err"] = 0.01 * X.constituents.E
    X["pull"] = X.jet_phi / 2
    return X


def record(model, X, y, **params):
    model.set_params(**params, net__max_epochs=1)
    training_batches(model, X, y[: len(X)])
    return model[-1].augmentation_


def applied(model, X, y, **params):
    return [text.partition("(")[0] for text in record(model, X, y, **params).applied]


def own_angle(p):
    return p.delta_phi.abs()


@pytest.mark.parametrize(
    ("params", "culprit"),
    [
        ({"features__features": ["kin", "tanh_d0"]}, "tanh_d0"),
        ({"features__features": ["kin", "dxy"]}, "dxy"),
        ({"features__features": ["kin", ("lifetime", "d0 * delta_phi")]}, "lifetime"),
        ({"features__features": ["kin", "pull * charge"]}, "pull * charge"),
        ({"features__features": ["kin", own_angle]}, "own_angle"),
        ({"features__points": ["eta", "log_pt"]}, "points"),
        ({"net__jet_features": ["jet_pt", "pull"]}, "pull"),
    ],
)
def test_an_input_of_unknown_behaviour_stops_rotations_until_it_is_declared(
    params, culprit, rich, y
):
    model = tiny_tagger().set_params(**params)
    found = record(model, rich, y)
    assert found.applied == []
    assert all(repr(culprit) in found.left_out[name] for name in BOTH)
    with pytest.raises(ValueError, match="does not know how the inputs") as error:
        record(model, rich, y, net__augment=["rotation"])
    assert f"Rotation(invariant={[culprit]})" in str(error.value)
    assert applied(model, rich, y, net__augment=[Rotation(invariant=[culprit])]) == ["Rotation"]


def test_known_inputs_are_rotated_by_default(rich, y):
    features = ["kinpid", "d0err", "mass", "jet_eta", "log(pt) * isPhoton"]
    params = {"features__features": features, "net__jet_features": ["jet_pt", "jet_eta"]}
    assert applied(tiny_tagger(), rich, y, **params) == BOTH
    assert applied(tiny_tagger(recipe="paper"), rich, y) == []
    assert applied(tiny_tagger(recipe="paper", augment=["dropout"]), rich, y) == ["ParticleDropout"]


def test_a_field_that_a_pair_function_reads_counts_as_an_input(rich, y):
    pairs = PairwiseInteractionEncoder(["ln_z", ("gap", lambda a, b: a.d0 - b.d0)])
    assert "['d0']" in record(make_tagger("part"), rich, y, pairs=pairs).left_out["Rotation"]


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"features__features": [("delta_eta", own_angle), "delta_phi"]}, "own formula"),
        ({"features__features": [("delta_r", own_angle), "delta_phi"]}, "own formula"),
        ({"features__vectors": ["px", "py", "pz", "E"]}, "vectors="),
        ({"features__jet_axis": "constituents"}, "different jet axes"),
    ],
)
def test_positions_that_are_not_what_they_seem_are_not_moved(params, reason, rich, y):
    model = tiny_tagger().set_params(**params)
    model.steps.insert(0, ("sv", JetConstituentFeaturizer(collection="sv")))
    assert reason in record(model, rich, y).left_out["Rotation"]
    with pytest.raises(ValueError, match=reason):
        record(model, rich, y, net__augment=["reflection"])


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("particlenet", {"features__features": ["log_pt", "log_energy", "delta_r"]}),
        ("part", {"features__features": ["log_pt"]}),
        ("lorentznet", {"features": "passthrough", "net__reference_vectors": False}),
        ("resnext", {"images__rotate": True, "images__flip": True}),
    ],
)
def test_rotations_are_skipped_where_the_network_cannot_see_them(name, params, rich, y):
    assert applied(make_tagger(name), rich, y) == BOTH
    assert "cannot see" in record(make_tagger(name), rich, y, **params).left_out["Rotation"]


@pytest.fixture
def auto_drops(monkeypatch):
    monkeypatch.setattr(_kinds, "AUTO", [Rotation(), ParticleDropout(), Smearing()])


def test_a_regression_is_augmented_only_once_its_target_is_declared(rich, y, auto_drops):
    target, model = np.asarray(rich.jet_pt), make_regressor("pfn")
    assert applied(model, rich, target) == []
    with pytest.raises(ValueError, match=r"ParticleDropout\(invariant=\['y'\]\)"):
        record(model, rich, target, net__augment=["dropout"])
    assert applied(model, rich, target, net__augment=[Rotation(invariant=["y"])]) == ["Rotation"]


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (ParticleLabelTask("sign"), ["Rotation", "ParticleDropout", "Smearing"]),
        (DecorrelationTask("mass"), ["Rotation"]),
        (DistillationTask(["pull", "size"]), ["Rotation"]),
        (RegressionTask("pull"), []),
    ],
)
def test_auto_keeps_to_what_leaves_every_tasks_target_valid(task, expected, rich, y, auto_drops):
    assert applied(tiny_tagger(tasks={"task": task}), rich, y) == expected


def test_auto_needs_the_whole_schedule_from_fresh_weights(rich, y):
    rich, y = rich[np.arange(32) % 16], np.arange(32) % 2
    for params in ({"patience": 3}, {"callbacks": [("stop", EarlyStopping())]}):
        assert (
            "may stop" in tiny_tagger(**params).fit(rich, y)[-1].augmentation_.left_out["Rotation"]
        )
    source = tiny_tagger(max_epochs=1).fit(rich, y)
    assert "pretrained" in record(tiny_tagger(pretrained=source), rich, y).left_out["Rotation"]
    assert applied(tiny_tagger(pretrained=source, augment=["rotation"]), rich, y) == ["Rotation"]


def test_auto_does_not_turn_whole_events(y):
    angles = np.random.default_rng(0).uniform(-2.5, 2.5, (2, 16, 8))
    found = record(tiny_tagger(), toy_jets(*angles).constituents, y)
    assert "spread too far" in found.left_out["Rotation"]


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        ("rotation", "'augment' parameter"),
        (["spin"], "Give one of"),
        ([Rotation], "an instance"),
        ([ParticleDropout(1.0)], "'rate' parameter"),
        ([Rotation(invariant="d0")], "'invariant' parameter"),
        ([ParticleDropout(collection="sv")], r"one of \['constituents'\]"),
    ],
)
def test_bad_requests_are_refused(augment, message, rich, y):
    with pytest.raises(ValueError, match=message):
        tiny_tagger(augment=augment).fit(rich, y[:16])
