"""Which tracks come from a common vertex."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn
from torch.nn import functional as F

from skjet._utils.validation import positive_ints
from skjet.nn.batch import JetBatch
from skjet.nn.heads import PairHead
from skjet.nn.packing import Packing
from skjet.tasks._base import ParticleTask, weighted_sum

_NO_VERTEX, _MISSING = -1, -2


@dataclass(repr=False, eq=False)
class VertexTask(ParticleTask):
    """Whether two tracks share a vertex, for all pairs. The defaults are those of GN2.

    It gives each particle's ``vertex``: its group among those joined by pairs that are more likely
    than not, counted from 0 within the jet, or −1 if it stands alone. The cost grows with the
    square of the number of particles.

    Parameters
    ----------
    target : str
        A field of the particles, or an expression, with the number of their true vertex. A
        negative one is no vertex. Particles where it is NaN or None are left out of this loss.
    weight : float, default=1.5
    collection, head
        As in :class:`ParticleTask`.
    """

    _: KW_ONLY
    weight: float = 1.5

    on_pairs: ClassVar[bool] = True

    def learn(self, values: np.ndarray, counts: np.ndarray) -> None:
        vertex, jet = self.encode(values), np.repeat(np.arange(len(counts)), counts)
        sizes = np.unique((jet << 32 | vertex)[vertex >= 0], return_counts=True)[1]
        if not (n_pairs := sizes @ (sizes - 1)):
            raise ValueError(f"No two particles of a jet share a value of {self.target!r}.")
        self.pairs_per_jet_ = float(n_pairs / len(counts))

    def encode(self, values: np.ndarray) -> np.ndarray:
        vertex = np.where(np.isnan(values), _MISSING, np.maximum(values, _NO_VERTEX))
        if (vertex != np.round(vertex)).any() or (vertex >= 2**31).any():
            raise ValueError(f"The target {self.target!r} must hold small whole numbers.")
        return vertex.astype(np.int64)

    def make_head(self, jet_width: int, particle_width: int | None) -> nn.Module:
        widths = jet_width, self._check_particles(particle_width)
        return PairHead(self.collection, *widths, positive_ints(self.head, "head", 1))

    def loss(self, output: Tensor, target: Tensor, weight: Tensor, batch: JetBatch) -> Tensor:
        packing = batch.collections[self.collection].packing
        i, j = packing.pairs
        a, b = target[i], target[j]
        shared = ((a == b) & (a >= 0)).to(output.dtype)[:, None].expand_as(output)
        loss = F.binary_cross_entropy_with_logits(output, shared, reduction="none").sum(1)
        loss = loss * ((i != j) & (a != _MISSING) & (b != _MISSING))
        total = weighted_sum(loss, weight[packing.jet_index[i]])
        return total / (len(weight) * self.pairs_per_jet_)

    def decode(self, output: Tensor) -> dict[str, Tensor]:
        return {"probability": output.mean(1).sigmoid()}

    def finish(self, decoded: dict[str, np.ndarray], packing: Packing) -> dict[str, np.ndarray]:
        i, j = (side.cpu().numpy()[decoded["probability"] > 0.5] for side in packing.pairs)
        return {"vertex": number_vertices(i, j, packing.jet_index.cpu().numpy())}

    def continue_from(self, earlier: Self) -> bool:
        return True


def number_vertices(i: np.ndarray, j: np.ndarray, jet: np.ndarray) -> np.ndarray:
    """Each particle's group under the links i–j, numbered within its jet by first particles."""
    links = coo_array((np.ones(len(i), bool), (i, j)), shape=(len(jet), len(jet)))
    group = connected_components(links, directed=False)[1]
    _, first, sizes = np.unique(group, return_index=True, return_counts=True)
    leaders = np.sort(first[sizes > 1])
    numbers = np.full(len(jet), _NO_VERTEX)
    numbers[leaders] = np.arange(len(leaders)) - np.searchsorted(jet[leaders], jet[leaders])
    return numbers[first[group]]
