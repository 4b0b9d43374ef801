"""Losses on the main output, which have no head of their own."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from skjet._jets.targets import jet_target
from skjet._jets.variables import jet_variable
from skjet._utils.sklearn_private import Interval
from skjet.nn.batch import JetBatch
from skjet.tasks._base import Task, weighted_sum


@dataclass(repr=False, eq=False)
class DecorrelationTask(Task):
    """The squared distance correlation of a classifier's probabilities with a variable (DisCo).

    :class:`skjet.DisCoClassifier` sets this up for the background of a given label.

    Parameters
    ----------
    target : str
        See :func:`skjet.jet_variable`.
    weight : float, default=1
    where : str, optional
        A per-jet field or an expression that picks the jets to decorrelate; by default all.
    """

    _: KW_ONLY
    where: str | None = None

    compares_jets: ClassVar[bool] = True
    _parameter_constraints: ClassVar[dict] = Task._parameter_constraints | {
        "target": [str],
        "where": [str, None],
    }

    def read(self, X: Any) -> np.ndarray:
        variable = jet_variable(X, self.target)
        chosen = np.ones(len(variable)) if self.where is None else jet_target(X, self.where) == 1
        return np.stack([variable, chosen], axis=1)

    def loss(self, output: Tensor, target: Tensor, weight: Tensor, batch: JetBatch) -> Tensor:
        # With signs, the variances of a batch could be negative.
        return distance_correlation(output.softmax(1), target[:, :1], weight.abs() * target[:, 1])


@dataclass(repr=False, eq=False)
class DistillationTask(Task):
    """The divergence of a classifier's probabilities from a teacher's (arXiv:1503.02531).

    :class:`skjet.DistilledClassifier` sets this up from a fitted teacher.

    Parameters
    ----------
    target : list of str
        The per-jet fields with the teacher's logits, in the order of ``classes_``.
    weight : float in [0, 1], default=1
        This loss's share. The labels get the rest.
    temperature : float, default=2
        Both networks' logits are divided by it before they are compared.
    """

    _: KW_ONLY
    temperature: float = 2.0

    _parameter_constraints: ClassVar[dict] = {
        "target": [list, tuple],
        "weight": [Interval(Real, 0, 1, closed="both")],
        "temperature": [Interval(Real, 0, None, closed="neither")],
    }

    @property
    def share_of_main_loss(self) -> float:
        return self.weight

    def loss(self, output: Tensor, target: Tensor, weight: Tensor, batch: JetBatch) -> Tensor:
        if target.shape != output.shape:
            raise ValueError(f"target must name a field for each of the {output.shape[1]} classes.")
        student, teacher = (F.log_softmax(x / self.temperature, 1) for x in (output, target))
        divergence = F.kl_div(student, teacher, reduction="none", log_target=True).sum(1)
        return weighted_sum(divergence * self.temperature**2, weight) / len(weight)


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
