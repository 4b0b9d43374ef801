"""The heads of further tasks, from an encoding to a row for each jet, particle or pair."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from skjet.nn.backbone import Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import Linear
from skjet.nn.memory import check_pairs_fit


class _Layers(nn.Module):
    def __init__(self, n_inputs: int, hidden: Sequence[int], n_outputs: int) -> None:
        super().__init__()
        widths = [n_inputs, *hidden]
        self.hidden = nn.Sequential(*(Linear(*s, activation="relu") for s in pairwise(widths)))
        self.output = nn.Linear(widths[-1], n_outputs)


class JetHead(_Layers):
    def forward(self, encoding: Encoding, batch: JetBatch) -> Tensor:
        return self.output(self.hidden(encoding.jet))


class ParticleHead(_Layers):
    """On each particle of one collection, beside its jet."""

    def __init__(
        self,
        collection: str,
        jet_width: int,
        particle_width: int,
        hidden: Sequence[int],
        n_outputs: int,
    ) -> None:
        super().__init__(particle_width + jet_width, hidden, n_outputs)
        self.collection = collection

    def forward(self, encoding: Encoding, batch: JetBatch) -> Tensor:
        particles = _particles_of(self.collection, encoding, batch)
        jet = encoding.jet.index_select(0, batch.collections[self.collection].packing.jet_index)
        return self.output(self.hidden(torch.cat([particles, jet], dim=1)))


class PairHead(_Layers):
    """``(pairs, 2)``: a logit from [particle, particle, jet], in both orders of each pair."""

    def __init__(
        self, collection: str, jet_width: int, particle_width: int, hidden: Sequence[int]
    ) -> None:
        super().__init__(hidden[0], hidden[1:], 1)
        self.collection = collection
        # The first layer is split, so that it costs nothing for each pair.
        self.first, self.second = (Linear(particle_width, hidden[0], bias=False) for _ in range(2))
        self.jet = Linear(jet_width, hidden[0])

    def forward(self, encoding: Encoding, batch: JetBatch) -> Tensor:
        particles = _particles_of(self.collection, encoding, batch)
        packing = batch.collections[self.collection].packing
        check_pairs_fit(packing, 4 * self.first.out_features, "the head on pairs")
        first = self.first(particles) + self.jet(encoding.jet).index_select(0, packing.jet_index)
        second = self.second(particles)
        logits = [
            self.output(self.hidden((first.index_select(0, i) + second.index_select(0, j)).relu()))
            for i, j in (packing.pairs, packing.pairs[::-1])
        ]
        return torch.cat(logits, dim=1)


def _particles_of(collection: str, encoding: Encoding, batch: JetBatch) -> Tensor:
    if encoding.particles is None:
        raise ValueError("The backbone sets particle_width, but its Encoding has no particles.")
    return batch.split(encoding.particles)[collection]
