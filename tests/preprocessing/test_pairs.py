import pickle

import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from weaver.nn.model.ParticleTransformer import pairwise_lv_fts_ee, pairwise_lv_fts_pp

from skjet import PairwiseInteractionEncoder
from tests.classifiers.taggers import make_tagger
from tests.helpers import flat, shuffled, truncated


def charge_product(a, b):
    return a.charge * b.charge


@pytest.mark.parametrize(
    ("name", "oracle"), [("pp", pairwise_lv_fts_pp), ("ee", pairwise_lv_fts_ee)]
)
def test_values_equal_weavers_in_float64(X, name, oracle):
    particles = truncated(X, [0, 1, *[128] * 60])
    encoder = PairwiseInteractionEncoder(name)
    pairs = encoder.pair_values(particles)
    assert ak.all(ak.num(pairs) == ak.num(particles) * (ak.num(particles) + 1) // 2)
    assert ak.all(pairs.i >= pairs.j)
    a, b = (
        torch.tensor(np.stack([flat(particles[n][side]) for n in ("px", "py", "pz", "E")], 1))
        for side in (pairs.i, pairs.j)
    )
    found = np.stack([flat(pairs[n]) for n in encoder.get_feature_names_out()], axis=1)
    expected, mass = oracle(a.double(), b.double()), list(pairs.fields[2:]).index("ln_m2")
    expected[flat(pairs.i == pairs.j), mass] = np.log(1e-8)  # for weaver-core, rounding noise
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-6)


def test_a_worked_pair():
    jet = {"pt": [[30.0, 10.0]], "eta": [[0.0, 0.0]], "phi": [[3.0, -3.0]]}
    pair = PairwiseInteractionEncoder().pair_values(jet)[0, 1]
    delta = 2 * np.pi - 6
    expected = np.log([10 * delta, 1 / 4, delta, 2 * 30 * 10 * (1 - np.cos(delta))])
    np.testing.assert_allclose([pair.ln_kt, pair.ln_z, pair.ln_delta, pair.ln_m2], expected, 1e-5)


def test_only_the_choice_is_stored_and_it_survives_slicing_and_pickling(X, y):
    tagger = make_tagger("part").set_params(pairs__features=["ln_z", charge_product]).fit(X, y)
    jets = tagger[:-1].transform(X)
    assert jets.nbytes == tagger[0].transform(X).nbytes
    for moved in (
        pickle.loads(pickle.dumps(jets[::2])),
        list(jets[::2]),
        jets[np.arange(96) % 2 == 0],
    ):
        np.testing.assert_allclose(
            tagger[-1].predict_proba(moved), tagger.predict_proba(X)[::2], 1e-5
        )


def test_an_asymmetric_function_still_ignores_particle_order(X, y):
    tagger = make_tagger("part").set_params(pairs__features=lambda a, b: a.log_pt - 2 * b.log_pt)
    expected = tagger.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(tagger.predict_proba(shuffled(X.constituents)), expected, 1e-5)


def test_it_is_searchable_and_cacheable(X, y, tmp_path):
    grid = {"pairs__features": ["pp", "ee", ["ln_delta"], [charge_product]]}
    tagger = make_tagger("part").set_params(memory=str(tmp_path))
    search = GridSearchCV(tagger, grid, cv=2, scoring="neg_log_loss", error_score="raise").fit(X, y)
    assert len(set(search.cv_results_["mean_test_score"])) == 4


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (["ln_kT"], "Unknown pair features"),
        ([lambda a, b: a.puppi], "needs 'puppi'"),
        ([lambda a, b: a.delta_r], "cannot use the jet axis"),
        ([lambda a, b: (a.pt - b.pt).log()], "paired with itself"),
        ([lambda a, b: a.pt.sum()], "one value per pair"),
    ],
)
def test_what_cannot_be_computed_is_named(X, features, message):
    with pytest.raises(ValueError, match=message):
        PairwiseInteractionEncoder(features).fit_transform(X)


def test_too_many_values_are_refused():
    with pytest.raises(ValueError, match="8 GiB"):
        PairwiseInteractionEncoder().pair_values(
            dict.fromkeys(("px", "py", "pz"), np.ones((60, 4096)))
        )
