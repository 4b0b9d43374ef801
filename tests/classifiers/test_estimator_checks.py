"""scikit-learn's own checks: those without data on every estimator, and all on the base class."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from sklearn.utils import estimator_checks
from sklearn.utils.validation import validate_data

from skjet import JetObservables
from skjet._training.data import Inputs
from skjet.classifiers import NetworkClassifier
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.tagger import Tagger
from tests.classifiers.taggers import TAGGERS

ESTIMATORS = {type(step).__name__: type(step) for steps in TAGGERS.values() for _, step in steps}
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


@dataclass(kw_only=True, repr=False, eq=False)
class TabularClassifier(NetworkClassifier):
    def _read(self, X, name, spec, architecture):
        X = validate_data(self, X, reset=spec is None, dtype=np.float64)
        return Table(X), {"width": X.shape[1]}

    def _build_module(self, spec, n_classes):
        backbone = Unchanged()
        backbone.width = spec["width"]
        return Tagger(backbone, n_classes, (16,)).double()


@estimator_checks.parametrize_with_checks(
    [TabularClassifier(max_epochs=8, lr=0.05, device="cpu")],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the minibatches"
    },
)
def test_all_checks_on_the_base_class(estimator, check):
    check(estimator)
