"""Where a fine-tuned network starts from."""

import os
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skjet.nn.tagger import Tagger

# What changes how a network trains, but not the function that its weights compute.
_FREE = ("dropout",)


def resolve_source(classifier: Any) -> Any:
    """The fitted classifier that ``classifier.pretrained`` names."""
    # Both packages build classifiers, so they can only be imported once those exist.
    from skjet._model_file import load
    from skjet.pretrained import PUBLISHED, fetch_pretrained

    source = classifier.pretrained
    if isinstance(source, str) and source in PUBLISHED:
        source = fetch_pretrained(source)
    elif isinstance(source, str | os.PathLike):
        if not os.path.isfile(source):
            raise ValueError(
                f"pretrained={source!r} is neither a file from skjet.save nor one of {PUBLISHED}."
            )
        source = load(source)
    while isinstance(source, Pipeline | FrozenEstimator):
        source = source[-1] if isinstance(source, Pipeline) else source.estimator
    if getattr(type(source), "_build_backbone", None) is not type(classifier)._build_backbone:
        raise ValueError(
            f"{type(classifier).__name__} cannot start from a {type(source).__name__}. Use a "
            "classifier of the same kind as the pretrained one."
        )
    if not source.__sklearn_is_fitted__():
        raise ValueError(
            "The pretrained estimator is not fitted. A search clones the values in its grid: list "
            "paths from skjet.save there, or wrap each model in sklearn.frozen.FrozenEstimator."
        )
    return source


def inherited_architecture(classifier: Any, source: Any) -> dict[str, Any]:
    """The source's architecture. The user's parameters must be at their defaults or equal it."""
    defaults = {field.name: field.default for field in fields(classifier)}
    own = classifier._architecture()
    for name, value in own.items():
        allowed = defaults[name], source.architecture_[name]
        if name not in _FREE and not any(same_value(value, other) for other in allowed):
            raise ValueError(
                f"{name}={value!r}, but the pretrained network has {name}={allowed[1]!r}. "
                "Fine-tuning keeps the architecture; leave the parameter at its default."
            )
    return source.architecture_ | {name: own[name] for name in _FREE if name in own}


def inherit_weights(module: Tagger, source: Any, classes: np.ndarray) -> None:
    """Copy all weights, and the output layer's too if the classes are the same."""
    state: dict[str, torch.Tensor] = source.module_.state_dict()
    if source.classes_.tolist() != classes.tolist():
        state |= module.output.state_dict(prefix="output.")
    module.load_state_dict(state)


def changed_parameters(now: dict[str, Any], before: dict[str, Any]) -> list[str]:
    return [name for name in now if name not in _FREE and not same_value(now[name], before[name])]


def same_value(a: Any, b: Any) -> bool:
    """Equality that does not tell lists, tuples and arrays apart."""
    if all(isinstance(x, list | tuple | np.ndarray) for x in (a, b)):
        return len(a) == len(b) and all(map(same_value, a, b))
    return np.ndim(a == b) == 0 and bool(a == b)
