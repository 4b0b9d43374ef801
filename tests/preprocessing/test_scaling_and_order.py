"""Expressions as features, their scaling, and the order of particles."""

import awkward as ak
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import skjet
from skjet import JetConstituentFeaturizer
from skjet.io import open_jets
from tests.helpers import flat, shuffled, tiny_tagger


@pytest.fixture(scope="module")
def jets(X):
    values = np.random.default_rng(0).uniform(-45, 171, ak.sum(ak.num(X.constituents)))
    return ak.with_field(X, ak.unflatten(values, ak.num(X.constituents)), ("constituents", "own"))


def features(jets, *args, **params):
    return flat(
        JetConstituentFeaturizer(*args, None, **params).fit_transform(jets).constituents.features
    )


def test_own_features_are_scaled_robustly_and_published_ones_are_not(jets):
    chosen = ["log_pt", "own", "own > 0", "where(own > 160, own, 0)"]
    found, raw = features(jets, chosen), features(jets, chosen, scaling=None)
    np.testing.assert_array_equal(found[:, 0], features(jets, "kin")[:, 0])
    np.testing.assert_allclose(found[:, 1], (raw[:, 1] - 63) / (0.34 * 216), atol=0.06)
    np.testing.assert_array_equal(found[:, 2], raw[:, 2])
    assert found[:, 3].max() == pytest.approx(171 / 167.5, abs=0.02)
    with pytest.raises(NotFittedError, match="scaling='published'"):
        JetConstituentFeaturizer(chosen).transform(jets)


def test_constants_mix_with_published_and_learned_scaling(jets):
    chosen, scaling = ["log_pt", "own", "pt"], {"own": (10, 0.1, -1, 2), "pt": "learned"}
    found, raw = features(jets, chosen, scaling=scaling), features(jets, chosen, scaling=None)
    pt = raw[:, 2]
    expected = [
        (raw[:, 0] - 1.7) * 0.7,
        ((raw[:, 1] - 10) * 0.1).clip(-1, 2),
        (pt - pt.mean()) / pt.std(),
    ]
    np.testing.assert_allclose(found, np.clip(expected, -5, 5).T, atol=1e-4)
    learned = features(jets, chosen, scaling={"own": (0, 1), "*": "learned"})
    assert (learned[:, 0].mean(), learned[:, 1].max()) == pytest.approx((0, 171), abs=0.1)


@pytest.mark.parametrize(
    "scaling", [{"owm": (0, 1)}, {"own": (0,)}, {"own": (0, 1, 5, -5)}, {"own": "standard"}]
)
def test_bad_scaling_is_named(jets, scaling):
    with pytest.raises(ValueError, match="'ow[nm]'"):
        features(jets, ["own"], scaling=scaling)


def test_files_give_the_same_constants_as_memory(jets, tmp_path):
    ak.to_parquet(jets, tmp_path / "jets", row_group_size=10)
    files, _ = open_jets(tmp_path / "jets", buffer_size=16)
    first, second = (JetConstituentFeaturizer(["own"]).fit(X[::-1]) for X in (jets, files))
    assert first.scaling_ == second.scaling_


def test_expressions_read_variables_fields_and_the_jet(jets):
    X = ak.with_field(jets, np.arange(96.0), "rho_area")
    found = features(X, ["log(pt) + own", ("x", "rho_area * Q")], scaling=None, order=None)
    p = X.constituents
    np.testing.assert_allclose(found[:, 0], flat(np.log(np.hypot(p.px, p.py)) + p.own), atol=1e-4)
    np.testing.assert_array_equal(found[:, 1], flat(X.rho_area * p.charge))


def test_an_expression_may_fill_gaps_but_not_leave_them(jets):
    own = jets.constituents.own
    X = ak.with_field(jets, ak.where(own > 0, own, np.nan), ("constituents", "own"))
    found = features(X, ["nan_to_num(own)"], scaling=None, order=None)
    np.testing.assert_allclose(found[:, 0], flat(own).clip(min=0), rtol=1e-6)
    with pytest.raises(ValueError, match=r"'2 \* own' is NaN.* in jet 0"):
        features(X, ["2 * own"])


def test_an_expression_is_saved_and_cannot_be_swapped(jets, y, tmp_path):
    tagger = tiny_tagger().set_params(
        features__features=[("x", "own / pt")], features__scaling=None
    )
    skjet.save(tagger.fit(jets, y), tmp_path / "model")
    loaded = skjet.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(jets), tagger.predict_proba(jets))
    with pytest.raises(ValueError, match="expressions.*own / pt"):
        loaded.set_params(features__features=[("x", "own * pt")]).predict(jets)


def test_particles_fall_by_the_chosen_order_whatever_order_they_came_in(jets):
    featurizer = JetConstituentFeaturizer(max_particles=3, order="abs(own - 60)")
    mixed = shuffled(jets.constituents)
    kept = featurizer.transform(mixed).constituents
    expected = mixed.own[ak.argsort(-abs(mixed.own - 60))][:, :3]
    assert kept.own.tolist() == expected.tolist() == mixed.own[kept.input_position].tolist()
    by_charge = [featurizer.set_params(order="charge").transform(p) for p in (mixed, jets)]
    assert by_charge[0].constituents.own.tolist() == by_charge[1].constituents.own.tolist()
    unsorted = featurizer.set_params(order=None).transform(mixed).constituents
    assert unsorted.own.tolist() == mixed.own[:, :3].tolist()


def test_digits_that_float32_loses_are_never_used(X):
    featurizer = JetConstituentFeaturizer(["event % 2"], scaling=None)
    jets = featurizer.fit_transform(ak.with_field(X[:2], [16_777_214, 16_777_215], "event"))
    assert jets.constituents.features[:, 0, 0].tolist() == [0, 1]
    with pytest.raises(ValueError, match="every digit of 'event'"):
        featurizer.transform(ak.with_field(X[:2], [123_456_789, 123_456_790], "event"))


def test_a_jet_variable_that_needs_momenta_says_so():
    jets = ak.Array({"constituents": [[{"dxy": 0.1}]], "jet_pt": [30.0]})
    with pytest.raises(ValueError, match=r"no four-momenta.*jet_pt"):
        skjet.jet_variable(jets, "mass")
