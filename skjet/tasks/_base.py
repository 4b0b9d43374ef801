"""The steps that every task defines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from skjet._archive.state import PlainState
from skjet._jets import FlatJets
from skjet._jets.flat import COLLECTION
from skjet._jets.targets import jet_target, particle_target
from skjet._utils.sklearn_private import Interval
from skjet._utils.validation import positive_ints
from skjet.nn.batch import JetBatch
from skjet.nn.heads import JetHead
from skjet.nn.packing import Packing

# Misclassifying a jet of negative weight lowers the loss without bound. Past a probability of
# e⁻¹⁰ there is nothing left for it to cancel, so the reward stops there.
_MAX_REWARDED_LOSS = 10.0


@dataclass(repr=False, eq=False)
class Task(PlainState, BaseEstimator, ABC):
    """Something for a network to learn beside its main output, given in ``tasks={name: task}``.

    Subclass this directly for a loss on the main output, and define :meth:`loss`. For a head of
    its own, subclass :class:`JetTask` or :class:`ParticleTask`. A fit works on a clone.

    Parameters
    ----------
    target : str or list of str
        A field of the jets or an expression of fields, or several. Only ``fit`` needs it.
    weight : float, default=1
        The factor on this task's loss. The main task has 1.
    """

    target: str | Sequence[str] | None = None
    _: KW_ONLY
    weight: float = 1.0

    #: Whether the loss compares the jets of a batch, which must then be a large random sample.
    compares_jets: ClassVar[bool] = False
    _parameter_constraints: ClassVar[dict] = {
        "target": [str, list, tuple, None],
        "weight": [Interval(Real, 0, None, closed="left")],
    }

    def read(self, X: Any) -> np.ndarray:
        """The target of each jet, with NaN or None where it is missing."""
        return jet_target(X, self.target)

    def learn(self, values: np.ndarray, weight: np.ndarray) -> None:
        """Set fitted attributes, which end in ``_``, from the training targets and weights."""

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The numbers that :meth:`loss` gets as ``target``, with a row for each value."""
        return np.asarray(values, np.float32)

    def make_head(self, jet_width: int, particle_width: int | None) -> nn.Module | None:
        """A module from ``(encoding, batch)`` to ``output``; None to get the main output."""
        return None

    @abstractmethod
    def loss(self, output: Tensor, target: Tensor, weight: Tensor, batch: JetBatch) -> Tensor:
        """The mean over the batch's jets. ``weight`` has one for each, and a mean of about 1."""

    def decode(self, output: Tensor) -> dict[str, Tensor]:
        """The results by name, row for row. It is written in torch, so that exports hold it."""
        return {"output": output}

    def continue_from(self, earlier: Self) -> bool:
        """Whether the head that was trained for ``earlier`` serves, after taking what it needs."""
        return False

    @property
    def share_of_main_loss(self) -> float:
        """How much of the main task's weight this task takes the place of."""
        return 0.0


@dataclass(repr=False, eq=False)
class JetTask(Task):
    """A task with a head on the whole jet. A subclass defines ``n_outputs`` and ``loss``.

    Parameters
    ----------
    target, weight
        As in :class:`Task`.
    head : int or sequence of int, default=(128,)
        Widths of the head's hidden layers.
    """

    _: KW_ONLY
    head: int | Sequence[int] = (128,)

    #: As the main task, the name under which an export also gives ``output`` itself.
    _raw_name: ClassVar[str | None] = None
    _parameter_constraints: ClassVar[dict] = Task._parameter_constraints | {
        "head": [Integral, "array-like"]
    }

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The width of ``output``, once :meth:`learn` has run."""

    def make_head(self, jet_width: int, particle_width: int | None) -> nn.Module:
        return JetHead(jet_width, positive_ints(self.head, "head"), self.n_outputs)

    def calibrate(
        self, outputs: Callable[[], Tensor], target: np.ndarray, weight: np.ndarray
    ) -> None:
        """After training, adjust :meth:`decode` on the validation jets, given their outputs."""

    def finish(self, decoded: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What ``predict_tasks`` gives, from what :meth:`decode` gave."""
        return decoded

    def _no_results(self) -> dict[str, np.ndarray]:
        """The results for no jets, which show their names and shapes."""
        decoded = self.decode(torch.zeros(1, self.n_outputs, dtype=torch.float64))
        results = self.finish({name: x.numpy() for name, x in decoded.items()})
        return {name: x[:0] for name, x in results.items()}

    def strata(self, target: np.ndarray) -> np.ndarray:
        """As the main task: small integers that every split and batch is to mix evenly."""
        return np.zeros(len(target), np.int8)


@dataclass(repr=False, eq=False)
class ParticleTask(Task):
    """A task whose target is a field of each particle, and so follows sorting and truncation.

    Parameters
    ----------
    target, weight
        As in :class:`Task`.
    collection : str, default="constituents"
    head : int or sequence of int, default=(128, 64, 32)
        Widths of the head's hidden layers.
    """

    _: KW_ONLY
    collection: str = COLLECTION
    head: int | Sequence[int] = (128, 64, 32)

    #: Whether ``output`` has a row for each of ``Packing.pairs``, rather than for each particle.
    on_pairs: ClassVar[bool] = False
    _parameter_constraints: ClassVar[dict] = Task._parameter_constraints | {
        "target": [str],
        "collection": [str],
        "head": [Integral, "array-like"],
    }

    def read(self, X: FlatJets) -> np.ndarray:
        """The target of each particle, with NaN where it is missing."""
        return particle_target(X, self.collection, str(self.target))

    def learn(self, values: np.ndarray, counts: np.ndarray) -> None:
        """Set fitted attributes from the targets of some jets, which have ``counts`` particles."""

    def finish(self, decoded: dict[str, np.ndarray], packing: Packing) -> dict[str, np.ndarray]:
        """What ``predict_tasks`` gives for each particle, from what :meth:`decode` gave."""
        return decoded

    def _check_particles(self, particle_width: int | None) -> int:
        if particle_width is None:
            raise ValueError(
                f"{type(self).__name__} needs a network that encodes each particle, such as "
                "ParticleNet, ParT or GN2. A module of your own must be a skjet.nn.Backbone that "
                "sets particle_width."
            )
        return particle_width


def weighted_sum(loss: Tensor, weight: Tensor) -> Tensor:
    """For weights of either sign."""
    return (weight * loss.where(weight >= 0, loss.clamp(max=_MAX_REWARDED_LOSS))).sum()
