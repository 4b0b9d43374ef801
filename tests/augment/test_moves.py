"""What the training batches become."""

import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.pipeline import Pipeline

import skjet
from skjet import JetConstituentFeaturizer
from skjet.augment import ParticleDropout, Reflection, Rotation, Smearing
from skjet.tasks import ParticleLabelTask, VertexTask
from tests.augment.batches import (
    Squeeze,
    Turn,
    moved_by_hand,
    training_batches,
    turned,
    with_stored_axis,
)
from tests.classifiers.taggers import make_tagger
from tests.helpers import tiny_tagger, truncated, with_extras

FEATURES = [
    *("kinpid", "pt_rel", "eta", "rapidity", "px", "E", "p", "energy_rel"),
    *("charge * delta_eta", ("scaled", "abs(delta_phi) * pt / jet_pt")),
]


def one_batch(model, X, y, augment):
    model = clone(model).set_params(net__augment=augment, net__batch_size=len(X), net__max_epochs=1)
    return training_batches(model, X, y)[0]


def assert_same_inputs(found, expected):
    assert found.inputs.collections.keys() == expected.inputs.collections.keys()
    for key, part in expected.inputs.collections.items():
        assert found.inputs.collections[key].tensors.keys() == part.tensors.keys()
        for name, x in part.tensors.items():
            torch.testing.assert_close(found.inputs.collections[key][name], x, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("augmentation", [Turn(until=1), Squeeze(until=1)], ids=["turn", "squeeze"])
@pytest.mark.parametrize("name", ["particlenet", "part", "lorentznet", "resnext"])
def test_a_moved_batch_is_that_of_jets_moved_before_the_transformers(name, augmentation, X, y):
    X = with_stored_axis(with_extras(truncated(X, [24] * len(X))))  # softer ones can tie in pT
    model, keys = make_tagger(name), ["constituents"]
    if name == "resnext":
        model.set_params(images__channels=("charged_pt", "multiplicity"), images__center=True)
    else:
        scaling = {"*": "published", "px": (3, 0.01, -1, 1)}
        model.set_params(features__features=FEATURES, features__scaling=scaling)
        model.steps.insert(1, ("sv", JetConstituentFeaturizer(collection="sv")))
        keys.append("sv")
    expected = one_batch(model, moved_by_hand(X, augmentation, keys), y, None)
    assert_same_inputs(one_batch(model, X, y, [augmentation]), expected)
    with pytest.raises(AssertionError, match="not close"):
        assert_same_inputs(one_batch(model, X, y, None), expected)


def test_moved_particles_keep_their_masses_to_the_rounding_of_float32(X, y):
    model = make_tagger("efn")
    before, after = (one_batch(model, X, y, x).inputs.p4() for x in (None, [Rotation(until=1)]))
    masses = [p4[:, 3] ** 2 - p4[:, :3].square().sum(1) for p4 in (before, after)]
    assert ((masses[0] - masses[1]).abs() < 3e-7 * after[:, 3] ** 2).all()
    assert (before - after).abs().max() > 1


def angles(batch):
    return torch.view_as_complex(batch.inputs["points"]).numpy()


def by_jet(batch, values):
    return np.split(values, batch.inputs.packing.counts.cumsum(0)[:-1].tolist())


def test_rotation_turns_each_jet_by_its_own_angle_and_reflection_mirrors_half(X, y):
    choices = None, [Rotation(until=1)], [Reflection(until=1)]
    plain, rotated, reflected = (one_batch(tiny_tagger(), X, y, x) for x in choices)
    turns = by_jet(plain, angles(rotated) / angles(plain))
    assert all(np.allclose(turn, turn[0], atol=1e-4) for turn in turns)
    firsts = np.array([turn[0] for turn in turns])
    np.testing.assert_allclose(abs(firsts), 1, atol=1e-5)
    assert np.histogram(np.angle(firsts), 4, (-np.pi, np.pi))[0].min() > 12
    pairs = list(zip(by_jet(plain, angles(plain)), by_jet(plain, angles(reflected)), strict=True))
    mirrored = sum(np.array_equal(a.conj(), b) for a, b in pairs)
    assert 30 < mirrored < 66
    assert mirrored + sum(np.array_equal(a, b) for a, b in pairs) == len(X)


def test_smearing_has_the_widths_asked_for(X, y):
    model = tiny_tagger().set_params(features__features=["log_pt"], features__scaling=None)
    plain, smeared = (one_batch(model, X, y, x) for x in (None, [Smearing(0.1, 0.01, until=1)]))
    for name, width in (("features", 0.1), ("points", 0.01)):
        errors = smeared.inputs[name] - plain.inputs[name]
        np.testing.assert_allclose(errors.std(0), width, rtol=0.06)


def test_stored_angles_turn_where_there_are_no_momenta(X, y):
    p = JetConstituentFeaturizer(max_particles=8).fit_transform(X).constituents
    tracks = {"etarel": p.points[..., 0], "phirel": p.points[..., 1], "pt": np.hypot(p.px, p.py)}
    other = dict(tracks)
    other["etarel"], other["phirel"] = turned(tracks["etarel"], tracks["phirel"])
    tracks, other = (ak.Array({"constituents": ak.zip(x)}) for x in (tracks, other))
    features = {"features__features": ["pt", "etarel", "delta_phi", "delta_r"]}
    model = tiny_tagger().set_params(**features, features__scaling=None)
    found = one_batch(model, tracks, y, [Turn(until=1)])
    assert_same_inputs(found, one_batch(model, other, y, None))


def test_dropout_hides_particles_with_their_targets_but_never_the_hardest(X, y):
    X = with_extras(X)
    X["constituents", "number"] = ak.local_index(X.constituents)
    X["constituents", "copy"], X["constituents", "half"] = (
        X.constituents.number // n for n in (1, 2)
    )
    tasks = {"copy": ParticleLabelTask("copy", head=4), "half": VertexTask("half", head=4)}
    featurizer = JetConstituentFeaturizer(["log_pt", "number"], None, scaling=None)
    model = Pipeline([("features", featurizer), ("net", skjet.PFNClassifier((8,), tasks=tasks))])
    batch = one_batch(model, X, y, [ParticleDropout(0.3, until=1)])
    number, counts = batch.inputs["features"][:, 1].long(), batch.inputs.packing.counts
    assert torch.equal(batch.aside["copy"], number)
    assert torch.equal(batch.aside["half"], number // 2)
    whole = X.constituents[batch.rows]
    hardest = ak.argmax(np.hypot(whole.px, whole.py), axis=1)
    assert [int(jet[0]) for jet in by_jet(batch, number)] == hardest.tolist()
    assert all(len(jet.unique()) == len(jet) for jet in by_jet(batch, number))
    assert (counts - 1).sum() / ak.sum(ak.num(whole) - 1) == pytest.approx(0.7, abs=0.02)
    assert (counts.diff() >= 0).all()


def test_an_image_is_normalised_by_the_particles_that_are_left(X, y):
    model = make_tagger("resnext").set_params(images__normalization="sum")
    jets = one_batch(model, X, y, [ParticleDropout(0.5, until=1)]).inputs
    inside = jets["pixel_values"][:, 0] * (jets["pixel"] >= 0)
    torch.testing.assert_close(skjet.nn.ops.segment_sum(inside, jets.packing), torch.ones(len(X)))


def test_the_last_steps_see_the_jets_as_they_are_and_no_two_epochs_are_alike(X, y):
    def batches(augment):
        return training_batches(tiny_tagger(augment=augment, max_epochs=4, batch_size=24), X, y)

    plain, changed = batches(None), batches([Rotation(until=0.875), ParticleDropout(until=0.6)])
    assert all(set(a.rows) == set(b.rows) for a, b in zip(plain, changed, strict=True))
    sizes = [[batch.inputs.packing.n_particles for batch in x] for x in (plain, changed)]
    assert (np.less(sizes[1], sizes[0]) == (np.arange(16) < 9)).all()
    same = [torch.equal(*(x[i].inputs["features"] for x in (plain, changed))) for i in range(16)]
    assert same == [False] * 14 + [True] * 2
    firsts = [jet[0] for batch in changed[:12] for jet in by_jet(batch, angles(batch))]
    assert len(set(firsts)) == 3 * len(X)


def test_jets_of_no_or_one_particle_are_augmented(X, y):
    particles = X.constituents
    X = particles[ak.local_index(particles) < np.arange(len(X)) % 3]
    model = tiny_tagger(augment=["rotation", "Reflection", "dropout", "smearing"]).fit(X, y)
    assert len(model[-1].augmentation_.applied) == 4
    assert np.isfinite(model.predict_proba(X)).all()


def test_a_function_edits_training_batches_alone(X, y):
    sizes = []

    def silence(batch, rng):
        sizes.append(batch.packing.n_jets)
        batch["features"].zero_()

    assert not one_batch(tiny_tagger(), X, y, [silence]).inputs["features"].any()
    sizes.clear()
    model = tiny_tagger(augment=[silence], validation_fraction=0.25).fit(X, y)
    model.predict(X)
    assert sum(sizes) == 2 * 72
    assert model[-1].augmentation_.applied == ["silence"]
    with pytest.raises(TypeError, match="in place"):
        tiny_tagger(augment=[lambda batch, rng: batch["features"] * 2]).fit(X, y)
