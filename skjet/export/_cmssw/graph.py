"""From the producer's groups of variables to its single output."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from skjet._expressions import Expression
from skjet._jets.flat import COLLECTION
from skjet._utils import torch_private
from skjet.export._cmssw import producer
from skjet.export._cmssw.outputs import Layout
from skjet.export._cmssw.sources import Source
from skjet.export._graph import PipelineGraph
from skjet.export._padded import PaddedCollection, PaddedJets
from skjet.export._plan import Plan

_BEYOND_ANY_ETA = 100.0


class ProducerGraph(nn.Module):
    def __init__(
        self,
        plan: Plan,
        steps: list[Any],
        sources: dict[str | None, Source],
        layout: Layout,
        puppi: bool,
    ) -> None:
        super().__init__()
        self.pipeline = PipelineGraph(plan, [_after_producer(step, sources) for step in steps])
        self.sources, self.layout, self.puppi = sources, layout, puppi

    def forward(self, inputs: list[Tensor]) -> Tensor:
        results = self.pipeline.results(self._jets(inputs))
        parts = [results[name] for name in self.layout.parts]
        joined = torch.cat([x[:, None] if x.ndim == 1 else x.flatten(1) for x in parts], dim=1)
        return joined.index_select(1, torch.tensor(self.layout.order))

    def _jets(self, inputs: list[Tensor]) -> PaddedJets:
        given, collections, per_jet, jet_eta = iter(inputs), {}, {}, torch.zeros(())
        for key, source in self.sources.items():  # the constituents are first
            variables = _variables(source, [next(given) for _ in source.groups], inputs[0])
            fields = {name: evaluate(name, x, variables) for name, x in source.formulas.items()}
            if key is None:
                per_jet = {name: values[:, 0] for name, values in fields.items()}
                continue
            mask = variables[str(source.mask)] > 0
            if source.momenta == producer.CANDIDATES:
                jet_eta = producer.jet_eta_bound(variables).where(mask, _BEYOND_ANY_ETA).amin(1)
                jet_eta = jet_eta.where(jet_eta < _BEYOND_ANY_ETA, 0)
            if source.momenta:
                eta = jet_eta[:, None]
                fields["p4"] = producer.momenta(source.momenta, variables, eta, self.puppi)
            collections[key] = PaddedCollection.of(mask, fields)
        total = collections[COLLECTION].total() if COLLECTION in collections else None
        stored = None if total is None else producer.raw_jet(total, jet_eta)
        return PaddedJets(collections, per_jet, total, stored)


def evaluate(field: str, formula: Expression, variables: dict[str, Tensor]) -> Tensor:
    values = formula.evaluate(variables.__getitem__)
    return values.to(torch.int64 if field == "pdgId" else torch.float32)


def _variables(source: Source, inputs: list[Tensor], first: Tensor) -> dict[str, Tensor]:
    variables: dict[str, Tensor] = {}
    for group, values in zip(source.groups.values(), inputs, strict=True):
        torch_private.assume(values.shape[0] == first.shape[0])
        torch_private.assume(values.shape[2] == inputs[0].shape[2])
        variables |= {name: values[:, i] for i, name in enumerate(group["var_names"])}
    return variables


def _after_producer(step: Any, sources: dict[str | None, Source]) -> Any:
    """Without what the producer has done already."""
    if getattr(step, "configuration", None) and sources[step.collection].is_scaled:
        return copy.copy(step).set_params(scaling=None, non_finite=None)
    return step
