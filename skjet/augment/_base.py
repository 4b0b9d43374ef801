"""What an augmentation is, and what it gets to change."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from skjet._utils.sklearn_private import Interval
from skjet.nn.batch import JetBatch
from skjet.nn.packing import to_device


@dataclass
class Positions:
    """The particles of all of a batch's collections, for :meth:`Augmentation.move` to change.

    The tensors are ``(particles,)``, on the training device. The jets' axes stay where they are.
    """

    #: Δη·sign(η_jet).
    delta_eta: Tensor
    #: Δφ, in radians.
    delta_phi: Tensor
    #: In GeV.
    pt: Tensor
    #: Each particle's jet.
    jet_index: Tensor
    #: The number of jets.
    n_jets: int

    def __len__(self) -> int:
        return len(self.jet_index)

    def per_particle(self, values: np.ndarray) -> Tensor:
        """Numbers with a row for each particle, as a tensor beside the others."""
        return to_device(torch.from_numpy(np.asarray(values, np.float32)), self.pt.device)

    def per_jet(self, values: np.ndarray) -> Tensor:
        """Numbers with a row for each jet, as a tensor with that row for each of its particles."""
        return self.per_particle(values).index_select(0, self.jet_index)


@dataclass(kw_only=True, repr=False, eq=False)
class Augmentation(BaseEstimator):
    """A random change to each training batch. A subclass defines :meth:`move` or :meth:`edit`.

    Draw only from the ``rng`` that they get, so that fits repeat and resume.

    Parameters
    ----------
    until : float in (0, 1], default=0.75
        The share of the fit's steps that it acts on. The last steps see the jets as they are, so
        the network can still learn what the augmentation hid.
    invariant : sequence of str, default=()
        Features, fields, jet features and tasks that it leaves as they are, beside those that
        skjet knows. ``"y"`` is a regressor's target.
    """

    until: float = 0.75
    invariant: Sequence[str] = ()

    #: Whether :meth:`move` keeps each pT and all distances in (Δη, Δφ).
    is_rigid: ClassVar[bool] = False
    _parameter_constraints: ClassVar[dict] = {
        "until": [Interval(Real, 0, 1, closed="right")],
        "invariant": [list, tuple],
    }

    def move(self, particles: Positions, rng: np.random.Generator) -> None:
        """Set ``delta_eta``, ``delta_phi`` or ``pt``. All that depends on them follows."""

    def edit(self, batch: JetBatch, rng: np.random.Generator) -> None:
        """Change the values of the batch's tensors, after all moves. Nothing else follows."""

    @property
    def _moves(self) -> bool:
        return type(self).move is not Augmentation.move

    def _describe(self) -> str:
        """With the defaults too, since those may change."""
        params = {name: x for name, x in self.get_params().items() if name != "invariant" or x}
        return f"{self._name}({', '.join(f'{name}={x!r}' for name, x in params.items())})"

    @property
    def _name(self) -> str:
        return type(self).__name__
