"""A featurizer's ``points``, ``vectors`` and ``non_finite``."""

import numpy as np
import pytest

import skjet
from skjet import JetConstituentFeaturizer

JET = {"pt": [[3.0, 1.0]], "eta": [[0, 0]], "phi": [[0, 0]], "time": [[np.nan, 2.0]]}


def test_points_and_vectors_are_scaled_only_where_named():
    featurizer = JetConstituentFeaturizer(
        ["log_pt"],
        scaling={"*": "learned", "pt": (1, 2)},
        points=["pt", "2 * E"],
        vectors=["0 * px", "py", "pz", "-E"],
    )
    particles = skjet.as_jets(featurizer.fit_transform(JET)).constituents[0]
    assert particles.points.tolist() == [[4, 6], [0, 2]]
    assert (particles.px.tolist(), particles.E.tolist()) == ([0, 0], [-3, -1])
    np.testing.assert_allclose(particles.features.tolist(), [[1], [-1]], rtol=1e-6)


def test_a_network_notices_other_points(X, y):
    first, other = (JetConstituentFeaturizer(points=[name]) for name in ("eta", "phi"))
    network = skjet.ParticleNetLiteClassifier(max_epochs=1, verbose=0)
    network.fit(first.fit_transform(X[:20]), y[:20])
    with pytest.raises(ValueError, match="points"):
        network.predict(other.fit_transform(X[:20]))


@pytest.mark.parametrize(("non_finite", "first"), [("zero", 0), ({"time": 5}, 8)])
def test_nan_is_replaced_after_or_before_scaling(non_finite, first):
    featurizer = JetConstituentFeaturizer(["time"], scaling={"time": (1, 2)}, non_finite=non_finite)
    assert featurizer.transform(JET).constituents.features.tolist() == [[[first], [2]]]
    with pytest.raises(ValueError, match="'1 / eta' is NaN, infinite"):
        featurizer.set_params(features=["1 / eta"], scaling=None).transform(JET)


def test_vectors_must_be_four():
    with pytest.raises(ValueError, match="vectors must be four"):
        JetConstituentFeaturizer(vectors=["px"]).fit(JET)
