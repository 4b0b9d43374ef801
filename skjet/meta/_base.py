"""What the estimators around a classifier share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import awkward as ak
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skjet._archive.state import PlainState
from skjet._jets import as_jets
from skjet._jets.per_jet import weights_of, with_jet_fields
from skjet._jets.splitting import events_of, hold_out
from skjet._utils.sklearn_private import HasMethods, count_rows, take_rows
from skjet._utils.validation import check_labels, check_weights
from skjet.classifiers import NetworkClassifier
from skjet.meta._passing import fit_with, last_step
from skjet.tasks import Task


@dataclass
class Labelled:
    """Jets with their labels and, if they were given, weights."""

    X: Any
    y: np.ndarray
    given_weight: np.ndarray | None

    @classmethod
    def checked(cls, X: Any, y: Any, weight: Any, suffix: str = "") -> "Labelled":
        X = as_jets(X) if isinstance(X, Mapping | ak.Array) else X  # which splitters can index
        y = check_labels(y, count_rows(X), (f"X{suffix}", f"y{suffix}"))
        weight = weights_of(X, weight)
        return cls(
            X,
            y,
            None if weight is None else check_weights(weight, len(y), f"sample_weight{suffix}"),
        )

    @property
    def weight(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.given_weight is None else self.given_weight

    def take(self, rows: np.ndarray) -> "Labelled":
        weight = None if self.given_weight is None else self.given_weight[rows]
        return Labelled(take_rows(self.X, rows), self.y[rows], weight)


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


@dataclass(repr=False, eq=False)
class MetaClassifier(PlainState, ClassifierMixin, MetaEstimatorMixin, BaseEstimator, ABC):
    """Fits a clone of ``estimator``, and passes predictions through."""

    estimator: Any

    if TYPE_CHECKING:  # at run time these would become parameters
        estimator_: Any = field(init=False)

    _parameter_constraints: ClassVar[dict] = {"estimator": [HasMethods(["fit"])]}
    __metadata_request__fit: ClassVar[dict] = dict.fromkeys(
        ("sample_weight", "X_val", "y_val", "sample_weight_val"), True
    )
    __metadata_request__score: ClassVar[dict] = {"sample_weight": True}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit on jets as ``estimator`` takes them. If this raises, nothing has changed.

        Weights reach the last step of a pipeline, and a validation set passes through its
        transformers, whether or not metadata routing is on.
        """
        self._validate_params()
        if X_val is None and (y_val is not None or sample_weight_val is not None):
            raise ValueError("y_val and sample_weight_val need X_val. Pass it too.")
        valid = None if X_val is None else Labelled.checked(X_val, y_val, sample_weight_val, "_val")
        self._restore(self._fit(Labelled.checked(X, y, sample_weight), valid))
        return self

    @abstractmethod
    def _fit(self, train: Labelled, valid: Labelled | None) -> dict[str, Any]:
        """The fitted attributes, ``estimator_`` among them."""

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the columns of ``predict_proba``."""
        return self.estimator_.classes_

    def predict(self, X: Any) -> np.ndarray:
        """The class of each jet."""
        return self._inner().predict(X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of the fitted classifier."""
        return self._inner().predict_proba(X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """The decision function of the fitted classifier."""
        return self._inner().decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of :meth:`predict`."""
        return super().score(X, y, weights_of(X, sample_weight))

    def _inner(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_

    def _fit_inner(self, train: Labelled, valid: Labelled | None) -> Any:
        return self._fit_clone(clone(self.estimator), train, valid)

    def _fit_with_task(
        self,
        task: Task,
        fields: Callable[[Labelled], dict[str, np.ndarray]],
        train: Labelled,
        valid: Labelled | None,
    ) -> Any:
        """With one more task in the network's loss, whose target is among these per-jet fields."""
        estimator = clone(self.estimator)
        self._refuse_frozen(network := last_step(estimator))
        if not isinstance(network, NetworkClassifier):
            raise TypeError(
                f"{type(self).__name__} changes the loss of a skjet network, but got a "
                f"{type(network).__name__}. Put it directly around the network's pipeline, and "
                "other wrappers outside it. DDTClassifier decorrelates any classifier."
            )

        def extended(jets: Labelled) -> Labelled:
            return replace(jets, X=with_jet_fields(jets.X, fields(jets)))

        own_tasks = network.tasks
        network.tasks = {**(own_tasks or {}), type(self).__name__: task}
        self._fit_clone(estimator, extended(train), valid and extended(valid))
        network.tasks = own_tasks  # it takes jets without those fields again
        return estimator

    def _fit_clone(self, estimator: Any, train: Labelled, valid: Labelled | None) -> Any:
        if not hasattr(self, "holdout"):
            self._refuse_frozen(last_step(estimator))
        given = {"sample_weight": train.given_weight}
        if valid:
            given |= {"X_val": valid.X, "y_val": valid.y, "sample_weight_val": valid.given_weight}
        fit_with(estimator, train.X, train.y, {k: x for k, x in given.items() if x is not None})
        return estimator

    def _refuse_frozen(self, step: Any) -> None:
        if isinstance(step, FrozenEstimator):
            name = type(self).__name__
            raise ValueError(f"{name} changes how a classifier is trained, so it cannot be frozen.")

    def _fit_and_hold_out(
        self, train: Labelled, valid: Labelled | None, fraction: float, random_state: Any
    ) -> tuple[Any, Labelled]:
        """A fitted classifier, and jets that it has not seen."""
        if isinstance(self.estimator, FrozenEstimator):
            return self.estimator.estimator, train
        if hasattr(self.estimator, "classes_"):
            warnings.warn(
                f"{type(self).__name__} trains a new clone of the fitted classifier. To keep its "
                "training, wrap it in sklearn.frozen.FrozenEstimator.",
                stacklevel=4,
            )
        rows = np.arange(len(train.y))
        if (events := events_of(train.X)) is None:
            options = {"test_size": fraction, "stratify": train.y, "random_state": random_state}
            seen, unseen = map(np.sort, train_test_split(rows, **options))
        else:
            seed = check_random_state(random_state).randint(2**31)
            classes = np.unique(train.y, return_inverse=True)[1]
            seen, unseen = hold_out(rows, classes, events, fraction, seed)
        return self._fit_inner(train.take(seen), valid), train.take(unseen)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = (
            self.estimator.steps[0][1] if isinstance(self.estimator, Pipeline) else self.estimator
        )
        if hasattr(inner, "__sklearn_tags__"):
            tags.input_tags = get_tags(inner).input_tags
        return tags
