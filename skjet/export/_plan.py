"""What an export has to hold."""

import copy
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skjet._fitted.inputs import InputSpec
from skjet._jets import FlatJets, flatten_jets
from skjet._jets.axis import raw_factor_prefix, stored_axis
from skjet._jets.flat import COLLECTION
from skjet._jets.tree import TREE
from skjet._jets.variables import stored_field
from skjet._training.jet_inputs import JetInputs
from skjet._utils.chain import computed_jet_fields, flatten_chain, network_of
from skjet.export import _made_up, _probes
from skjet.export._feeds import AXIS, AxisUse, Inputs
from skjet.export._outputs import Head
from skjet.meta import DDTClassifier
from skjet.meta._base import MetaClassifier
from skjet.physics import P4
from skjet.physics.observables import KT_TAUS, SOFT_DROP
from skjet.preprocessing import (
    JetConstituentFeaturizer,
    JetImager,
    JetObservableEncoder,
    LundTreeEncoder,
    PairwiseInteractionEncoder,
)
from skjet.preprocessing._base import AxisTransformer
from skjet.preprocessing._selection import Rule

_EXPORTABLE = (
    JetObservableEncoder
    | JetConstituentFeaturizer
    | JetImager
    | LundTreeEncoder
    | PairwiseInteractionEncoder
    | MetaClassifier
)


class Plan:
    """A fitted estimator taken apart, with jets to try it on."""

    def __init__(self, estimator: Any, X: Any) -> None:
        check_is_fitted(estimator)
        self.estimator = network_of(estimator)
        self.spec: InputSpec = self.estimator.input_spec_
        chain = flatten_chain(estimator)
        self.steps = chain[:-1]
        if foreign := [step for step in self.steps if not isinstance(step, _EXPORTABLE)]:
            raise TypeError(
                f"{foreign[0]!r} cannot go into the graph. Express it as features of "
                "JetConstituentFeaturizer, which may be expressions or functions."
            )
        self.encoders = [step for step in self.steps if isinstance(step, JetObservableEncoder)]
        if clustered := [name for step in self.encoders for name in step._among(KT_TAUS)]:
            raise ValueError(
                f"The observables {clustered} need the jet clustered, which a graph cannot do. "
                f"Train with {['medoid_' + name for name in clustered]} instead."
            )
        if groomed := [name for step in self.encoders for name in step._among(SOFT_DROP)]:
            raise ValueError(
                f"The observables {groomed} need the jet clustered, which a graph cannot do. Store "
                "them as per-jet fields and list those in jet_features, to make them inputs."
            )
        self.shifts = [step for step in self.steps if isinstance(step, DDTClassifier)]
        if any(not isinstance(name, str) for step in self.shifts for name in step.variables_):
            raise TypeError("A DDT variable that is a function cannot be exported. Use a field.")
        encoders = [step for step in self.steps if isinstance(step, LundTreeEncoder)]
        self.tree_encoder = encoders[-1] if encoders else None
        if not encoders and self.estimator._needs().tree:
            raise ValueError("Export the whole pipeline, with its LundTreeEncoder.")
        self._knows_fields = X is not None or _made_up.fields_seen(chain) is not None
        if X is None:
            self.jets = _made_up.jets_for(chain, self.transform)
        else:
            given = [rule.collection for rule in self.rules]
            given = [COLLECTION if self.tree_encoder and x == TREE else x for x in given]
            self.jets = _probes.sample_of(X, given)
        if self.tree_encoder:
            self.jets = self.tree_encoder._transform(self.jets)
        self.module = copy.deepcopy(self.estimator.module_).cpu().eval().requires_grad_(False)

    def changed(self, **attributes: Any) -> Self:
        """With other ``steps``, ``jets`` or ``spec``."""
        other = copy.copy(self)
        kept = {name: x for name, x in vars(self).items() if not hasattr(type(self), name)}
        other.__dict__ = kept | attributes  # without what was cached
        return other

    @property
    def rules(self) -> list[Rule]:
        return [step._rule() for step in self.steps if isinstance(step, AxisTransformer)]

    @cached_property
    def taken(self) -> JetInputs:
        """What the network takes of the plan's jets."""
        return self._inputs_of(self._stages[-1])

    @cached_property
    def heads(self) -> list[Head]:
        tasks = {None: self.estimator.task_} | self.estimator.tasks_
        outputs = self.raw_outputs(self._stages[-1].take(np.arange(1)))
        pairs = zip(tasks.items(), outputs, strict=True)
        return [Head(name, task, tuple(output.shape[1:])) for (name, task), output in pairs]

    def raw_outputs(self, transformed: FlatJets) -> list[Tensor]:
        """From the packed network, in float32 whatever precision the pipeline is set to."""
        inputs = self._inputs_of(transformed)
        with torch.no_grad():
            outputs = self.module(inputs.take(np.arange(len(inputs)), torch.device("cpu")))
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        if not all(x.isfinite().all() for x in outputs):
            raise ValueError("The network's output is not finite. Check its weights and features.")
        return [x.double() for x in outputs]

    def max_particles(self, collection: str = COLLECTION) -> int | None:
        limits = (rule.max_particles for rule in self.rules if rule.collection == collection)
        return min(filter(None, limits), default=None)

    @property
    def fields_read(self) -> list[tuple[str, ...]]:
        """For each step, what has been read for its collection once it is done."""
        return [
            jets.collections[getattr(step, "collection", COLLECTION)].schema.fields_read
            for step, jets in zip(self.steps, self._stages[1:], strict=True)
        ]

    @cached_property
    def inputs(self) -> Inputs:
        collections, per_jet = {}, set(self.spec.jet_features)
        used = [*self.taken.collections, *(rule.collection for rule in self.rules)]
        sums = bool(self.shifts or self.encoders) or any(rule.has_axis for rule in self.rules)
        for name in dict.fromkeys(
            [COLLECTION] * (sums and self.jets.constituents.has_momenta) + used
        ):
            given, read = self.jets.collections[name], set()
            if name in used:
                read = set(self._stages[-1].collections[name].schema.fields_read)
                per_jet |= read - given.fields.keys()
            if name in self.taken.collections:
                read |= self.taken.collections[name].fields.keys() - {"features", "points"}
            if name == TREE and all(rule.collection != TREE for rule in self.rules):
                read.add("features")
            fields = sorted(read & given.fields.keys() - set(P4 * given.has_momenta))
            collections[name] = ["p4"] * given.has_momenta + ["mask", *fields]
        variables = [
            stored_field(name, self.jets.per_jet)
            for step in self.shifts
            for name in compress(step.variables_, step.stored_)
        ]
        corrections = {rule.axis_correction for rule in self.rules if rule.axis_columns != 0}
        if {"kept", "removed"} <= corrections:
            raise ValueError(
                "Some steps measure from the jets' raw momentum and others from the corrected one, "
                "but a file takes only one. Fit them on the same jets."
            )
        correction: Any = max(corrections - {"optional"} or {"optional"})
        if None in variables and correction != "kept":  # DDT takes the corrected momentum
            variables += [name for name in self.jets.per_jet if raw_factor_prefix(name) is not None]
        computed = computed_jet_fields(self.steps)
        names = sorted(self.jets.per_jet.keys() & {*per_jet, *variables} - computed)
        wanted = [rule.axis_columns for rule in self.rules]
        columns = stored_axis(self.jets).shape[1] if None in variables or set(wanted) - {0} else 0
        use: AxisUse = "exact" if None in wanted else "fitted"
        if use == "exact" and not self._knows_fields and self.jets.constituents.has_momenta:
            use = "optional"
        tree = self.tree_encoder._settings() if self.tree_encoder else None
        return Inputs(collections, [AXIS] * (columns > 0) + names, columns, use, correction, tree)

    def transform(self, jets: FlatJets) -> tuple[FlatJets, Any]:
        """The jets as they reach the network, and what DDT subtracts from its main output."""
        stages, shift = self._run(jets)
        return stages[-1], shift

    @cached_property
    def _stages(self) -> list[FlatJets]:
        return self._run(self.jets)[0]

    def _inputs_of(self, transformed: FlatJets) -> JetInputs:
        estimator = copy.copy(self.estimator)
        estimator.input_spec_ = replace(self.spec, pt_range=None)  # the probes are odd jets
        return estimator._inputs_of(transformed)

    def _run(self, jets: FlatJets) -> tuple[list[FlatJets], Any]:
        """The jets before and after each step."""
        stages, shift = [jets], np.zeros(())
        for step in self.steps:
            if isinstance(step, DDTClassifier):
                shift = shift + step.shift(jets.to_awkward())[:, None] * step.is_signal_
            elif not isinstance(step, MetaClassifier):
                jets = flatten_jets(step.transform(jets))
            stages.append(jets)
        return stages, shift
