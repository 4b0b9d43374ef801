"""Decorrelation by a penalty on the distance correlation (DisCo, arXiv:2001.05310)."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from skjet._jets.variables import jet_variable
from skjet._utils.sklearn_private import Interval
from skjet.meta._base import Labelled, MetaClassifier
from skjet.metrics._labels import as_list, members
from skjet.tasks import DecorrelationTask

_VARIABLE, _IS_BACKGROUND = "disco_variable", "disco_is_background"


@dataclass(repr=False, eq=False)
class DisCoClassifier(MetaClassifier):
    """Train a network whose probabilities, on the background, are independent of a variable.

    The loss, in validation too, gains ``strength`` times the squared distance correlation within
    each batch. That estimate needs many jets, so ``batch_size="auto"`` is at least 256.

    Parameters
    ----------
    estimator : a skjet classifier, or a pipeline that ends in one
    strength : float, default=3
    variable : default="mass"
        See :func:`skjet.jet_variable`.
    background : label or list of labels, optional
        Required unless the labels are 0 and 1, or booleans.

    Attributes
    ----------
    estimator_ : fitted classifier
        It needs no variable to predict.
    """

    strength: float = 3.0
    _: KW_ONLY
    variable: Any = "mass"
    background: Any = None

    _parameter_constraints: ClassVar[dict] = MetaClassifier._parameter_constraints | {
        "strength": [Interval(Real, 0, None, closed="left")]
    }

    def _fit(self, train: Labelled, valid: Labelled | None) -> dict[str, Any]:
        labels = np.unique(train.y).tolist()
        if self.background is None and not set(labels) <= {0, 1}:
            raise ValueError(f"Name the background among {labels}, as in background={labels[0]!r}.")
        background = as_list(0 if self.background is None else self.background)
        members(train.y, [label for label in labels if label not in background], background)

        def fields(jets: Labelled) -> dict[str, np.ndarray]:
            variable = jet_variable(jets.X, self.variable)
            return {_VARIABLE: variable, _IS_BACKGROUND: np.isin(jets.y, background)}

        task = DecorrelationTask(_VARIABLE, weight=self.strength, where=_IS_BACKGROUND)
        return {"estimator_": self._fit_with_task(task, fields, train, valid)}
