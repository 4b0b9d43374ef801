"""One label for each particle."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
from torch import Tensor, nn

from skjet._utils.sklearn_private import StrOptions
from skjet._utils.validation import positive_ints
from skjet.nn.batch import JetBatch
from skjet.nn.heads import ParticleHead
from skjet.nn.packing import Packing
from skjet.tasks import _labels
from skjet.tasks._base import ParticleTask


@dataclass(repr=False, eq=False)
class ParticleLabelTask(ParticleTask):
    """A label of each particle, such as a track's origin. The defaults are those of GN2.

    It gives ``probabilities`` and ``label`` for each particle, and ``classes``.

    Parameters
    ----------
    target : str
        A field of the particles, or an expression, with whole numbers. Particles where it is
        negative, NaN or None are left out of this loss.
    weight : float, default=0.5
    collection, head
        As in :class:`ParticleTask`.
    class_weight : dict, "balanced" or None, default="balanced"
    classes : sequence of int, optional
        By default, the labels in up to 131,072 of the training jets.

    Attributes
    ----------
    classes_ : ndarray
    """

    _: KW_ONLY
    weight: float = 0.5
    class_weight: dict | str | None = "balanced"
    classes: Sequence[int] | None = None

    _parameter_constraints: ClassVar[dict] = ParticleTask._parameter_constraints | {
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "classes": ["array-like", None],
    }

    def learn(self, values: np.ndarray, counts: np.ndarray) -> None:
        known = values[values >= 0]
        labels = known if self.classes is None else np.asarray(self.classes)
        self.classes_ = _labels.find_classes(labels, self._name).astype(np.int64)
        totals = np.bincount(self.encode(known), minlength=len(self.classes_))
        factors = _labels.class_factors(self.class_weight, self.classes_, totals)
        # So that the loss is a mean over particles, whichever jets share a batch.
        self.factors_ = factors * len(counts) / max(factors @ totals, 1)

    def encode(self, values: np.ndarray) -> np.ndarray:
        return _labels.class_indices(values, values >= 0, self.classes_, self._name).astype(
            np.int64
        )

    def make_head(self, jet_width: int, particle_width: int | None) -> nn.Module:
        widths = jet_width, self._check_particles(particle_width), positive_ints(self.head, "head")
        return ParticleHead(self.collection, *widths, len(self.classes_))

    def loss(self, output: Tensor, target: Tensor, weight: Tensor, batch: JetBatch) -> Tensor:
        jet_index = batch.collections[self.collection].packing.jet_index
        return _labels.cross_entropy(output, target, weight[jet_index], self.factors_) / len(weight)

    def decode(self, output: Tensor) -> dict[str, Tensor]:
        return {"probabilities": output.softmax(1)}

    def finish(self, decoded: dict[str, np.ndarray], packing: Packing) -> dict[str, np.ndarray]:
        return decoded | {"label": self.classes_[decoded["probabilities"].argmax(1)]}

    def continue_from(self, earlier: Self) -> bool:
        return self.classes_.tolist() == earlier.classes_.tolist()

    @property
    def _name(self) -> str:
        return f"The target {self.target!r}"
