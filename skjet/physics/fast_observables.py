"""Observables of jets in memory, with Numba's kernels for the costly ones."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from skjet.physics import observable_kernels as kernels
from skjet.physics.clustering import CAMBRIDGE_AACHEN, merge_history
from skjet.physics.declustering import soft_drop
from skjet.physics.observables import Angular, Substructure
from skjet.physics.subjettiness import one_pass_kt_taus


class FastSubstructure(Substructure):
    def __init__(
        self, p4: Tensor, mask: Tensor, total: Tensor, radius: float, grooming: tuple[float, float]
    ) -> None:
        """``grooming`` is soft drop's z_cut and β."""
        super().__init__(p4, mask, total, radius)
        self.grooming = grooming

    def angular(self, beta: float) -> Angular:
        return _FastAngular(self, beta)

    @cached_property
    def groomed(self) -> Tensor:
        p4, offsets = self.packed
        history = merge_history(p4, offsets, CAMBRIDGE_AACHEN)
        return torch.from_numpy(soft_drop(history, offsets, *self.grooming, self.radius))

    @cached_property
    def packed(self) -> tuple[np.ndarray, np.ndarray]:
        """The four-momenta end to end, and their offsets."""
        mask = self.mask.numpy()
        p4 = self.p4.numpy().reshape(-1, 4).take(np.flatnonzero(mask), 0)
        return p4, np.concatenate([[0], mask.sum(1).cumsum()])


class _FastAngular(Angular):
    jets: FastSubstructure

    @cached_property
    def e2(self) -> Tensor:
        return self._run(kernels.correlators, False)[0]

    @cached_property
    def e3(self) -> Tensor:
        return self._run(kernels.correlators, True)[1]

    def medoids(self, n: int) -> tuple[Tensor, Tensor]:
        taus, slots = map(torch.from_numpy, self._all_medoids)
        return taus[n - 1] / self.jets.radius**self.beta, slots[n - 1, :, :n]

    @cached_property
    def _all_medoids(self) -> tuple[np.ndarray, np.ndarray]:
        return kernels.medoid_taus(*self._arguments)

    def leading_correlator(self, n_angles: int, n_particles: int) -> Tensor:
        return self._leading_correlators[n_angles, n_particles]

    @cached_property
    def _leading_correlators(self) -> Tensor:
        return self._run(kernels.leading_correlators)

    def _run(self, kernel: Callable, *options: bool) -> Tensor:
        return torch.from_numpy(kernel(*self._arguments, *options))

    @cached_property
    def _arguments(self) -> tuple:
        columns = (x.contiguous().numpy() for x in (self.jets.z, *self.jets.positions))
        return *columns, self.jets.mask.numpy().sum(1), self.beta

    def kt_tau(self, n: int) -> Tensor:
        return self._kt_taus[:, n - 1]

    @cached_property
    def _kt_taus(self) -> Tensor:
        taus = one_pass_kt_taus(*self.jets.packed, self.beta)
        return torch.from_numpy(taus) / self.jets.radius**self.beta
