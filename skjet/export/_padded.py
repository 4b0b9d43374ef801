"""Jets inside an exported graph, where all have the same number of slots."""

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from skjet._jets.axis import raw_factor_prefix
from skjet._jets.flat import COLLECTION
from skjet._jets.variables import stored_field
from skjet._utils import torch_private
from skjet.export._feeds import AXIS
from skjet.nn.padded import PaddedPacking
from skjet.physics import P4
from skjet.physics.features import JET_VARIABLES, Particles
from skjet.preprocessing._selection import Rule
from skjet.preprocessing._variables import jet_axis, particle_variables

_EMPTY_SLOT = (1.0, 0.0, 0.0, 1.0)  # a particle, so that no formula meets a zero
#: There are always this many slots or more, since torch would trace fewer as a special case.
SPARE_SLOTS = 2


@torch.library.custom_op("skjet::sorted_rows", mutates_args=())
def _sorted_rows(table: Tensor) -> Tensor:
    """The order of distinct rows by their first column, then by their second, and so on."""
    return torch.from_numpy(np.lexsort(table.numpy().T[::-1]))


_sorted_rows.register_fake(lambda table: table.new_empty(table.shape[0], dtype=torch.int64))
SORTED_ROWS = torch.ops.skjet.sorted_rows.default


@dataclass
class PaddedCollection:
    packing: PaddedPacking
    #: Of shape ``(jets * slots, ...)``. Four-momenta are one field, ``p4``.
    fields: dict[str, Tensor]
    #: ``(jets * slots,)``: where each particle was in the input.
    input_slots: Tensor
    #: How many slots the input had, with the spare ones.
    n_input_slots: Any

    @classmethod
    def of(cls, mask: Tensor, fields: dict[str, Tensor]) -> Self:
        """From ``(jets, slots, ...)``, in which the empty slots lie anywhere and hold anything."""
        mask = torch.cat([mask, mask.new_zeros(mask.shape[0], SPARE_SLOTS)], dim=1)
        fields = {n: F.pad(x, (0, 0) * (x.ndim - 2) + (0, SPARE_SLOTS)) for n, x in fields.items()}
        if "p4" in fields:  # particles without pT are padding too
            mask = mask & (fields["p4"][..., :2].square().sum(2) > 0)
        slots = torch.arange(mask.shape[1]).expand(mask.shape).flatten()
        rows = {name: x.flatten(0, 1) for name, x in fields.items()}
        return cls(PaddedPacking.of(mask), rows, slots, mask.shape[1])

    @property
    def mask(self) -> Tensor:
        return self.packing.masks[0]

    @cached_property
    def columns(self) -> dict[str, Tensor]:
        """The fields as a transformer or a network knows them."""
        columns = dict(self.fields)
        if "p4" in columns:
            p4 = columns.pop("p4")  # unbind would cost two operators for each
            columns |= {name: p4[:, i] for i, name in enumerate(P4)}
        return columns

    def selected(self, rule: Rule, variables: Particles, read: Container[str]) -> Self:
        """The particles that the rule keeps, first in their jets, and no more slots than needed."""
        if (key := rule.sort_key(variables)) is None:
            keys = [torch.zeros(self.packing.n_particles)]
        else:
            keys = [-key, *(self.columns[n].float() for n in rule.tie_breakers(self.columns, read))]
        table = torch.stack(keys, dim=1)
        table = table.where(self.mask.flatten()[:, None] & (table < math.inf), math.inf)
        slot = torch.arange(self.mask.shape[1]).expand(self.mask.shape).flatten()
        ends = [x.float()[:, None] for x in (self.packing.jet_index, slot)]
        order = _sorted_rows(torch.cat([ends[0], table, ends[1]], dim=1)).view(self.mask.shape)

        counts = rule.kept(self.packing.counts)
        n_slots: Any = counts.max().clamp(min=SPARE_SLOTS).item()
        torch_private.assume(n_slots >= SPARE_SLOTS)
        kept = torch.arange(n_slots)
        rows = order.index_select(1, kept).flatten()
        packing = PaddedPacking.of(kept < counts[:, None])
        emptied = replace(
            self, packing=packing, fields={}, input_slots=self.input_slots.index_select(0, rows)
        )
        return emptied.with_fields({n: x.index_select(0, rows) for n, x in self.fields.items()})

    def with_fields(self, fields: dict[str, Any]) -> Self:
        """Lists become vectors, and whatever the empty slots held is replaced."""
        present, new = self.mask.flatten(), {}
        if P4[0] in fields:  # a featurizer's vectors
            others = {name: x for name, x in fields.items() if name not in P4}
            fields = others | {"p4": [fields[name] for name in P4]}
        for name, x in fields.items():
            x = torch.stack(x, 1).float() if isinstance(x, list) else x
            empty = torch.tensor(_EMPTY_SLOT) if name == "p4" else -1 if name == "pixel" else 0
            new[name] = x.where(present if x.ndim == 1 else present[:, None], empty)
        return replace(self, fields=self.fields | new)

    def total(self) -> Tensor | None:
        """``(jets, 4)`` in float64."""
        if "p4" not in self.fields:
            return None
        p4 = self.packing.split(self.fields["p4"])[0]
        return p4.where(self.mask[..., None], 0).double().sum(1)


@dataclass
class PaddedJets:
    collections: dict[str, PaddedCollection]
    per_jet: dict[str, Tensor]
    #: The sum of the constituents before any truncation, if they have momenta.
    total: Tensor | None = None
    #: ``(jets, 3 or 4)`` in float64.
    stored: Tensor | None = None

    @classmethod
    def of(
        cls,
        collections: dict[str, PaddedCollection],
        per_jet: dict[str, Tensor],
        axis_is_optional: bool = False,
    ) -> Self:
        total = collections[COLLECTION].total() if COLLECTION in collections else None
        stored = per_jet[AXIS].double() if AXIS in per_jet else None
        if axis_is_optional and stored is not None and total is not None:
            has_momentum = stored[:, :2].abs().sum(1, keepdim=True) != 0
            is_given = has_momentum & ((torch.arange(4) < 3) | (stored != 0))
            stored = stored.where(is_given, total)
        return cls(collections, {n: x for n, x in per_jet.items() if n != AXIS}, total, stored)

    def with_collection(self, name: str, collection: PaddedCollection) -> Self:
        return replace(self, collections=self.collections | {name: collection})

    def select(self, rule: Rule, read: Container[str]) -> Self:
        """``read`` has the fields that the transformer with this rule reads."""
        selected = self.collections[rule.collection].selected(rule, self.variables(rule), read)
        return self.with_collection(rule.collection, selected)

    def variables(self, rule: Rule) -> Particles:
        particles = self.collections[rule.collection]
        return particle_variables(
            particles.columns,
            particles.columns.__getitem__,
            self.per_jet,
            self.per_jet.__getitem__,
            self._axis(rule.axis_columns, rule.has_axis),
            lambda x: x.index_select(0, particles.packing.jet_index),
        )

    def jet_variable(self, variable: str, stored: bool | None) -> Tensor:
        """As :func:`skjet.jet_variable` has it, with the jet energy correction."""
        if stored and (field := stored_field(variable, self.per_jet)):
            return self.per_jet[field].double()
        value = JET_VARIABLES[variable](self._axis(None if stored else 0))
        raw = [x for name, x in self.per_jet.items() if raw_factor_prefix(name) is not None]
        return value / (1 - raw[0]) if raw and stored and variable in ("pt", "mass") else value

    def _axis(self, columns: int | None, has_sum: bool = True) -> Particles:
        stored = torch.empty(0, 0) if self.stored is None else self.stored[:, :columns]
        total = self.total if has_sum else None
        return jet_axis(stored, total, self.per_jet, self.per_jet.__getitem__)
