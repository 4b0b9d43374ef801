"""Decorrelation by a penalty on the distance correlation (DisCo, arXiv:2001.05310)."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils._param_validation import Interval
from torch import Tensor

from skjet._jets.variables import jet_variable
from skjet._training.loss import WeightedCrossEntropy
from skjet.classifiers._fitting import Objective
from skjet.meta._base import Labelled, MetaClassifier
from skjet.metrics._labels import as_list, members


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

        def targets(jets: Labelled) -> np.ndarray:
            columns = [jet_variable(jets.X, self.variable), np.isin(jets.y, background)]
            return np.stack(columns, axis=1).astype(np.float32)

        objective = Objective(
            DisCoLoss(self.strength), targets(train), targets(valid) if valid else None
        )
        return {"estimator_": self._fit_inner(train, valid, objective)}


class DisCoLoss(WeightedCrossEntropy):
    """The targets are the variable, and 1 for background."""

    pairs_jets = True
    min_auto_batch = 256

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def forward(
        self, logits: Tensor, y: Tensor, weight: Tensor, targets: Tensor | None = None
    ) -> Tensor:
        assert targets is not None
        # With signs, the variances of a batch could be negative.
        penalty = distance_correlation(
            logits.softmax(1), targets[:, :1], weight.abs() * targets[:, 1]
        )
        return super().forward(logits, y, weight) + self.strength * penalty


def distance_correlation(a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
    """The squared distance correlation of weighted rows; 0 where either is constant."""
    weight = weight / weight.sum().clamp(min=1e-30)

    def centred(x: Tensor) -> Tensor:
        distance = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")
        mean = distance @ weight
        return distance - mean - mean[:, None] + mean @ weight

    A, B = centred(a), centred(b)
    covariance, var_a, var_b = (weight @ product @ weight for product in (A * B, A * A, B * B))
    return covariance / (var_a * var_b).clamp(min=1e-20).sqrt()
