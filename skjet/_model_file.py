"""The model file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skjet import augment, classifiers, meta, preprocessing, regressors
from skjet._archive import file
from skjet._archive.codec import Codec, NotStorableError
from skjet._estimators.base import NetworkEstimator
from skjet._fitted.inputs import InputSpec
from skjet._fitted.reading import (
    FORMAT,
    FORMAT_VERSION,
    TASKS,
    TORCH_OPTIMIZERS,
    USERS,
    read_model,
    users_name,
)
from skjet._utils.chain import flatten_chain, winner_of
from skjet._utils.sklearn_private import BaseSearchCV
from skjet._version import __version__
from skjet.tasks import Task

_PACKAGES = (augment, classifiers, regressors, meta, preprocessing)
_OWN = {name: getattr(m, name) for m in _PACKAGES for name in m.__all__} | TASKS
del _OWN["Positions"]  # not an estimator
_ESTIMATORS = _OWN | {"Pipeline": Pipeline, "FrozenEstimator": FrozenEstimator}


def save(estimator: BaseEstimator, path: str | os.PathLike) -> None:
    """Write a fitted pipeline, or one of its steps, to a file that later versions will open.

    The file is safetensors with a JSON header. It is replaced atomically, and holds no code: a
    pipeline with functions or callbacks among its parameters is refused before anything is written.
    A search is saved as its best estimator, unless its best score is NaN.
    """
    if isinstance(estimator, str | os.PathLike):
        raise TypeError("The estimator comes first: save(estimator, path).")
    codec = _Writer()
    document = {"skjet": __version__, "estimator": codec.encode(estimator, "model")}
    _check_usable(estimator)
    file.write(Path(path), FORMAT, FORMAT_VERSION, document, codec.tensors)


def load(path: str | os.PathLike, *, trusted: Iterable[Any] = ()) -> Any:
    """Open a file from :func:`save`, on any machine. Nothing in it is unpickled or run.

    Parameters
    ----------
    path : path
    trusted : list of classes, default=()
        Your own modules, tasks and augmentations that the model uses. The file holds only their
        names, and nothing is imported by name.
    """
    classes = _ESTIMATORS | {users_name(value): value for value in trusted}

    def find(name: str) -> Any:
        if name in classes:
            return classes[name]
        if (own := name.removeprefix(USERS)) != name:
            raise ValueError(
                f"{path} uses {own}, which is not part of skjet. Import it, and if you trust the "
                f"file to call it, pass it: load(path, trusted=[{own}])."
            )
        raise ValueError(f"{path} holds a {name!r}, which this skjet does not know. Upgrade it.")

    return read_model(path, find)


def _check_usable(estimator: Any) -> None:
    """A refit that failed halfway must not replace a good file."""
    estimator = _without_search(estimator)
    steps = (
        [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    )
    featurizers = {}
    for step in steps:
        if isinstance(step, BaseEstimator):
            check_is_fitted(step)
        if hasattr(step, "estimator_"):
            _check_usable(step.estimator_)
        if isinstance(step, preprocessing.JetConstituentFeaturizer):
            featurizers[step.collection] = step
        if isinstance(step, NetworkEstimator) and not step.input_spec_.image:
            for collection in featurizers.keys() & step.input_spec_.features.keys():
                _check_featurizer(featurizers[collection], step.input_spec_)


def _check_featurizer(featurizer: preprocessing.JetConstituentFeaturizer, spec: InputSpec) -> None:
    columns = {spec.axis_columns.get(featurizer.collection), featurizer._axis_columns()} - {None}
    if featurizer._description() != spec.features[featurizer.collection] or len(columns) > 1:
        raise ValueError(
            "The pipeline's featurizer no longer gives the features that its network was "
            "trained on. Fit the pipeline again before saving it."
        )


def _without_search(value: Any) -> Any:
    if not isinstance(value, BaseSearchCV):
        return value
    return winner_of(value) if hasattr(value, "best_estimator_") else value.estimator


class _Writer(Codec):
    def __init__(self) -> None:
        super().__init__()
        self._stored: dict[tuple, Any] = {}

    def encode(self, value: Any, where: str) -> Any:
        if not isinstance(value, torch.Tensor):
            return super().encode(value, where)
        # An imported model shares its weights with its own ``pretrained``.
        key = value.data_ptr(), value.shape, value.dtype
        if key not in self._stored:
            self._stored[key] = super().encode(value, where)
        return self._stored[key]

    def encode_object(self, value: Any, where: str) -> Any:
        if any(value is optimizer for optimizer in TORCH_OPTIMIZERS.values()):
            return {"optimizer": value.__name__}
        if where.endswith("/module") and getattr(value, "__name__", "").isidentifier():
            return {"code": value.__qualname__}
        value = _without_search(value)
        name = type(value).__name__
        if isinstance(value, Task | augment.Augmentation) and _OWN.get(name) is not type(value):
            name = users_name(type(value))
        elif _ESTIMATORS.get(name) is not type(value):
            raise NotStorableError(f"Cannot save {value!r} at {where}. {_cure(value, where)}")
        params = value.get_params(deep=False)
        params.pop("memory", None)  # a cache of pickles, on this machine only
        params |= dict.fromkeys(getattr(value, "_unsaved_params", ()))
        if hasattr(source := flatten_chain(params.get("pretrained"))[-1], "architecture_"):
            params["pretrained"] = source._bare_copy()
        state = value._fitted_state() if hasattr(type(value), "_fitted_state") else {}
        encoded = [self.encode(params, where), self.encode(state, where)]
        return {"estimator": [name, *encoded]}


def _cure(value: Any, where: str) -> str:
    defaults = {"callbacks": None, "augment": None, "schedule": "constant", "optimizer": "adamw"}
    for name, default in defaults.items():
        if f"/{name}" in where:
            return (
                f"Only training uses it, so first call set_params({name}={default!r}) on the step."
            )
    if "/module__" in where:
        return "A model file holds no code. Give your module a name or a number to choose it by."
    if isinstance(value, BaseEstimator):
        return "A model file holds skjet's own estimators. Use joblib.dump for others."
    return (
        "A model file holds no code, such as a function or lambda. Write the feature as an "
        "expression, such as 'd0 / d0err', or use joblib.dump."
    )
