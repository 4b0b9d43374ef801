"""What holds for every meta-estimator."""

import pickle

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import skjet
from skjet._utils.chain import network_of
from skjet.io import open_jets
from skjet.metrics import make_rejection_scorer
from tests.helpers import counted_rejection, tiny_tagger
from tests.io.writers import momenta
from tests.meta.wrappers import WRAPPERS, make_wrapper


@pytest.fixture(scope="module")
def jets(sample):
    return sample[0][:600], sample[1][:600]


@pytest.fixture(params=WRAPPERS)
def wrapper(request, jets):
    return make_wrapper(request.param, *jets)


def test_scikit_learns_conventions(wrapper, X):
    for check in (
        "check_get_params_invariance",
        "check_estimator_repr",
        "check_mixin_order",
        "check_valid_tag_types",
    ):
        getattr(estimator_checks, check)("wrapper", wrapper)
    for method in (wrapper.predict, wrapper.predict_proba, wrapper.decision_function):
        with pytest.raises(NotFittedError):
            method(X)


def test_it_is_saved_whole(wrapper, jets, X, tmp_path):
    skjet.save(wrapper.fit(*jets), tmp_path / "model")
    for loaded in (skjet.load(tmp_path / "model"), pickle.loads(pickle.dumps(wrapper))):
        np.testing.assert_array_equal(loaded.predict_proba(X), wrapper.predict_proba(X))
        np.testing.assert_array_equal(loaded.predict(X), wrapper.predict(X))
    assert not hasattr(wrapper.estimator[-1], "net_")


def test_files_weights_and_a_validation_set_in_cross_validation(wrapper, jets, X, y, tmp_path):
    ak.to_parquet(
        ak.Array({"constituents": jets[0].constituents, "label": jets[1]}), tmp_path / "f"
    )
    params = {"sample_weight": np.linspace(1, 2, 600), "X_val": X, "y_val": y}
    with sklearn.config_context(enable_metadata_routing=True):
        folds = cross_validate(
            wrapper,
            *open_jets(tmp_path / "f", buffer_size=128),
            cv=2,
            params=params,
            scoring=make_rejection_scorer(0.8),
            error_score="raise",
            return_estimator=True,
            return_indices=True,
        )
    for found, fitted, rows in zip(
        folds["test_score"], folds["estimator"], folds["indices"]["test"], strict=True
    ):
        scores, weight = fitted.decision_function(jets[0][rows]), params["sample_weight"][rows]
        assert found == pytest.approx(counted_rejection(jets[1][rows], scores, 0.8, weight))
        assert "valid_loss" in network_of(fitted).history_[-1]


def test_jet_variables(X, tmp_path):
    jet = ak.sum(momenta(X), axis=1)
    ak.to_parquet(X, tmp_path / "f")
    frame = pd.DataFrame({name: X.constituents[name].tolist() for name in X.constituents.fields})
    expected = {"pt": jet.pt, "eta": jet.eta, "abs_eta": abs(jet.eta), "mass": jet.mass}
    for name, values in (expected | {"rho": np.log(jet.mass**2 / jet.pt**2)}).items():
        for form in (
            X,
            frame,
            skjet.JetConstituentFeaturizer(max_particles=3).transform(X),
            open_jets(tmp_path / "f")[0],
        ):
            np.testing.assert_allclose(skjet.jet_variable(form, name), values, rtol=1e-9)
    stored = ak.Array(
        {
            "constituents": X.constituents,
            "jet_pt": 2 * jet.pt,
            "jet_eta": jet.eta,
            "jet_phi": jet.phi,
        }
    )
    np.testing.assert_allclose(skjet.jet_variable(stored, "pt"), 2 * jet.pt)
    np.testing.assert_allclose(skjet.jet_variable(stored, "mass"), jet.mass)
    with pytest.raises(ValueError, match="no variable 'msd'.*jet_pt"):
        skjet.jet_variable(stored, "msd")


def test_weights_reach_a_pipeline_inside_a_search(jets):
    search = GridSearchCV(tiny_tagger(), {}, cv=2, scoring=make_rejection_scorer(0.9))
    fits = [skjet.ReweightedClassifier(e, bins=3).fit(*jets) for e in (search, tiny_tagger())]
    np.testing.assert_array_equal(*(fit.predict_proba(jets[0]) for fit in fits))


@pytest.mark.parametrize(
    ("estimator", "result"),
    [
        (skjet.DDTClassifier(None, 0.2, variables="pt", bins=2), lambda m, X, y: m.shift(X)),
        (
            skjet.WorkingPointClassifier(None, 0.2, variables="pt", bins=2),
            lambda m, X, y: m.passes(X),
        ),
        (skjet.JetReweighter(bins=3), lambda m, X, y: m.weights(X, y)),
    ],
)
def test_variables_keep_coming_from_where_they_did_in_fit(sample, estimator, result):
    X, y = sample[0][:600], sample[1][:600]
    calibrated = ak.with_field(X, 1.2 * skjet.jet_variable(X, "pt"), "jet_pt")
    if hasattr(estimator, "estimator"):
        estimator.estimator = make_pipeline(skjet.JetObservables(["girth"]), LogisticRegression())
    estimator.fit(X, y)
    np.testing.assert_array_equal(result(estimator, calibrated, y), result(estimator, X, y))
    with pytest.raises(ValueError, match="fitted on jets with a stored 'pt'"):
        result(estimator.fit(calibrated, y), X, y)
