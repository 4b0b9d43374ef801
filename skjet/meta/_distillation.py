"""A small network that learns from a large one's probabilities (arXiv:1503.02531)."""

import copy
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from skjet._utils.sklearn_private import HasMethods, Interval
from skjet.meta._base import Labelled, MetaClassifier
from skjet.metrics._discriminant import logarithms
from skjet.metrics._labels import as_list
from skjet.tasks import DistillationTask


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

        names = [f"teacher_logit_{i}" for i in range(len(labels))]

        def fields(jets: Labelled) -> dict[str, np.ndarray]:
            logits = logarithms(self.teacher.predict_proba(jets.X) @ merge, labels)
            return dict(zip(names, np.ascontiguousarray(logits.T, np.float32), strict=True))

        task = DistillationTask(names, weight=self.teacher_weight, temperature=self.temperature)
        return {"estimator_": self._fit_with_task(task, fields, train, valid)}
