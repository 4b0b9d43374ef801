import itertools

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skjet import JetObservables
from tests.helpers import truncated


def table(X, **params):
    return JetObservables(**params).set_output(transform="pandas").fit_transform(X)


def test_two_equal_prongs():
    row = table({"pt": [[50.0, 50.0]], "eta": [[0.0, 0.0]], "phi": [[0.2, -0.2]]}).iloc[0]
    expected = {
        "mass": 100 * np.sin(0.2),
        "multiplicity": 2,
        "girth": 0.2,
        "pt_dispersion": 0.5**0.5,
    }
    expected |= {"tau1": 0.2 / 0.8, "e2": 0.4 / 4}
    assert row.to_dict() == pytest.approx(dict.fromkeys(row.index, 0) | expected, abs=1e-4)


@pytest.mark.parametrize("beta", [1, 2])
def test_correlators_equal_their_defining_sums(beta):
    pt, eta, phi = np.random.default_rng(0).random((3, 7))
    row = table({"pt": [pt], "eta": [eta], "phi": [phi]}, beta=beta).iloc[0]
    z, r = pt / pt.sum(), np.hypot(eta[:, None] - eta, phi[:, None] - phi) ** beta
    e2 = sum(z[i] * z[j] * r[i, j] for i, j in itertools.combinations(range(7), 2))
    triples = itertools.combinations(range(7), 3)
    e3 = sum(z[i] * z[j] * z[k] * r[i, j] * r[i, k] * r[j, k] for i, j, k in triples)
    np.testing.assert_allclose(
        row[["e2", "e3", "C2", "D2"]], [e2, e3, e3 / e2**2, e3 / e2**3], 1e-4
    )


def test_tiny_jets_are_finite_and_leave_the_others_alone(X):
    jets = truncated(X, [0, 1, 2, 50, 0, 50])
    found = table(jets)
    assert np.isfinite(found.to_numpy()).all()
    np.testing.assert_allclose(found.iloc[[3, 5]], table(jets[[3, 5]]))
    assert not table(jets[:1]).to_numpy().any()


def test_boosted_trees_on_them_tag_tops(sample):
    model = make_pipeline(JetObservables(), HistGradientBoostingClassifier(max_iter=20))
    assert (
        cross_val_score(model, sample[0][:800], sample[1][:800], cv=2, scoring="roc_auc").min()
        > 0.95
    )


def test_errors_name_the_cure(X):
    with pytest.raises(ValueError, match="must be among"):
        table(X, observables=["tau_21"])
    with pytest.raises(ValueError, match="limited to 1024"):
        table(dict.fromkeys(("px", "py", "pz"), np.ones((1, 1025))))
