"""The model file."""

import os
from pathlib import Path
from typing import Any

import torch
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skjet import classifiers, meta, preprocessing
from skjet._archive import file
from skjet._archive.codec import Codec, NotStorableError
from skjet._utils.chain import flatten_chain, winner_of
from skjet._version import __version__
from skjet.classifiers._fine_tuning import bare_copy

FORMAT = "skjet model"
FORMAT_VERSION = 1

_OWN = {name: getattr(m, name) for m in (classifiers, meta, preprocessing) for name in m.__all__}
_ESTIMATORS = _OWN | {"Pipeline": Pipeline, "FrozenEstimator": FrozenEstimator}
_TORCH_OPTIMIZERS = {
    name: value
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and issubclass(value, torch.optim.Optimizer)
}


def save(estimator: BaseEstimator, path: str | os.PathLike) -> None:
    """Write a fitted pipeline, or one of its steps, to a file that later versions will open.

    The file is safetensors with a JSON header. It is replaced atomically, and holds no code: a
    pipeline with functions or callbacks among its parameters is refused before anything is written.
    A search is saved as its best estimator, unless its best score is NaN.
    """
    if isinstance(estimator, str | os.PathLike):
        raise TypeError("The estimator comes first: save(estimator, path).")
    codec = _ModelCodec()
    document = {"skjet": __version__, "estimator": codec.encode(estimator, "model")}
    _check_usable(estimator)
    file.write(Path(path), FORMAT, FORMAT_VERSION, document, codec.tensors)


def load(path: str | os.PathLike) -> Any:
    """Open a file from :func:`save`, on any machine. Nothing in it is unpickled or run."""
    document, tensors = file.read(Path(path), FORMAT, FORMAT_VERSION)
    return _ModelCodec(tensors).decode(document["estimator"])


def _check_usable(estimator: Any) -> None:
    """A refit that failed halfway must not replace a good file."""
    estimator = _without_search(estimator)
    steps = (
        [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    )
    features = None
    for step in steps:
        if isinstance(step, BaseEstimator):
            check_is_fitted(step)
        if hasattr(step, "estimator_"):
            _check_usable(step.estimator_)
        if isinstance(step, preprocessing.JetConstituentFeaturizer):
            features = step._description()
        if features and features != getattr(step, "input_spec_", {}).get("features", features):
            raise ValueError(
                "The pipeline's featurizer no longer gives the features that its network was "
                "trained on. Fit the pipeline again before saving it."
            )


def _without_search(value: Any) -> Any:
    if not isinstance(value, BaseSearchCV):
        return value
    return winner_of(value) if hasattr(value, "best_estimator_") else value.estimator


class _ModelCodec(Codec):
    def __init__(self, tensors: dict[str, torch.Tensor] | None = None) -> None:
        super().__init__(tensors)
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
        if any(value is optimizer for optimizer in _TORCH_OPTIMIZERS.values()):
            return {"optimizer": value.__name__}
        value = _without_search(value)
        name = type(value).__name__
        if _ESTIMATORS.get(name) is not type(value):
            raise NotStorableError(f"Cannot save {value!r} at {where}. {_cure(value, where)}")
        params = value.get_params(deep=False)
        params.pop("memory", None)  # a cache of pickles, on this machine only
        params |= dict.fromkeys(getattr(value, "_unsaved_params", ()))
        if hasattr(source := flatten_chain(params.get("pretrained"))[-1], "architecture_"):
            params["pretrained"] = bare_copy(source)
        state = value._fitted_state() if name in _OWN else {}
        encoded = [self.encode(params, where), self.encode(state, where)]
        return {"estimator": [name, *encoded]}

    def decode_object(self, kind: str, content: Any) -> Any:
        if kind == "optimizer" and content in _TORCH_OPTIMIZERS:
            return _TORCH_OPTIMIZERS[content]
        if kind != "estimator":
            return super().decode_object(kind, content)
        name, params, state = self.decode(content)
        if name not in _ESTIMATORS:
            return super().decode_object(name, content)
        known = set(_ESTIMATORS[name]._get_param_names()) - {"memory"}
        if unknown := sorted(set(params) - known):
            raise ValueError(f"The file's {name} has the parameters {unknown}. Upgrade skjet.")
        estimator = _ESTIMATORS[name](**params)
        if state:
            estimator._restore(state)
        return estimator


def _cure(value: Any, where: str) -> str:
    for name, default in (("callbacks", None), ("schedule", "constant"), ("optimizer", "adamw")):
        if f"/{name}" in where:
            return (
                f"Only training uses it, so first call set_params({name}={default!r}) on the step."
            )
    if isinstance(value, BaseEstimator):
        return "A model file holds skjet's own estimators. Use joblib.dump for others."
    return (
        "A model file holds no code, such as a function or lambda. Store the feature as a field "
        "of the jets and list its name, or use joblib.dump."
    )
