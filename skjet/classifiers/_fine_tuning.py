"""Where a fine-tuned network starts from."""

import os
from typing import Any

import numpy as np
import torch

from skjet._utils.chain import flatten_chain
from skjet.nn.tagger import Tagger

# What changes how a network trains, but not the function that its weights compute.
_FREE = ("dropout",)


def starting_point(classifier: Any, warm: bool) -> Any:
    """The fitted classifier to take weights from, if any."""
    if not warm and classifier.pretrained is None:
        if classifier.freeze_backbone:
            raise ValueError("freeze_backbone would keep random weights. Set pretrained too.")
        return None
    source = classifier if warm else _resolve_source(classifier)
    _check_architecture(classifier, source)
    return source


def _resolve_source(classifier: Any) -> Any:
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
    if (source := flatten_chain(source)[-1]) is classifier:
        raise ValueError(
            "A model cannot be its own source. Use warm_start=True, or clone it first."
        )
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


def _check_architecture(classifier: Any, source: Any) -> None:
    """Adopting the source's silently would make a search over these parameters meaningless."""
    now, before = classifier._architecture(), source.architecture_
    changed = [n for n in now if n not in _FREE and not _same_value(now[n], before[n])]
    if changed:
        whose = "fitted" if source is classifier else "pretrained"
        settings = ", ".join(f"{name}={before[name]!r}" for name in changed)
        raise ValueError(
            f"Training goes on from the {whose} network, which has {settings}. Set that too."
        )


def check_functions(spec: dict, source: Any) -> None:
    if spec.get("functions") != source.input_spec_.get("functions"):
        raise ValueError(
            "Your own feature functions differ from those that the network was trained on. Reuse "
            "the transformers of its pipeline."
        )


def bare_copy(source: Any) -> Any:
    """A classifier with the source's network and none of its training parameters."""
    bare = type(source)(**source.architecture_)
    vars(bare).update({name: x for name, x in vars(source).items() if name.endswith("_")})
    return bare


def inherit_weights(module: Tagger, source: Any, classes: np.ndarray) -> None:
    """Copy all weights, and the output layer's too if the classes are the same."""
    state: dict[str, torch.Tensor] = source.module_.state_dict()
    if source.classes_.tolist() != classes.tolist():
        state |= module.output.state_dict(prefix="output.")
    module.load_state_dict(state)


def _same_value(a: Any, b: Any) -> bool:
    """Equality that does not tell lists, tuples, arrays and a lone item apart."""
    kinds = list | tuple | np.ndarray
    if not isinstance(a, kinds) and not isinstance(b, kinds):
        return bool(a == b)
    a, b = (x if isinstance(x, kinds) else [x] for x in (a, b))
    return len(a) == len(b) and all(map(_same_value, a, b))
