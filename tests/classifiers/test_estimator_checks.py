"""scikit-learn's own checks: those without data on every estimator, and all on the base class."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_array, validate_data

import skjet
from skjet import JetObservables
from skjet._fitted.inputs import InputSpec
from skjet._training.data import Inputs
from skjet.classifiers import NetworkClassifier
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.tagger import Tagger
from skjet.regressors import NetworkRegressor
from tests.classifiers.taggers import TAGGERS

ESTIMATORS = {type(step).__name__: type(step) for steps in TAGGERS.values() for _, step in steps}
ESTIMATORS |= {n: getattr(skjet, n) for n in skjet.regressors.__all__ if n != "NetworkRegressor"}
ESTIMATORS["JetObservables"] = JetObservables


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    "check",
    [
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_get_params_invariance",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_valid_tag_types",
    ],
)
def test_checks_without_data(name, check):
    getattr(estimator_checks, check)(name, ESTIMATORS[name]())


class Table(Inputs):
    def __init__(self, values):
        self.values, self.sizes = values, np.ones(len(values), int)

    def take(self, rows, device, compiled):
        return torch.from_numpy(self.values[rows]).to(device)


class Unchanged(Backbone):
    def forward(self, batch):
        return Encoding(batch)


class Tabular:
    _kind = "tabular"

    def _convert(self, X):
        return check_array(X, dtype=np.float64)

    def _describe(self, given, earlier):
        self.n_features_in_ = given.X.shape[1]
        return InputSpec({}, jet_features=tuple(map(str, range(given.X.shape[1]))))

    def _read(self, X, name, spec, tasks):
        return Table(validate_data(self, X, reset=False))

    def _build_module(self, spec, n_outputs):
        backbone = Unchanged()
        backbone.width = len(spec.jet_features)
        return Tagger(backbone, n_outputs, (16,)).double()


@dataclass(kw_only=True, repr=False, eq=False)
class TabularClassifier(Tabular, NetworkClassifier):
    pass


@dataclass(kw_only=True, repr=False, eq=False)
class TabularRegressor(Tabular, NetworkRegressor):
    pass


@estimator_checks.parametrize_with_checks(
    [kind(max_epochs=8, lr=0.05, device="cpu") for kind in (TabularClassifier, TabularRegressor)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the minibatches"
    },
)
def test_all_checks_on_the_base_classes(estimator, check):
    check(estimator)
