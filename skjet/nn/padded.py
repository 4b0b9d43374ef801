"""The packing of an exported graph, whose jets all have the same number of slots."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from skjet.nn.packing import Packing, full_precision, once


class PaddedPacking(Packing):
    """Every slot is a row, and the primitives that cross rows pass over the empty ones.

    So no size depends on the counts, and a jet alone at its own length wastes nothing.
    """

    @classmethod
    def of(cls, mask: Tensor) -> Self:
        """``mask`` is ``(jets, slots)``, with each jet's particles first."""
        jets, slots = mask.shape
        counts, rows = mask.sum(1), torch.arange(jets * slots)
        jet_index = torch.arange(jets)[:, None].expand(jets, slots).flatten()
        n_pairs = jets * (slots * (slots + 1) // 2)
        shapes = [(jets, slots)]
        return cls(counts, jet_index, shapes, rows, rows, counts, n_pairs, True, {"masks": [mask]})

    def extended(self, n_tokens: int) -> Self:
        mask = self.masks[0]
        return self.of(torch.cat([mask.new_ones(mask.shape[0], n_tokens), mask], dim=1))

    @once
    def starts(self) -> Tensor:
        jets, slots = self.shapes[0]
        return torch.arange(jets) * slots

    @once
    def edges(self) -> tuple[Tensor, Tensor]:
        """Of every slot with every slot of its jet; :meth:`sum_edges` leaves out the false ones."""
        jets, slots = self.shapes[0]
        rows = self.split(self.rows)[0]
        i, j = (x.expand(jets, slots, slots).flatten() for x in (rows[:, :, None], rows[:, None]))
        return i, j

    def sum_edges(self, x: Tensor) -> Tensor:
        jets, slots = self.shapes[0]
        slot = torch.arange(slots)
        real = self.masks[0][:, None] & (slot[:, None] != slot)
        return (
            x.view(jets * slots, slots, x.shape[1]).where(real.flatten(0, 1)[..., None], 0).sum(1)
        )

    @once
    def pairs(self) -> tuple[Tensor, Tensor]:
        slots = self.shapes[0][1]
        pair = torch.arange(slots * (slots + 1) // 2)
        later = ((8 * pair + 2).double().sqrt() / 2 - 0.5).long()  # inverts i (i + 1) / 2
        earlier = pair - (later * (later + 1) * 0.5).long()
        return (self.starts[:, None] + earlier).flatten(), (self.starts[:, None] + later).flatten()

    def pair_matrices(self, values: Tensor, fill: float) -> list[Tensor]:
        jets, slots = self.shapes[0]
        slot = torch.arange(slots)
        first = slot.cumsum(0)
        index = torch.maximum(first[:, None], first) + torch.minimum(slot[:, None], slot)
        per_jet = values.view(jets, slots * (slots + 1) // 2, values.shape[1])
        matrix = per_jet.index_select(1, index.flatten()).unflatten(1, (slots, slots))
        # Along the slots rather than the few channels, the sum is much faster.
        masked = matrix.permute(0, 3, 1, 2) + torch.where(self.masks[0], 0.0, fill)[:, None, None]
        return [masked.permute(0, 2, 3, 1)]

    def split(self, per_slot: Tensor) -> list[Tensor]:
        return [per_slot.reshape(*self.shapes[0], *per_slot.shape[1:])]

    def pad(self, x: Tensor) -> list[Tensor]:
        return self.split(x)

    def unpad(self, groups: Sequence[Tensor]) -> Tensor:
        return groups[0].flatten(0, 1)

    def sum(self, x: Tensor) -> Tensor:
        return self.split(full_precision(x))[0].where(self.masks[0][..., None], 0).sum(1)
