"""What an export has to hold, and the check that it does."""

import copy
from collections.abc import Callable
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.utils.validation import check_is_fitted

from skjet._jets import FlatJets, flatten_jets
from skjet._jets.axis import stored_axis
from skjet._jets.flat import COLLECTION
from skjet._jets.variables import stored_field
from skjet._training.jet_inputs import JetInputs
from skjet._utils.chain import flatten_chain, network_of
from skjet.export import _probes
from skjet.export._feeds import AXIS
from skjet.export._graph import Network
from skjet.meta import DDTClassifier
from skjet.meta._base import MetaClassifier
from skjet.physics import P4
from skjet.preprocessing import JetConstituentFeaturizer, JetImager, PairwiseInteractionEncoder
from skjet.preprocessing._base import AxisTransformer

_EXPORTABLE = JetConstituentFeaturizer | JetImager | PairwiseInteractionEncoder | MetaClassifier
_TOLERANCE = 1e-3  # on log-probabilities, relative to one plus the largest in size
# Rounding can swap two equally distant neighbours, or move a particle into the next pixel.
_ODD_SHARE, _ODD_TOLERANCE = 1 / 8, 0.1


class Plan:
    """A fitted estimator taken apart, with jets to try it on."""

    def __init__(self, estimator: Any, X: Any) -> None:
        check_is_fitted(estimator)
        self.classifier = copy.copy(network_of(estimator)).set_params(
            precision="float32", compile=False
        )
        chain = flatten_chain(estimator)
        self.steps = chain[:-1]
        if foreign := [step for step in self.steps if not isinstance(step, _EXPORTABLE)]:
            raise TypeError(
                f"{foreign[0]!r} cannot go into the graph. Express it as features of "
                "JetConstituentFeaturizer, which may be functions."
            )
        self.shifts = [step for step in self.steps if isinstance(step, DDTClassifier)]
        if any(not isinstance(name, str) for step in self.shifts for name in step.variables_):
            raise TypeError("A DDT variable that is a function cannot be exported. Use a field.")
        self.jets = _probes.sample_jets(chain, X)
        self.transformed, _ = self.transform(self.jets)
        self.inputs: JetInputs = self.classifier._inputs_of(self.transformed)

    @cached_property
    def network(self) -> Network:
        return Network(self.classifier, self.inputs.pair_formulas)

    @property
    def max_particles(self) -> int | None:
        return min(
            filter(None, (getattr(s, "max_particles", None) for s in self.steps)), default=None
        )

    @cached_property
    def particle_inputs(self) -> list[str]:
        read = {
            *self.transformed.constituents.schema.fields_read,
            *self.inputs.collections[COLLECTION].fields,
        }
        return [
            "p4",
            "mask",
            *(n for n in sorted(self.jets.particles) if n in read and n not in P4),
        ]

    @cached_property
    def jet_inputs(self) -> list[str]:
        fields = {*self.transformed.constituents.schema.fields_read, *self.network.jet_features}
        variables = [
            stored_field(name, self.jets.per_jet)
            for step in self.shifts
            for name in compress(step.variables_, step.stored_)
        ]
        names = [name for name in sorted(self.jets.per_jet) if name in (*fields, *variables)]
        names = [name for name in names if name not in self.particle_inputs]
        uses_axis = None in variables or any(
            step._axis_columns() != 0 for step in self.steps if isinstance(step, AxisTransformer)
        )
        return [AXIS] * (uses_axis and stored_axis(self.jets).shape[1] > 0) + names

    def transform(self, jets: FlatJets) -> tuple[FlatJets, Any]:
        """The jets as they reach the network, and what DDT subtracts from its logits."""
        X, shift = jets.to_awkward(), 0
        for step in self.steps:
            if isinstance(step, DDTClassifier):
                shift = shift + step.shift(X)[:, None] * step.is_signal_
            elif not isinstance(step, MetaClassifier):
                X = step.transform(X)
        return flatten_jets(X), shift

    def log_probabilities(self, jets: FlatJets) -> np.ndarray:
        """The pipeline's, in float32 whatever precision it is set to."""
        transformed, shift = self.transform(jets)
        return log_softmax(self.classifier._logits(transformed.to_awkward()) - shift, axis=1)

    def check(self, run: Callable[[FlatJets], list[np.ndarray]]) -> None:
        """``run`` gives an export's probabilities and logits."""
        for name, batches in _probes.shapes(self.jets, self.max_particles).items():
            expected = np.concatenate([self.log_probabilities(jets) for jets in batches])
            probabilities, logits = map(np.concatenate, zip(*map(run, batches), strict=True))
            error = np.maximum(
                np.abs(log_softmax(logits, axis=1) - expected).max(1) / (1 - expected.min(1)),
                np.abs(probabilities - np.exp(expected)).max(1) / (1 - expected.min(1)),
            )
            if not (np.mean(error > _TOLERANCE) <= _ODD_SHARE and error.max() <= _ODD_TOLERANCE):
                raise RuntimeError(
                    f"With {name}, the export differs from the pipeline by {error.max():.2g}, so "
                    "no file was written. A feature function must treat each particle on its own, "
                    "in torch, without branching on its values."
                )
