"""A small network that learns from a large one's probabilities (arXiv:1503.02531)."""

import copy
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils._param_validation import HasMethods, Interval
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.nn import functional as F

from skjet._training.loss import WeightedCrossEntropy, weighted_mean
from skjet.classifiers._fitting import Objective
from skjet.meta._base import Labelled, MetaClassifier
from skjet.metrics._discriminant import logarithms
from skjet.metrics._labels import as_list


@dataclass(repr=False, eq=False)
class DistilledClassifier(MetaClassifier):
    """Train a network on the probabilities of a fitted teacher as well as on the labels.

    Parameters
    ----------
    estimator : a skjet classifier, or a pipeline that ends in one
        The student.
    teacher : fitted classifier
        Any with ``predict_proba`` that takes the same jets. It stays fitted through ``clone``. A
        model file leaves it out.
    teacher_classes : dict, optional
        For each label of ``y``, the teacher's label or labels: ``{0: "QCD", 1: "Tbqq"}``. By
        default they are the same. The teacher's other classes are ignored.
    temperature : float, default=2
        Both networks' logits are divided by it before they are compared.
    teacher_weight : float in [0, 1], default=0.9
        The share of the loss that is the divergence from the teacher; the rest is on the labels.

    Attributes
    ----------
    estimator_ : fitted classifier
        The student, which needs no teacher to predict.
    """

    teacher: Any = None
    _: KW_ONLY
    teacher_classes: Mapping[Any, Any] | None = None
    temperature: float = 2.0
    teacher_weight: float = 0.9

    _unsaved_params: ClassVar[tuple[str, ...]] = ("teacher",)
    _parameter_constraints: ClassVar[dict] = MetaClassifier._parameter_constraints | {
        "teacher": [HasMethods(["predict_proba"])],
        "teacher_classes": [dict, None],
        "temperature": [Interval(Real, 0, None, closed="neither")],
        "teacher_weight": [Interval(Real, 0, 1, closed="both")],
    }

    def __sklearn_clone__(self) -> Self:
        if self.teacher is None:
            return super().__sklearn_clone__()
        return clone(copy.copy(self).set_params(teacher=None)).set_params(teacher=self.teacher)

    def _fit(self, train: Labelled, valid: Labelled | None) -> dict[str, Any]:
        check_is_fitted(self.teacher, msg="The teacher is not fitted. In a grid, freeze it.")
        labels, known = np.unique(train.y), np.asarray(self.teacher.classes_).tolist()
        mapping = self.teacher_classes or {}
        groups = [as_list(mapping.get(label, label)) for label in labels.tolist()]
        if unknown := [name for group in groups for name in group if name not in known]:
            raise ValueError(
                f"The teacher has the classes {known}, but not {unknown}. Map each label of y to "
                f"one of them, as in teacher_classes={{{labels.tolist()[0]!r}: {known[0]!r}, ...}}."
            )
        merge = np.array([[name in group for group in groups] for name in known], float)

        def targets(jets: Labelled) -> np.ndarray:
            return logarithms(self.teacher.predict_proba(jets.X) @ merge, labels).astype(np.float32)

        loss = DistillationLoss(self.temperature, self.teacher_weight)
        objective = Objective(loss, targets(train), targets(valid) if valid else None)
        return {"estimator_": self._fit_inner(train, valid, objective)}


class DistillationLoss(WeightedCrossEntropy):
    """The targets are the teacher's logits."""

    def __init__(self, temperature: float, teacher_weight: float) -> None:
        super().__init__()
        self.temperature, self.teacher_weight = temperature, teacher_weight

    def forward(
        self, logits: Tensor, y: Tensor, weight: Tensor, targets: Tensor | None = None
    ) -> Tensor:
        assert targets is not None
        student, teacher = (F.log_softmax(x / self.temperature, 1) for x in (logits, targets))
        divergence = F.kl_div(student, teacher, reduction="none", log_target=True).sum(1)
        soft = weighted_mean(divergence * self.temperature**2, weight)
        return super().forward(logits, y, weight).lerp(soft, self.teacher_weight)
