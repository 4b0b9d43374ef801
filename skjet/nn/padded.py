"""The packing of an exported graph, whose jets all have the same number of slots."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from skjet.nn.packing import Joined, Packing, cached


class PaddedPacking(Packing):
    """Every slot is a row, and the operations that cross rows pass over the empty ones.

    So no size depends on the counts, and a jet alone at its own length wastes nothing.
    """

    @classmethod
    def of(cls, mask: Tensor) -> Self:
        """``mask`` is ``(jets, slots)``: True where a slot holds a particle."""
        jets, slots = mask.shape
        counts, rows = mask.sum(1), torch.arange(jets * slots)
        jet_index = torch.arange(jets)[:, None].expand(jets, slots).flatten()
        n_pairs = jets * (slots * (slots + 1) // 2)
        shapes = [(jets, slots)]
        return cls(counts, jet_index, shapes, rows, rows, counts, n_pairs, True, {"masks": [mask]})

    def extended(self, n_tokens: int) -> Self:
        mask = self.masks[0]
        return self.of(torch.cat([mask.new_ones(mask.shape[0], n_tokens), mask], dim=1))

    def joined_with(self, others: Sequence[Packing]) -> Joined:
        """The parts' slots side by side, so empty ones may come before particles."""
        parts = [self, *others]
        packing = self.of(torch.cat([part.masks[0] for part in parts], dim=1))
        order, places, rows_before, slots_before = [], [], 0, 0
        for part in parts:
            slots = part.shapes[0][1]
            order.append(part.split(part.rows)[0] + rows_before)
            places.append(
                (packing.first_slots[:, None] + (torch.arange(slots) + slots_before)).flatten()
            )
            rows_before, slots_before = rows_before + part.n_particles, slots_before + slots
        return Joined(packing, torch.cat(order, dim=1).flatten(), places)

    @cached
    def first_slots(self) -> Tensor:
        """``(jets,)``: the row of each jet's first slot, which may be empty."""
        jets, slots = self.shapes[0]
        return torch.arange(jets) * slots

    @cached
    def starts(self) -> Tensor:
        leading_gaps = (self.masks[0].long().cumsum(1) == 0).sum(1)
        return self.first_slots + leading_gaps.where(self.counts > 0, 0)

    @cached
    def positions(self) -> Tensor:
        """A jet's empty slots are counted after its particles."""
        so_far = self.masks[0].long().cumsum(1)
        after = torch.arange(self.shapes[0][1]) - so_far + self.counts[:, None]
        return (so_far - 1).where(self.masks[0], after).flatten()

    @cached
    def edges(self) -> tuple[Tensor, Tensor]:
        """Of every slot with every slot of its jet; ``sum_edges`` leaves out the false ones."""
        jets, slots = self.shapes[0]
        rows = self.split(self.rows)[0]
        i, j = (x.expand(jets, slots, slots).flatten() for x in (rows[:, :, None], rows[:, None]))
        return i, j

    @cached
    def mirrored_edges(self) -> Tensor:
        jets, slots = self.shapes[0]
        return torch.arange(jets * slots * slots).view(jets, slots, slots).transpose(1, 2).flatten()

    @cached
    def pairs(self) -> tuple[Tensor, Tensor]:
        slots = self.shapes[0][1]
        pair = torch.arange(slots * (slots + 1) // 2)
        later = ((8 * pair + 2).double().sqrt() / 2 - 0.5).long()  # inverts i (i + 1) / 2
        earlier = pair - (later * (later + 1) * 0.5).long()
        first = self.first_slots[:, None]
        return (first + earlier).flatten(), (first + later).flatten()

    def split(self, per_slot: Tensor) -> list[Tensor]:
        return [per_slot.reshape(*self.shapes[0], *per_slot.shape[1:])]

    def pad(self, x: Tensor) -> list[Tensor]:
        return self.split(x)

    def unpad(self, groups: Sequence[Tensor]) -> Tensor:
        return groups[0].flatten(0, 1)
