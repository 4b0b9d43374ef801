"""One label for each jet."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from skjet._utils.chunks import chunks
from skjet._utils.sklearn_private import StrOptions
from skjet.nn.batch import JetBatch
from skjet.tasks import _labels
from skjet.tasks._base import JetTask


@dataclass(repr=False, eq=False)
class ClassificationTask(JetTask):
    """A further label of each jet. It gives ``probabilities``, ``label`` and ``classes``.

    Parameters
    ----------
    target : str
        A per-jet field or an expression. Jets where it is NaN or None are left out of this loss.
    weight, head
        As in :class:`JetTask`.
    class_weight : dict, "balanced" or None, default=None

    Attributes
    ----------
    classes_ : ndarray
    """

    _: KW_ONLY
    class_weight: dict | str | None = None

    _raw_name: ClassVar[str | None] = "logits"
    _parameter_constraints: ClassVar[dict] = JetTask._parameter_constraints | {
        "target": [str, None],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    @classmethod
    def with_classes(cls, classes: np.ndarray) -> Self:
        """The fitted task of a network that was trained elsewhere."""
        task = cls()
        task.classes_, task.factors_ = classes, np.ones(len(classes))
        return task

    @property
    def n_outputs(self) -> int:
        return len(self.classes_)

    def learn(self, values: np.ndarray, weight: np.ndarray) -> None:
        present = _labels.is_present(values)
        self.classes_ = _labels.find_classes(_labels.where_present(values, present), self._name)
        indices, totals = self.encode(values), np.zeros(len(self.classes_))
        for part in chunks(len(values)):
            known = present[part]
            totals += np.bincount(indices[part][known], weight[part][known], len(totals))
        if (totals <= 0).any():
            raise ValueError(
                f"The weights of class {self.classes_.tolist()[totals.argmin()]!r} sum to "
                f"{totals.min():g}. Each class needs a positive total; drop the class or correct "
                "sample_weight."
            )
        self.factors_ = _labels.class_factors(self.class_weight, self.classes_, totals)
        if self.class_weight is not None or not present.all():  # the loss keeps its usual size
            self.factors_ *= weight.sum(dtype=float) / (self.factors_ @ totals)

    def encode(self, values: np.ndarray) -> np.ndarray:
        return _labels.class_indices(values, _labels.is_present(values), self.classes_, self._name)

    def loss(self, output: Tensor, target: Tensor, weight: Tensor, batch: JetBatch) -> Tensor:
        return _labels.cross_entropy(output, target, weight, self.factors_) / len(weight)

    def decode(self, output: Tensor) -> dict[str, Tensor]:
        return {"probabilities": output.softmax(1)}

    def finish(self, decoded: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return decoded | {"label": self.classes_[decoded["probabilities"].argmax(1)]}

    def strata(self, target: np.ndarray) -> np.ndarray:
        return target

    def continue_from(self, earlier: Self) -> bool:
        return self.classes_.tolist() == earlier.classes_.tolist()

    @property
    def _name(self) -> str:
        return "y" if self.target is None else f"The target {self.target!r}"
