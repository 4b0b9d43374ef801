"""From the arguments of ``fit`` to fitted tasks and the examples to train them on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from skjet._jets.convert import open_collection
from skjet._jets.flat import FlatJets
from skjet._jets.splitting import hold_out
from skjet._jets.stretches import on_stretches
from skjet._training.data import Examples, InputRows
from skjet._utils.chunks import all_rows, chunks
from skjet._utils.validation import check_weights
from skjet.tasks import JetTask, ParticleTask, Task

_PARTICLE_SAMPLE = 1 << 17  # jets


@dataclass(frozen=True)
class Given:
    """Converted jets with their checked targets and weights."""

    X: Any
    y: np.ndarray
    weight: np.ndarray


def lean_weights(weight: Any, n_rows: int, name: str) -> np.ndarray:
    """Checked, in no more memory than they came in."""
    if weight is None:
        return np.broadcast_to(1.0, n_rows)
    checked = check_weights(weight, n_rows, name)
    is_single = isinstance(weight, np.ndarray) and weight.dtype == np.float32
    return np.asarray(weight) if is_single else checked


def check_tasks(tasks: Mapping[str, Task] | None) -> dict[str, Task]:
    for name, task in (tasks or {}).items():
        if not (isinstance(name, str) and name.isidentifier()) or "__" in name:
            raise ValueError(f"A task's name must be a word without '__'; got {name!r}.")
        if not isinstance(task, Task):
            raise TypeError(f"tasks[{name!r}] must be one of skjet.tasks; got {task!r}.")
        task._validate_params()
    return dict(tasks or {})


def learn_tasks(tasks: Mapping[str, Task], given: Given) -> dict[str, Task]:
    fitted = {name: clone(task) for name, task in tasks.items()}
    for task in fitted.values():
        if isinstance(task, ParticleTask):
            _learn_from_particles(task, given.X)
        else:
            task.learn(task.read(given.X), given.weight)
    return fitted


def _learn_from_particles(task: ParticleTask, X: Any) -> None:
    def read(jets: FlatJets) -> tuple[np.ndarray, np.ndarray]:
        jets = open_collection(jets, task.collection)
        return task.read(jets), jets.collections[task.collection].counts

    parts = on_stretches(X, _PARTICLE_SAMPLE, read)
    task.learn(*map(np.concatenate, zip(*parts, strict=True)))


def make_examples(
    inputs: InputRows, given: Given, main: JetTask, tasks: Mapping[str, Task]
) -> Examples:
    """The rows with a weight other than zero. The targets of particles are among the inputs."""
    y = main.encode(given.y)
    targets = {
        name: task.encode(task.read(given.X))
        for name, task in tasks.items()
        if not isinstance(task, ParticleTask)
    }
    rows = all_rows(len(y)) if given.weight.all() else all_rows(len(y))[given.weight != 0]
    return Examples(inputs, rows, y, given.weight, main.strata(y), targets)


def spread_out(inputs: InputRows, count: int) -> Examples:
    """In memory, up to ``count`` jets from all over the inputs."""
    rows = np.unique(np.linspace(0, len(inputs) - 1, count).astype(np.int64))
    (_, few), *_ = inputs.in_order(replace(Examples.unlabelled(inputs), rows=rows))
    return few


def split_examples(
    training: Examples,
    valid: Examples | None,
    events: np.ndarray | None,
    fraction: float | None,
    seed: int,
) -> tuple[Examples, Examples | None]:
    """Hold out validation rows unless there are some, and give both sets their final weights."""
    if valid is None and fraction is not None:
        kept, held_out = hold_out(training.rows, training.strata, events, fraction, seed)
        training = replace(training, rows=kept)
        valid = replace(training, rows=held_out) if len(held_out) else None
    return _weighted(training, "training"), None if valid is None else _weighted(
        valid, "validation"
    )


def _weighted(examples: Examples, name: str) -> Examples:
    """Weights of mean one. Dividing by a batch's own sum would fail where weights cancel."""
    weight, rows = examples.weight, examples.rows
    if (total := sum(weight[rows[part]].sum(dtype=float) for part in chunks(len(rows)))) <= 0:
        raise ValueError(
            f"The weights of the {len(examples)} {name} jets do not have a positive sum. Use more "
            "jets, or train without validation: validation_fraction=None."
        )
    return replace(examples, weight_scale=len(examples) / total)
