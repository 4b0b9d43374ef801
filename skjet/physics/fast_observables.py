"""Observables of jets in memory, with Numba's kernels for the costly ones."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from skjet.physics.correlators import correlators
from skjet.physics.observables import Angular, Substructure
from skjet.physics.subjettiness import one_pass_kt_taus


class FastSubstructure(Substructure):
    def angular(self, beta: float) -> Angular:
        return _FastAngular(self, beta)


class _FastAngular(Angular):
    @cached_property
    def e2(self) -> Tensor:
        return self._correlators(triples=False)[0]

    @cached_property
    def e3(self) -> Tensor:
        return self._correlators(triples=True)[1]

    def _correlators(self, triples: bool) -> Tensor:
        columns = (x.contiguous().numpy() for x in (self.jets.z, *self.jets.positions))
        return torch.from_numpy(correlators(*columns, self._counts, self.beta, triples))

    def kt_tau(self, n: int) -> Tensor:
        return self._kt_taus[:, n - 1]

    @cached_property
    def _kt_taus(self) -> Tensor:
        p4 = self.jets.p4.numpy().reshape(-1, 4).take(np.flatnonzero(self.jets.mask.numpy()), 0)
        taus = one_pass_kt_taus(p4, np.concatenate([[0], self._counts.cumsum()]), self.beta)
        return torch.from_numpy(taus) / self.jets.radius**self.beta

    @cached_property
    def _counts(self) -> np.ndarray:
        return self.jets.mask.numpy().sum(1)
