"""The part of an estimator that is about jets: reading them, and a backbone under a head."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import is_regressor
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skjet._estimators import augmenting, task_results
from skjet._estimators.base import NetworkEstimator
from skjet._estimators.examples import Given
from skjet._estimators.inputs import Needs, check_particle_task, describe, extract
from skjet._estimators.leaks import check_no_target_is_read
from skjet._fitted.inputs import InputSpec, Stage
from skjet._jets import FlatJets, flatten_jets
from skjet._jets.scale import PtRange
from skjet._jets.stream import FileBackedJets, Jets, on_sample
from skjet._jets.targets import names_in
from skjet._training.data import InputRows
from skjet._training.jet_inputs import JetInputs
from skjet._training.streaming import StreamedInputs
from skjet._utils.limits import MAX_VALUES
from skjet._utils.sklearn_private import Interval, StrOptions
from skjet._utils.validation import positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.extension import Columns
from skjet.nn.tagger import Tagger
from skjet.tasks import ParticleTask, Task


@dataclass(kw_only=True, repr=False, eq=False)
class JetNetwork(NetworkEstimator):
    """A network on jets. Subclasses say what it needs of them, and build its backbone."""

    head: int | Sequence[int] = ()
    head_activation: str = "relu"
    dropout: float = 0.1
    jet_features: Sequence[str] = ()

    #: Whether dropout also acts on the backbone's output.
    _drops_embedding: ClassVar[bool] = False
    _parameter_constraints: ClassVar[dict] = {
        "jet_features": [list, tuple],
        "head": [Integral, "array-like"],
        "head_activation": [StrOptions({"relu", "gelu"})],
        "dropout": [Interval(Real, 0, 1, closed="left")],
    }

    @abstractmethod
    def _build_backbone(self, spec: InputSpec) -> Backbone: ...

    def _needs(self) -> Needs:
        return Needs(type(self).__name__)

    def predict_tasks(self, X: Any) -> dict[str, Bunch]:
        """The results of each of ``tasks``, by name; :mod:`skjet.tasks` says what they are.

        Those of particles are jagged arrays in the order of the jets before any transformer, with
        None for padding and for particles that were cut away. For a pipeline or a search, call
        :func:`skjet.predict_tasks`.
        """
        check_is_fitted(self)
        if not self.tasks_:
            raise ValueError("This was fitted without tasks that predict anything. Set tasks=.")
        spec, needs = self.input_spec_, self._as_fitted()._needs()

        def read(jets: FlatJets) -> JetInputs:
            inputs = extract(jets, needs, "X", spec, {})
            for task in self.tasks_.values():
                if isinstance(task, ParticleTask):
                    check_particle_task(task, inputs, spec, "X")
                    task_results.add_input_places(inputs, jets, task.collection)
            return inputs

        jets = X if isinstance(X, FileBackedJets) else flatten_jets(X, keep_places=True)
        return task_results.collect(self.tasks_, self._ready_net().outputs(_rows(jets, read, [])))

    def _convert(self, X: Any) -> Jets:
        return X if isinstance(X, FileBackedJets) else flatten_jets(X)

    def _describe(self, given: Given, earlier: InputSpec | None) -> InputSpec:
        some = on_sample(given.X, lambda jets: jets)
        found = describe(some, self._needs(), "X", earlier)
        observables = [name for name in found.jet_features if name not in self.jet_features]
        jet_features = (*self.jet_features, *observables)
        check_no_target_is_read(given, some, jet_features, self.tasks or {}, is_regressor(self))
        found = replace(found, jet_features=jet_features, pt_range=PtRange.of(given.X))
        if earlier and earlier.pt_range:
            earlier.pt_range.check(some)
        return earlier.continued_by(found) if earlier else found

    def _read(self, X: Jets, name: str, spec: InputSpec, tasks: Mapping[str, Task]) -> InputRows:
        read = partial(extract, needs=self._needs(), name=name, spec=spec, tasks=tasks)
        return _rows(X, read, _particle_targets(tasks))

    def _read_to_train(
        self, given: Given, spec: InputSpec, main: Task, tasks: Mapping[str, Task]
    ) -> tuple[InputRows, Mapping[str, Any]]:
        if not self.augment or (self.augment == "auto" and self.recipe == "paper"):
            return super()._read_to_train(given, spec, main, tasks)
        X, needs = given.X, self._needs()
        read = partial(extract, needs=needs, name="X", spec=spec, tasks=tasks)
        fit = augmenting.Circumstances(
            given,
            augmenting.survey(X, needs, spec),
            [("y", main), *tasks.items()],
            is_fine_tuning=self.pretrained is not None,
            may_stop_early=augmenting.may_stop_early(self.patience, self.callbacks),
        )
        augmenter, record = augmenting.choose(self.augment, fit)
        if augmenter is None:
            return self._read(X, "X", spec, tasks), record
        inputs = _rows(X, lambda jets: augmenter.equip(read(jets), jets), _particle_targets(tasks))
        inputs.augmenter = augmenter
        return inputs, record

    def _build_module(self, spec: InputSpec, n_outputs: int) -> Tagger:
        module = Tagger(
            self._build_backbone(spec),
            n_outputs,
            positive_ints(self.head, "head"),
            self.dropout,
            n_jet_features=len(spec.stages[0].jet_features),
            backbone_dropout=self.dropout if self._drops_embedding else 0.0,
            activation=self.head_activation,
        )
        if spec.history:
            uses_features = self._needs().features != "unused"
            module.add_inputs([_columns(s, spec.stage, uses_features) for s in spec.history])
        return module

    def _inputs_of(self, jets: FlatJets) -> JetInputs:
        """What the fitted network takes of jets in memory."""
        return extract(jets, self._as_fitted()._needs(), "X", self.input_spec_, {})

    @torch.no_grad()
    def _inspect(self, X: Any, values_per_pair: int) -> Iterator[tuple[int, list[Tensor]]]:
        """Each jet's number of particles, and what the backbone records while it runs on it."""
        check_is_fitted(self)
        inputs = self._inputs_of(flatten_jets(X))
        if values_per_pair * np.square(inputs.sizes).sum() > MAX_VALUES:
            raise ValueError("The matrices of these jets exceed 8 GiB. Pass fewer at a time.")
        device, module = torch.device(self._ready_net().device), self.module_.eval()
        for row in range(len(inputs)):
            recorded: list[Tensor] = []
            batch = module.backbone_batch(inputs.take(np.array([row]), device))
            module.backbone(batch, recorded)
            yield batch.packing.n_particles, recorded

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags


def _particle_targets(tasks: Mapping[str, Task]) -> list[str]:
    targets = [task.target for task in tasks.values() if isinstance(task, ParticleTask)]
    return [field for target in targets for field in names_in(target)]


def _rows(X: Jets, read: Callable[[FlatJets], JetInputs], targets: list[str]) -> InputRows:
    if isinstance(X, FlatJets):
        return read(X)

    def fields_needed(jets: FlatJets) -> dict[str, set[str]]:
        needed = {key: {*x.schema.fields_read} for key, x in jets.collections.items()}
        needed = {key: fields for key, fields in needed.items() if fields}
        for key, taken in read(jets).collections.items():
            needed[key] = {*needed.get(key, ()), *taken.fields, *targets}
        return needed

    streamed = StreamedInputs(X._reading_only(X._head(fields_needed)), read)
    return streamed if len(X) > X.buffer_size else streamed.load()


def _columns(stage: Stage, now: Stage, uses_features: bool) -> Columns:
    features = {
        collection: [now.features[collection].index(name) for name in names if uses_features]
        for collection, names in stage.features.items()
    }
    return Columns(features, [now.jet_features.index(name) for name in stage.jet_features])
