"""The parameters of every network, and the settings of a fit that follow from them."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator

from skjet._training import user_callbacks
from skjet._training.device import on_host, resolve_device
from skjet._training.net import TaggerNet
from skjet._training.optimizers import OPTIMIZERS
from skjet._training.recipe import Recipe
from skjet._training.schedules import SCHEDULES
from skjet._training.trainer import Settings
from skjet._utils.sklearn_private import Interval, StrOptions
from skjet._utils.validation import POSITIVE_INT
from skjet.tasks import Task

_FINE_TUNING_SLOWDOWN = 10
_AUTO = StrOptions({"auto"})


@dataclass(kw_only=True, repr=False, eq=False)
class TrainingParameters(BaseEstimator):
    """They are described in :class:`skjet.NetworkEstimator`. Subclasses add the architecture."""

    tasks: Mapping[str, Task] | None = None
    recipe: str = "tuned"
    max_epochs: int | str = "auto"
    batch_size: int | str = "auto"
    lr: float | str = "auto"
    optimizer: str | Callable[..., torch.optim.Optimizer] = "auto"
    weight_decay: float | str = "auto"
    schedule: str | Callable[[float], float] = "auto"
    validation_fraction: float | None = 0.1
    patience: int | None = None
    augment: str | Sequence[Any] | None = "auto"
    callbacks: list | None = None
    device: str | torch.device = "auto"
    precision: str = "auto"
    compile: bool | str = "auto"
    random_state: int | np.random.RandomState | None = None
    verbose: int | str = "auto"
    warm_start: bool = False
    pretrained: Any = None
    head_lr_factor: float = 50.0
    freeze_backbone: bool = False
    checkpoint_dir: str | os.PathLike | None = None

    _net_class: ClassVar[type[TaggerNet]]
    #: The parameters of the main task, which are no part of the architecture.
    _task_params: ClassVar[tuple[str, ...]] = ()
    #: The network's published recipe, and skjet's own where that did better.
    _paper: ClassVar[Recipe] = Recipe("adamw", 1e-3, "one_cycle", 20, 512, 1e-4)
    _tuned: ClassVar[Recipe | None] = None
    _parameter_constraints: ClassVar[dict] = {
        "tasks": [dict, None],
        "recipe": [StrOptions({"tuned", "paper"})],
        "max_epochs": [POSITIVE_INT, _AUTO],
        "batch_size": [POSITIVE_INT, _AUTO],
        "lr": [Interval(Real, 0, None, closed="left"), _AUTO],
        "optimizer": [StrOptions({"auto", *OPTIMIZERS}), callable],
        "weight_decay": [Interval(Real, 0, None, closed="left"), _AUTO],
        "schedule": [StrOptions({"auto", *SCHEDULES}), callable],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither"), None],
        "patience": [POSITIVE_INT, None],
        "augment": [StrOptions({"auto"}), list, tuple, None],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
        "precision": [StrOptions({"auto", "float32", "bfloat16"})],
        "compile": ["boolean", StrOptions({"auto", "graphs"})],
        "random_state": ["random_state"],
        "verbose": ["verbose", StrOptions({"auto"})],
        "warm_start": ["boolean"],
        "pretrained": [str, os.PathLike, BaseEstimator, None],
        "head_lr_factor": [Interval(Real, 0, None, closed="left")],
        "freeze_backbone": ["boolean"],
        "checkpoint_dir": [str, os.PathLike, None],
    }

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Each class states the constraints of its own parameters only."""
        super().__init_subclass__(**kwargs)
        cls._parameter_constraints = {
            name: constraint
            for base in reversed(cls.__mro__)
            for name, constraint in vars(base).get("_parameter_constraints", {}).items()
        }

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; with ``deep``, those of the tasks too."""
        params = super().get_params(deep)
        for name, task in self.tasks.items() if deep and isinstance(self.tasks, dict) else ():
            inner = task.get_params() if isinstance(task, Task) else {}
            params |= {f"tasks__{name}": task}
            params |= {f"tasks__{name}__{key}": value for key, value in inner.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, such as ``tasks__pt__weight``. ``tasks__pt=None`` drops that task."""
        of_tasks = {key: params.pop(key) for key in sorted(params) if key.startswith("tasks__")}
        super().set_params(**params)
        for key, value in of_tasks.items():
            name, _, inner = key.removeprefix("tasks__").partition("__")
            tasks = dict(self.tasks or {})
            if inner and name not in tasks:
                raise ValueError(f"Cannot set {key}: the tasks are {list(tasks)}.")
            # A copy, since estimators can share the tasks that they were given.
            tasks[name] = copy.copy(tasks[name]).set_params(**{inner: value}) if inner else value
            self.tasks = {name: task for name, task in tasks.items() if task is not None}
        return self

    def __sklearn_clone__(self) -> Self:
        """A clone keeps ``pretrained`` fitted, so that every fold starts from its weights."""
        bare = copy.copy(self)
        bare.pretrained = bare.callbacks = None
        twin = BaseEstimator.__sklearn_clone__(bare)
        twin.pretrained, twin.callbacks = self.pretrained, user_callbacks.for_clone(self.callbacks)
        return twin

    def __getstate__(self) -> dict:
        state = super().__getstate__() | {"callbacks": user_callbacks.for_pickle(self.callbacks)}
        return state | {"tasks_": on_host(state["tasks_"])} if "tasks_" in state else state

    def _recipe(self) -> Recipe:
        """The chosen recipe, under whatever the user has set."""
        recipe = self._paper if self.recipe == "paper" else self._tuned or self._paper
        if self.optimizer not in ("auto", recipe.optimizer):  # the tuning suits one optimiser
            recipe = self._paper._replace(max_epochs=recipe.max_epochs)
        if self.pretrained is not None:
            recipe = recipe._replace(lr=self._paper.lr / _FINE_TUNING_SLOWDOWN)
        if user_callbacks.has_scheduler(self.callbacks):
            recipe = recipe._replace(schedule="constant")
        given = {name: getattr(self, name) for name in Recipe._fields}
        return recipe._replace(**{name: x for name, x in given.items() if x != "auto"})

    def _settings(self) -> Settings:
        recipe = self._recipe()
        lr, adapts_batch = float(recipe.lr), self.batch_size == "auto" and self.recipe != "paper"
        rates = {}
        if self.pretrained is not None:  # new layers need not be spared
            fresh = lr * min(self.head_lr_factor, _FINE_TUNING_SLOWDOWN)
            rates = {"output.*": lr * self.head_lr_factor, "heads.*": fresh, "extensions.*": fresh}
        shared = {f.name for f in fields(Settings)} & {f.name for f in fields(TrainingParameters)}
        given = {name: getattr(self, name) for name in shared}
        resolved: dict[str, Any] = {
            "name": type(self).__name__,
            "net_class": self._net_class,
            "batch_size": None if adapts_batch else int(recipe.batch_size),
            "max_auto_batch": recipe.batch_size,
            "lr": lr,
            "other_rates": rates,
            "device": resolve_device(self.device),
        }
        return Settings(**given | recipe._asdict() | resolved)

    def _architecture(self) -> dict[str, Any]:
        """The parameters that define the network."""
        others = {*(f.name for f in fields(TrainingParameters)), *self._task_params}
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in others}

    def _default_architecture(self) -> dict[str, Any]:
        """For older files and imports, which lack newer parameters."""
        names = self._architecture()
        return {f.name: f.default for f in fields(self) if f.name in names}

    def _with_architecture(self, architecture: Mapping[str, Any]) -> Self:
        twin, names = object.__new__(type(self)), self._architecture()
        twin.__dict__.update({name: x for name, x in vars(self).items() if name not in names})
        twin.__dict__.update(self._default_architecture() | dict(architecture))
        return twin
