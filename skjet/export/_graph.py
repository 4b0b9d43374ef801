"""A fitted pipeline as one torch module on padded tensors, built from its own steps' formulas."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet._jets.variables import stored_field
from skjet._utils import torch_private
from skjet._utils.limits import MAX_PARTICLES
from skjet.export._feeds import AXIS
from skjet.meta import DDTClassifier
from skjet.meta._ddt import shift_at
from skjet.nn.batch import JetBatch
from skjet.nn.padded import PaddedPacking
from skjet.physics import P4
from skjet.physics.features import JET_VARIABLES, Particles
from skjet.preprocessing import JetConstituentFeaturizer, JetImager
from skjet.preprocessing._variables import particle_variables

_EMPTY_SLOT = (1.0, 0.0, 0.0, 1.0)  # a particle, so that no formula meets a zero


@dataclass
class PaddedJets:
    """Fields of shape ``(jets * slots, ...)``, with each jet's particles first, hardest first."""

    packing: PaddedPacking
    particles: dict[str, Tensor]
    per_jet: dict[str, Tensor]
    #: The sum of the particles before any truncation.
    total: Tensor

    @classmethod
    def select(
        cls, mask: Tensor, fields: dict[str, Tensor], per_jet: dict[str, Tensor], limit: int | None
    ) -> Self:
        """The hardest particles among ``(jets, slots, ...)`` in any order, and no spare slots."""
        # There are always two slots or more, since torch would trace fewer as a special case.
        mask = torch.cat([mask, mask.new_zeros(mask.shape[0], 2)], dim=1)
        fields = {n: F.pad(x, (0, 0) * (x.ndim - 2) + (0, 2)) for n, x in fields.items()}
        px, py, _, energy = fields["p4"].unbind(2)
        pt2 = px * px + py * py
        mask = mask & (pt2 > 0)
        total = fields["p4"].where(mask[..., None], 0).double().sum(1)
        # The bits below float32's break ties as the featurizer does, by rising energy.
        key = (pt2.double() * (1 + 2**-26 / (1 + energy.double().log1p()))).where(mask, -1)
        slots: Any = mask.sum(1).max().clamp(max=limit or MAX_PARTICLES).clamp(min=2).item()
        torch_private.assume(slots >= 2)
        torch_private.assume(slots <= key.shape[1])
        kept, order = key.topk(slots, dim=1)
        rows = (order + torch.arange(key.shape[0])[:, None] * key.shape[1]).flatten()
        present = kept > 0 if limit != 1 else (kept > 0) & (torch.arange(slots) < 1)
        fields = {name: x.flatten(0, 1).index_select(0, rows) for name, x in fields.items()}
        return cls.of(present, fields, per_jet, total)

    @classmethod
    def of(
        cls, mask: Tensor, fields: dict[str, Tensor], per_jet: dict[str, Tensor], total: Any = None
    ) -> Self:
        """From rows that are in order. Whatever the empty slots held is replaced."""
        present = mask.flatten()
        particles: dict[str, Tensor] = {}
        for name, x in fields.items():
            if name == "p4":
                p4 = x.where(present[:, None], torch.tensor(_EMPTY_SLOT))
                particles |= dict(zip(P4, p4.unbind(1), strict=True))
            else:
                empty = -1 if name == "pixel" else 0
                particles[name] = x.where(present if x.ndim == 1 else present[:, None], empty)
        return cls(PaddedPacking.of(mask), particles, per_jet, total)

    def reselect(self, limit: int | None) -> Self:
        fields = {n: x for n, x in self.particles.items() if n not in P4}
        fields["p4"] = torch.stack([self.particles[name] for name in P4], dim=1)
        padded = {name: self.packing.pad(x)[0] for name, x in fields.items()}
        return replace(
            self.select(self.packing.masks[0], padded, self.per_jet, limit), total=self.total
        )

    def with_fields(self, fields: dict[str, Any]) -> Self:
        stacked = {
            n: torch.stack(x, 1).float() if isinstance(x, list) else x for n, x in fields.items()
        }
        new = self.of(self.packing.masks[0], stacked, {}).particles
        return replace(self, particles=self.particles | new)

    def axis(self, stored_columns: int | None) -> Particles:
        axis = self.total
        if stored_columns != 0 and AXIS in self.per_jet:
            given = self.per_jet[AXIS][:, :stored_columns].double()
            axis = torch.cat([given, axis[:, given.shape[1] :]], dim=1)
        return Particles.of(axis)

    def variables(self, stored_columns: int | None) -> Particles:
        index, load = self.packing.jet_index, self.particles.__getitem__
        return particle_variables(
            self.particles,
            load,
            self.per_jet,
            self.per_jet.__getitem__,
            self.axis(stored_columns),
            lambda x: x.index_select(0, index),
        )

    def jet_variable(self, variable: str, stored: bool | None) -> Tensor:
        if stored and (field := stored_field(variable, self.per_jet)):
            return self.per_jet[field].double()
        return JET_VARIABLES[variable](self.axis(None if stored else 0))


class Network(nn.Module):
    """A copy of a classifier's module on the CPU, taking :class:`PaddedJets`."""

    def __init__(self, classifier: Any, pair_formulas: dict[str, Any]) -> None:
        super().__init__()
        self.tagger = copy.deepcopy(classifier.module_).cpu().eval().requires_grad_(False)
        self.jet_features, self.pair_formulas = (
            classifier.architecture_["jet_features"],
            pair_formulas,
        )

    def forward(self, jets: PaddedJets) -> Tensor:
        tensors = dict(jets.particles)
        if self.jet_features:
            tensors["jet_features"] = torch.stack([jets.per_jet[n] for n in self.jet_features], 1)
        return self.tagger.main_output(JetBatch.of(jets.packing, tensors, self.pair_formulas))


class PipelineGraph(nn.Module):
    """From the inputs of the ONNX file, in the order of their names, to its outputs."""

    def __init__(
        self,
        steps: Sequence[Any],
        network: Network,
        particle_inputs: list[str],
        jet_inputs: list[str],
    ) -> None:
        super().__init__()
        self.steps, self.network = list(steps), network
        self.particle_inputs, self.jet_inputs = particle_inputs, jet_inputs

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        given = dict(zip([*self.particle_inputs, *self.jet_inputs], inputs, strict=True))
        fields = {name: given[name] for name in self.particle_inputs if name != "mask"}
        per_jet = {name: given[name] for name in self.jet_inputs}
        makers = [s for s in self.steps if isinstance(s, JetConstituentFeaturizer | JetImager)]
        jets = PaddedJets.select(
            given["mask"], fields, per_jet, _limit(makers[0]) if makers else None
        )
        shifts, truncated = [], False
        for step in self.steps:
            if isinstance(step, DDTClassifier):
                shift = shift_at(
                    step.map_, list(map(jets.jet_variable, step.variables_, step.stored_))
                )
                shifts.append(shift.float()[:, None] * torch.tensor(step.is_signal_).float())
            elif any(step is maker for maker in makers):
                jets = jets.reselect(_limit(step)) if truncated and _limit(step) else jets
                variables, truncated = jets.variables(step._axis_columns()), True
                if isinstance(step, JetImager):
                    jets = jets.with_fields(step._pixels(variables, jets.packing))
                else:
                    jets = jets.with_fields(step._fields(variables))
        logits = self.network(jets)
        for shift in shifts:
            logits = logits - shift
        return logits.softmax(1), logits


def _limit(step: Any) -> int | None:
    return getattr(step, "max_particles", None)
