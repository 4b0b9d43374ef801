"""The estimator whose main task is a label."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin

from skjet._estimators.base import NetworkEstimator
from skjet._estimators.examples import Given
from skjet._jets.per_jet import weights_of
from skjet._training.net import TaggerNet
from skjet._utils.chunks import distinct
from skjet._utils.validation import check_labels
from skjet.tasks import ClassificationTask


class ClassifierNet(ClassifierMixin, TaggerNet):
    """To scoring callbacks, its classes are the indices into the estimator's."""

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.module_.output.out_features)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.forward(X).double().softmax(1).detach().numpy()

    def predict(self, X: Any) -> np.ndarray:
        return self.predict_proba(X).argmax(1)


@dataclass(kw_only=True, repr=False, eq=False)
class NetworkClassifier(ClassifierMixin, NetworkEstimator):
    """What all of skjet's classifiers add to :class:`NetworkEstimator`.

    Parameters
    ----------
    class_weight : dict, "balanced" or None, default=None
        Multiplies ``sample_weight``. ``"balanced"`` gives every class the same total weight.

    Attributes
    ----------
    classes_ : ndarray
    """

    class_weight: dict | str | None = None

    _net_class: ClassVar[type[TaggerNet]] = ClassifierNet
    _task_params: ClassVar[tuple[str, ...]] = ("class_weight",)
    _parameter_constraints: ClassVar[dict] = {
        "class_weight": ClassificationTask._parameter_constraints["class_weight"]
    }
    __metadata_request__score: ClassVar[dict] = {"sample_weight": True}

    @property
    def classes_(self) -> np.ndarray:
        return self.task_.classes_

    def decision_function(self, X: Any) -> np.ndarray:
        """Logits, ``(n_jets, n_classes)``; for two classes, the log-odds of ``classes_[1]``."""
        return self._of_logits(X, lambda x: x[:, 1] - x[:, 0] if x.shape[1] == 2 else x)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities in the order of ``classes_``, in float64 so that they do not tie at 1."""
        return self._of_logits(X, partial(softmax, axis=1))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of :meth:`predict_proba`."""
        return self._of_logits(X, partial(log_softmax, axis=1))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each jet."""
        return self._of_logits(X, lambda x: self.classes_[x.argmax(axis=1)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of :meth:`predict`."""
        return super().score(X, y, weights_of(X, sample_weight))

    def _of_logits(self, X: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return self._evaluate("main_output", X, lambda x: function(x.astype(np.float64)))

    def _check_y(self, y: Any, n_rows: int, names: tuple[str, str]) -> np.ndarray:
        return check_labels(y, n_rows, names)

    def _learn_main_task(self, given: Given, warm: bool) -> ClassificationTask:
        if warm:
            self.task_.encode(given.y)  # refuses new labels
            if absent := sorted(set(self.classes_.tolist()) - set(distinct(given.y).tolist())):
                raise ValueError(
                    f"y has no jets of the classes {absent}, which warm_start keeps. To train on "
                    "other classes, fine-tune with pretrained=."
                )
        task = ClassificationTask(class_weight=self.class_weight)
        task.learn(given.y, given.weight)
        return task
