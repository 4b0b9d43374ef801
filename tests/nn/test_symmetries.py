"""Each tagger has the symmetry that it claims, and the check can tell when it does not."""

import awkward as ak
import numpy as np
import pytest
import vector

import skjet
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.helpers import truncated

EQUIVARIANT = {
    "lorentznet": lambda **params: skjet.LorentzNetClassifier(16, 3, step=1.0, **params),
    "pelican": lambda **params: skjet.PELICANClassifier(12, 8, 2, **params),
    "lgn": lambda **params: skjet.LGNClassifier((2, 2, 2), batch_size=32, **params),
    "lgatr_slim": lambda **params: skjet.LGATrSlimClassifier(8, 16, 3, 2, **params),
}


@pytest.fixture(scope="module")
def momenta(X):
    p = ak.values_astype(truncated(X, [30] * 96), np.float64)
    return vector.zip({name: p[name] for name in ("px", "py", "pz", "E")})


def change(tagger, before, after):
    """The typical change of the scores, relative to their spread among jets."""
    reference = tagger.decision_function(before)
    return np.sqrt(np.mean((tagger.decision_function(after) - reference) ** 2)) / reference.std()


@pytest.mark.parametrize("name", TAGGERS)
def test_rotations_about_the_beam_change_no_score(name, momenta, y):
    tagger = make_tagger(name, max_epochs=3).fit(momenta, y)
    assert change(tagger, momenta, momenta.rotateZ(2.5)) < 5e-3
    assert change(tagger, momenta, momenta[::-1]) > 0.5


@pytest.mark.parametrize("references", [False, True])
@pytest.mark.parametrize("name", EQUIVARIANT)
def test_lorentz_invariance_holds_just_without_reference_vectors(name, references, momenta, y):
    options = {"max_epochs": 6, "lr": 5e-3, "random_state": 0, "validation_fraction": None}
    tagger = EQUIVARIANT[name](reference_vectors=references, **options).fit(momenta, y)
    jets = ak.sum(momenta, axis=1)
    assert change(tagger, momenta, momenta.rotateZ(1.0)) < 5e-3
    for moved in (
        momenta.boostZ(beta=np.tanh(2.0)),
        momenta.rotateX(1.0).boostY(gamma=1.5),
        momenta.boostCM_of_p4(jets),
    ):
        assert (change(tagger, momenta, moved) > 2e-2) == references


@pytest.mark.parametrize(("name", "safe"), [("efn", True), ("pfn", False)])
def test_infrared_and_collinear_safety(name, safe, momenta, y):
    tagger = make_tagger(name, max_epochs=3).fit(momenta, y)
    p = ak.zip({name: getattr(momenta, name) for name in ("px", "py", "pz", "E")})

    def scaled(particles, factor):
        return ak.zip({name: particles[name] * factor for name in particles.fields})

    split = ak.concatenate([scaled(p[:, :5], 0.3), scaled(p[:, :5], 0.7), p[:, 5:]], axis=1)
    soft = ak.concatenate([p[:, :10], scaled(p[::-1, :8], 1e-8)], axis=1)
    assert (change(tagger, p, split) < 1e-4) == safe
    assert (change(tagger, p[:, :10], soft) < 1e-4) == safe
