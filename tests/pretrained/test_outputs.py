"""Checkpoints whose outputs are regressed values, alone or after the classes."""

import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.base import clone

import skjet
from benchmarks.peers import padded_arguments, weaver_part, weaver_particlenet
from skjet.pretrained import from_weaver
from tests.helpers import randomize
from tests.pretrained.test_from_weaver import SMALL, in_float64

BLOCKS = {"conv_params": [(5, (8, 8))], "fc_params": [(8, 0), (6, 0)]}


def with_large_outputs(peer, rows):
    with torch.no_grad():
        randomize(peer).eval().fc[-1].weight[rows] *= 300
        peer.fc[-1].bias[rows] += 100
    return peer


@torch.no_grad()
def raw_outputs(peer, X):
    arguments = padded_arguments(peer, skjet.JetConstituentFeaturizer().transform(X))
    return in_float64(peer)(*(x.double() for x in arguments))


@pytest.mark.parametrize("targets", ["mass", ["mass", "pt"]])
def test_a_regression_predicts_in_its_own_units_and_goes_on_from_there(X, tmp_path, targets):
    peer = with_large_outputs(weaver_particlenet(7, np.size(targets), **BLOCKS), slice(None))
    X, expected = X[:40], raw_outputs(peer, X[:40]).squeeze(1).numpy()
    model = from_weaver(peer.state_dict(), "kin", targets=targets, check=(X, expected))
    assert (type(model[-1]), model[-1].k) == (skjet.ParticleNetRegressor, 5)
    skjet.save(model, tmp_path / "model.skjet")
    for fitted in (model, skjet.load(tmp_path / "model.skjet")):
        np.testing.assert_allclose(fitted.predict(X), expected, rtol=1e-4)
        tuned = clone(fitted).set_params(net__max_epochs=1, net__lr=0).fit(X, expected + 5)
        np.testing.assert_allclose(tuned.predict(X), expected, rtol=1e-4)
    tuned.set_params(net__lr=1e-4, net__max_epochs=3).fit(X, expected + 5)
    assert (tuned.predict(X) - expected).mean() > 0.01
    with pytest.raises(ValueError, match="misses the outputs"):
        from_weaver(peer.state_dict(), "kin", targets=targets, k=5, check=(X, 1.01 * expected))


@pytest.mark.parametrize(
    "network",
    [
        lambda: weaver_particlenet(7, 5, **BLOCKS),
        lambda: weaver_part(7, 5, version=3, fc_params=[(8, 0)], **SMALL),
        lambda: weaver_part(7, 5, **SMALL),
    ],
)
def test_values_after_the_classes_become_tasks(X, tmp_path, network):
    peer, X = with_large_outputs(network(), slice(3, None)), X[:30]
    logits, values = raw_outputs(peer, X).split([3, 2], dim=1)
    check = X, torch.cat([logits.softmax(1), values], dim=1)
    classes, targets = ["top", "QCD", "W"], ["gen_mass", "gen_pt"]
    model = from_weaver(
        peer.state_dict(), "kin", classes, targets=targets, check=check, head_activation="relu"
    )
    skjet.save(model, tmp_path / "model.skjet")
    tuned = skjet.load(tmp_path / "model.skjet").set_params(net__max_epochs=1, net__lr=0)
    mass, pt = 1.1 * values.numpy().T
    with_truth = ak.with_field(ak.with_field(X, mass, "gen_mass"), pt, "gen_pt")
    for fitted in (model, tuned.fit(with_truth, classes * 10)):
        found = skjet.predict_tasks(fitted, X)
        np.testing.assert_allclose([found[name].value for name in targets], values.T, atol=0.01)
        np.testing.assert_allclose(fitted.predict_proba(X), check[1][:, [1, 2, 0]], atol=1e-4)


def test_values_after_classes_behind_a_gelu_are_refused():
    state = weaver_part(7, 3, fc_params=[(8, 0, "gelu")], **SMALL).state_dict()
    with pytest.raises(ValueError, match="behind a GELU"):
        from_weaver(state, "kin", targets="mass", head_activation="gelu")
