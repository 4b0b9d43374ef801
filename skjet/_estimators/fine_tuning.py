"""Where a fine-tuned network starts from."""

import os
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from skjet._estimators.examples import spread_out
from skjet._fitted.network import FittedNetwork
from skjet._fitted.reading import read_network
from skjet._training.data import InputRows
from skjet._weaver import PUBLISHED, published_network
from skjet.nn.tagger import Tagger
from skjet.tasks import RegressionTask, Task

_PROBING_JETS = 64
# These may differ: they change only the training, or are checked with the inputs.
_FREE = ("dropout", "stochastic_depth", "jet_features")


def named_network(source: str | os.PathLike, users: list[Any]) -> FittedNetwork | str:
    """A published or saved network, or else the name of what the file holds."""
    if isinstance(source, str) and source in PUBLISHED:
        return published_network(source)
    if not os.path.isfile(source):
        raise ValueError(
            f"pretrained={source!r} is neither a file from skjet.save nor one of {PUBLISHED}."
        )
    return read_network(source, users)


def check_architecture(now: Mapping[str, Any], before: Mapping[str, Any], whose: str) -> None:
    """Adopting the source's silently would make a search over these parameters meaningless."""
    names = [name for name in {**now, **before} if name not in _FREE]
    if changed := [name for name in names if not _same_value(now.get(name), before.get(name))]:
        settings = ", ".join(f"{name}={before.get(name)!r}" for name in changed)
        raise ValueError(
            f"Training goes on from the {whose} network, which has {settings}. Set that too."
        )


def inherit_weights(
    module: Tagger,
    main: Task,
    with_heads: Mapping[str, Task],
    source: FittedNetwork,
    inputs: InputRows,
) -> None:
    """Copy all weights, and those of each output that goes on with the same task."""
    continued = {0: source.task} if _continues(main, source.task) else {}
    renamed: dict[str, str | None] = {} if continued else {"output.": None}
    for place, (name, earlier) in enumerate(source.tasks.items()):
        task = with_heads.get(name)
        renamed[f"heads.{place}."] = None
        if task is not None and _continues(task, earlier, "target", "head", "collection"):
            renamed[f"heads.{place}."] = f"heads.{(head := list(with_heads).index(name))}."
            continued[1 + head] = earlier
    state = module.state_dict()
    for name, weight in source.weights.items():
        prefix = next((prefix for prefix in renamed if name.startswith(prefix)), "")
        if (new := renamed.get(prefix, "")) is not None:
            state[new + name.removeprefix(prefix)] = weight
    module.load_state_dict(state)
    for place, earlier in continued.items():
        task = [main, *with_heads.values()][place]
        if isinstance(task, RegressionTask) and earlier.is_unscaled and not task.is_unscaled:
            _scale_output(module, place, task, inputs)


@torch.no_grad()
def _scale_output(module: Tagger, place: int, task: RegressionTask, inputs: InputRows) -> None:
    """An imported regression does not say what it predicts, but its values on these jets do."""
    few = spread_out(inputs, _PROBING_JETS)
    outputs = module.eval()(few.inputs.take(few.rows, torch.device("cpu")))
    layer = cast(nn.Linear, [module, *module.heads][place].output)
    task.take_over(layer, outputs[place] if module.heads else outputs)


def _continues(task: Task, earlier: Any, *params: str) -> bool:
    if type(task) is not type(earlier):
        return False
    same = all(_same_value(getattr(task, n, None), getattr(earlier, n, None)) for n in params)
    return same and task.continue_from(earlier)


def _same_value(a: Any, b: Any) -> bool:
    """Equality that does not tell lists, tuples, arrays and a lone item apart."""
    kinds = list | tuple | np.ndarray
    if not isinstance(a, kinds) and not isinstance(b, kinds):
        return bool(a == b)
    a, b = (x if isinstance(x, kinds) else [x] for x in (a, b))
    return len(a) == len(b) and all(map(_same_value, a, b))
