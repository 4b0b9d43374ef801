"""Which of the augmentations that ``augment`` asks for a fit can use without losing signal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import Bunch
from skorch.callbacks import EarlyStopping

from skjet._estimators.examples import Given
from skjet._estimators.inputs import Needs, extract
from skjet._fitted.inputs import InputSpec
from skjet._jets import FlatJets, flatten_jets
from skjet._jets.stream import Jets, on_sample
from skjet._jets.stretches import stretch_rows
from skjet._jets.tree import TREE
from skjet._training import user_callbacks
from skjet._training.augmenter import Augmenter
from skjet.augment import Augmentation, ParticleDropout, Reflection, Rotation
from skjet.augment import _directions as directions
from skjet.augment._kinds import listed
from skjet.augment._motion import Motion
from skjet.augment._survey import CannotMoveError, Survey
from skjet.tasks import (
    ClassificationTask,
    DecorrelationTask,
    DistillationTask,
    ParticleLabelTask,
    Task,
    VertexTask,
)

_LABELS = (ClassificationTask, ParticleLabelTask, VertexTask)
#: Their targets were worked out from the whole jet, whose shape only a rigid move keeps.
_OF_WHOLE_JETS = (DecorrelationTask, DistillationTask)
_MAX_JET_RADIUS = 1.5
_SURVEYED_JETS, _JETS_FOR_DIRECTIONS = 128, 2048


@dataclass(frozen=True)
class Circumstances:
    given: Given
    survey: Survey
    #: By name. The main one comes first, as ``"y"``.
    tasks: list[tuple[str, Task]]
    is_fine_tuning: bool
    may_stop_early: bool

    @cached_property
    def why_not_turned(self) -> str | None:
        """What the jets themselves have against rotation and reflection."""
        if self.survey.width(self._motion) > _MAX_JET_RADIUS:
            return "the particles spread too far from the axis for one jet"
        return self._classes_differ(self._sample[0], "which way round their jets lie")

    @property
    def why_not_mirrored(self) -> str | None:
        return self._classes_differ(directions.handedness(self._sample[0]), "their handedness")

    def _classes_differ(self, values: np.ndarray, what: str) -> str | None:
        for name, labels in self._sample[1]:
            if directions.tell_apart(values, labels):
                return f"the classes of {name!r} differ in {what}"
        return None

    @cached_property
    def _motion(self) -> Motion:
        motion = self.survey.motion([Rotation()])
        assert motion is not None
        return motion

    @cached_property
    def _sample(self) -> tuple[np.ndarray, list[tuple[str, np.ndarray]]]:
        """Some jets' phases, and their classes in each task that has any."""
        X, rows = self.given.X, stretch_rows(len(self.given.X), _JETS_FOR_DIRECTIONS)
        jets = X.take(rows) if isinstance(X, FlatJets) else flatten_jets(X[rows])
        labels = [
            (name, task.encode(task.read(jets) if place else self.given.y[rows]))
            for place, (name, task) in enumerate(self.tasks)
            if isinstance(task, ClassificationTask)
        ]
        return directions.phases(jets, self._motion), labels


def survey(X: Jets, needs: Needs, spec: InputSpec) -> Survey:
    def first(jets: FlatJets) -> FlatJets:
        return jets.take(np.arange(min(len(jets), _SURVEYED_JETS)))

    jets = on_sample(X, first)
    collections = extract(jets, needs, "X", replace(spec, pt_range=None), {}).collections
    taken = {key: list(collection.fields) for key, collection in collections.items()}
    return Survey(jets, taken, spec.jet_features, needs.momenta and not needs.lorentz_invariant)


def choose(augment: Any, fit: Circumstances) -> tuple[Augmenter | None, Mapping[str, Any]]:
    """Also the record of what is applied, and of why the others are left out."""
    applied: list[Augmentation] = []
    left_out = {}
    for augmentation in listed(augment):
        name = augmentation._name
        if reason := _why_idle(augmentation, fit.survey):
            left_out[name] = reason
        elif obstacle := _obstacle(augmentation, applied, fit):
            if augment != "auto":
                raise ValueError(f"{name} cannot be applied: {obstacle[0]}. {obstacle[1]}")
            left_out[name] = obstacle[0]
        elif augment == "auto" and (reason := _why_risky(augmentation, fit)):
            left_out[name] = reason
        else:
            applied.append(augmentation)
    record = {"applied": [x._describe() for x in applied], "left_out": left_out}
    return Augmenter(applied, fit.survey.motion(applied)) if applied else None, record


def as_bunch(record: Mapping[str, Any]) -> Bunch:
    """Imported weights and older files have no record."""
    return Bunch(**{"applied": [], "left_out": {}} | dict(record))


def may_stop_early(patience: int | None, callbacks: Sequence | None) -> bool:
    stops = (isinstance(user_callbacks.unnamed(x), EarlyStopping) for x in callbacks or ())
    return patience is not None or any(stops)


def _why_idle(augmentation: Augmentation, survey: Survey) -> str | None:
    if augmentation.is_rigid and not survey.shows_directions and not survey.unknown(augmentation):
        return "the network cannot see which way round a jet lies"
    return None


def _obstacle(
    augmentation: Augmentation, earlier: list[Augmentation], fit: Circumstances
) -> tuple[str, str] | None:
    """A cause and its cure."""
    survey, name = fit.survey, augmentation._name
    drops = isinstance(augmentation, ParticleDropout)
    if "parent" in survey.taken.get(TREE, ()) and (drops or augmentation._moves):
        return "the Lund tree is made once, before training", "Leave it out of augment."
    if isinstance(augmentation, ParticleDropout) and augmentation.collection not in survey.taken:
        cause = f"the network does not take the collection {augmentation.collection!r}"
        return cause, f"Set its collection to one of {list(survey.taken)}."
    if unknown := survey.unknown(augmentation):
        return (
            f"skjet does not know how the inputs {unknown} change under it",
            "Moving the particles without an input that has a direction, such as a signed d0 or "
            "dz, would erase what that says. "
            * (not drops)
            + f"Declare those that stay the same, as in {name}(invariant={unknown[:1]}), and leave "
            "out the other inputs or this augmentation.",
        )
    targets = [
        key
        for key, task in fit.tasks
        if not isinstance(task, _LABELS + _OF_WHOLE_JETS) and key not in augmentation.invariant
    ]
    if targets and (drops or augmentation._moves):
        return (
            f"skjet does not know how the targets of {targets} change under it",
            f"If they stay the same, declare that: {name}(invariant={targets}).",
        )
    try:
        survey.motion([*earlier, augmentation])
    except CannotMoveError as error:
        return str(error), "Use skjet's own features on four-momenta, or leave it out of augment."
    return None


def _why_risky(augmentation: Augmentation, fit: Circumstances) -> str | None:
    """What keeps ``"auto"`` from it, though it can be asked for."""
    if fit.is_fine_tuning:
        return "the pretrained network could unlearn what it knows of the jets as they are"
    if fit.may_stop_early:
        return "the fit may stop before its last steps, which are on the jets as they are"
    if not augmentation.is_rigid:
        whole = [key for key, task in fit.tasks if isinstance(task, _OF_WHOLE_JETS)]
        return f"the targets of {whole} describe the jets as they are" if whole else None
    mirrors = isinstance(augmentation, Reflection)
    return fit.why_not_turned or (fit.why_not_mirrored if mirrors else None)
