"""A fitted pipeline as one torch module on padded tensors, built from its own steps' formulas."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from skjet._jets.flat import COLLECTION
from skjet._utils import torch_private
from skjet.export._outputs import in_input_slots
from skjet.export._padded import PaddedCollection, PaddedJets
from skjet.export._plan import Plan
from skjet.meta import DDTClassifier
from skjet.meta._ddt import shift_at
from skjet.nn import ops
from skjet.nn.batch import CollectionBatch, JetBatch
from skjet.physics.features import FEATURE_SETS, Particles
from skjet.physics.observables import Substructure
from skjet.preprocessing import JetConstituentFeaturizer, JetImager, JetObservableEncoder
from skjet.preprocessing._selection import Rule


class Network(nn.Module):
    """A plan's network on :class:`PaddedJets`. It gives an output for each head."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.tagger, self.pair_formulas = plan.module, plan.taken.pair_formulas
        self.fields = {name: list(x.fields) for name, x in plan.taken.collections.items()}
        self.jet_features = plan.spec.jet_features
        self.takes_tree = plan.estimator._needs().tree

    def forward(self, jets: PaddedJets) -> list[Tensor]:
        collections, per_jet = {}, {}
        for name, fields in self.fields.items():
            particles = jets.collections[name]
            tensors = {field: particles.columns[field] for field in fields}
            packing, mask = particles.packing, particles.mask
            if self.takes_tree:  # a jet without nodes has one of zeros, as its empty slots hold
                packing = packing.of(mask | (torch.arange(mask.shape[1]) == 0))
            collections[name] = CollectionBatch(packing, tensors)
        if self.jet_features:
            per_jet["jet_features"] = torch.stack([jets.per_jet[n] for n in self.jet_features], 1)
        outputs = self.tagger(JetBatch(collections, per_jet, self.pair_formulas))
        return list(outputs) if isinstance(outputs, tuple) else [outputs]


class PipelineGraph(nn.Module):
    """From the inputs of the ONNX file, in the order of their names, to its outputs."""

    def __init__(self, plan: Plan, steps: list[Any] | None = None) -> None:
        """``steps`` take the places of the plan's, whose fields they read."""
        super().__init__()
        self.network, self.inputs, self.heads = Network(plan), plan.inputs, plan.heads
        self.steps = list(zip(steps or plan.steps, plan.fields_read, strict=True))

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.results(self._jets(inputs)).values())

    def results(self, jets: PaddedJets) -> dict[str, Tensor]:
        shifts, selected = [], set()
        # Each is 0 for a jet, or NaN if it has a value that the pipeline would refuse.
        faults: list[Tensor] = []
        for step, read in self.steps:
            if isinstance(step, DDTClassifier):
                columns = list(map(jets.jet_variable, step.variables_, step.stored_))
                shift = shift_at(step.map_, columns).float()
                shifts.append(shift[:, None] * torch.tensor(step.is_signal_).float())
                faults += [(column - column).float() for column in columns]
            elif isinstance(step, JetObservableEncoder):
                jets = _with_observables(jets, step)
            elif isinstance(step, JetConstituentFeaturizer | JetImager):
                selected.add(step._rule().collection)
                jets = _transformed(jets, step, read, faults)
        if self.network.jet_features:
            values = torch.stack([jets.per_jet[name] for name in self.network.jet_features], 1)
            faults.append((values - values).sum(1))
        for name in sorted(self.network.fields.keys() - selected):
            jets = jets.select(Rule(name, key=lambda _: None), ())
        outputs = self.network(jets)
        outputs[0] = _plus(outputs[0], [-shift for shift in shifts])
        results = in_input_slots(self.heads, outputs, jets.collections)
        return {name: _plus(x, faults) if x.is_floating_point() else x for name, x in results}

    def _jets(self, inputs: list[Tensor]) -> PaddedJets:
        given: dict[Any, dict[str, Tensor]] = {key: {} for key in (None, *self.inputs.collections)}
        for (key, field), values in zip(self.inputs.sources.values(), inputs, strict=True):
            torch_private.assume(values.shape[0] == inputs[0].shape[0])
            given[key][field] = values
        per_jet = given.pop(None)
        collections = {key: PaddedCollection.of(x.pop("mask"), x) for key, x in given.items()}
        return PaddedJets.of(collections, per_jet, self.inputs.axis_use == "optional")


def _with_observables(jets: PaddedJets, step: JetObservableEncoder) -> PaddedJets:
    given = jets.collections[COLLECTION]
    momenta = jets.with_collection(COLLECTION, replace(given, fields={"p4": given.fields["p4"]}))
    particles = momenta.select(Rule(), ()).collections[COLLECTION]
    p4 = particles.packing.split(particles.fields["p4"])[0]
    assert jets.total is not None
    columns = step._columns(
        Substructure(p4, particles.mask, jets.total, float(step.radius))
    ).float()
    added = {name: columns[:, i] for i, name in enumerate(step._jet_fields_out())}
    return replace(jets, per_jet=jets.per_jet | added)


def _transformed(
    jets: PaddedJets, step: Any, read: Container[str], faults: list[Tensor]
) -> PaddedJets:
    rule = step._rule()
    jets = jets.select(rule, read)
    particles, variables = jets.collections[rule.collection], jets.variables(rule)
    if isinstance(step, JetImager):
        fields = step._pixels(variables, particles.packing)
    else:
        fields = step._fields(variables)
        if columns := _unsafe_columns(step, variables, fields):
            values = torch.stack(columns, dim=1)
            faults.append(ops.segment_sum(values - values, particles.packing).sum(1))
    return jets.with_collection(rule.collection, particles.with_fields(fields))


def _unsafe_columns(
    step: JetConstituentFeaturizer, variables: Particles, fields: dict[str, Any]
) -> list[Tensor]:
    """The features that may not be finite. Clipping or a ReLU would hide that."""
    if step.non_finite:
        return fields["features"]
    safe = FEATURE_SETS["kin"] if variables._has_momenta else ()
    formulas, columns = step._all_formulas(), step._columns(variables, None)
    return [column for name, column in columns.items() if formulas[name] or name not in safe]


def _plus(values: Tensor, terms: Sequence[Tensor]) -> Tensor:
    """The terms have the first axes of ``values``."""
    if not terms:
        return values
    total = sum(terms[1:], terms[0])
    return values + total[(..., *[None] * (values.ndim - total.ndim))]
