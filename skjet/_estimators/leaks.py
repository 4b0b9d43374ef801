"""A target is never an input."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skjet._estimators.examples import Given
from skjet._jets import FlatJets
from skjet._jets.axis import axis_quantity
from skjet._jets.fields import canonical_name, is_truth
from skjet._jets.per_jet import per_jet_field
from skjet._jets.stream import FileBackedJets
from skjet._jets.targets import names_in
from skjet.tasks import JetTask, ParticleTask, Task

_FIRST = 1024


def check_no_target_is_read(
    given: Given,
    some: FlatJets,
    jet_features: tuple[str, ...],
    tasks: Mapping[str, Task],
    is_regression: bool,
) -> None:
    """``some`` are a few of the given jets."""
    read = {key: set(x.schema.fields_read) for key, x in some.collections.items()}
    of_jets = {*jet_features, *(set().union(*read.values()) & some.per_jet.keys())}
    for name, task in tasks.items():
        if isinstance(task, ParticleTask):
            inputs, fields = read.get(task.collection, set()), set()
        elif isinstance(task, JetTask):
            inputs, fields = of_jets, set(some.per_jet)
        else:
            continue  # it predicts nothing
        targets = [task.target] if isinstance(task.target, str) else task.target or ()
        for target in targets:
            predicted = {canonical_name(name) for name in _predicted(names_in(target, fields))}
            if leaked := {field for field in inputs if canonical_name(field) in predicted}:
                raise ValueError(
                    f"{sorted(leaked)} is both an input and the target of the task {name!r}, so "
                    "the network would only copy it. Take it out of the features."
                )
    columns = given.y.reshape(len(given.y), -1).T if given.y.dtype.kind in "biuf" else ()
    for field in sorted(of_jets) if len(given.y) > 2 and len(columns) else ():
        if any(_equals(given.X, field, y) for y in columns):
            raise ValueError(
                f"The input {field!r} equals y, so the network would only copy it. Take it out of "
                "the features."
            )
    if is_regression and (truth := sorted(filter(is_truth, of_jets))):
        raise ValueError(
            f"The inputs {truth} are named like the simulation's truth, from which the network "
            "would work out y. Take them out of the features, or rename any that real jets have."
        )


def _equals(X: Any, field: str, y: np.ndarray) -> bool:
    """The first jets nearly always settle it, and then the others are not read."""
    first = X[:_FIRST] if isinstance(X, FileBackedJets) else X
    for jets in (first, X):
        values = per_jet_field(jets, field)
        if values is None or not np.allclose(np.asarray(values, float), y[: len(jets)], 1e-6, 0):
            return False
    return bool(y.min() != y.max())


def _predicted(names: list[str]) -> list[str]:
    """In ``gen_pt / jet_pt``, the measured pT may well be an input."""
    measured = [name for name in names if axis_quantity(name)[1]]
    return [n for n in names if is_truth(n)] or [n for n in names if n not in measured] or names
