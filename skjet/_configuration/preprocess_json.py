"""CMSSW's ``preprocess.json``: its groups and outputs, and the same file from a model."""

import math
import re
from collections.abc import Mapping
from typing import Any

from skjet._configuration import document
from skjet._configuration.inputs import AUTOMATIC, Group, Variable
from skjet._utils.chain import flatten_chain
from skjet._utils.limits import MAX_PARTICLES
from skjet.physics.features import Scaling

_UNBOUNDED = 1e32
_SCALING = ("median", "norm_factor", "lower_bound", "upper_bound")
_INFO = (*_SCALING, "replace_inf_value", "pad")
_LENGTHS = ("var_length", "min_length", "max_length")
CLASS_NAME = re.compile(r"label|prob|.*_is", re.IGNORECASE)
_REGRESSED = re.compile(r"mass|target|corr|^pt|res(o|p|$)|reg|output", re.IGNORECASE)


def read_groups(given: dict[str, Any]) -> list[Group]:
    names = document.names(given["input_names"], "input_names")
    document.mapping(given, "The file", ("input_names", "output_names", *names), names)
    return [_group(name, given[name]) for name in names]


def _group(name: str, given: Any) -> Group:
    given = document.mapping(given, name, ("var_names", "var_infos", *_LENGTHS), ["var_names"])
    infos = document.mapping(given.get("var_infos"), f"{name}.var_infos")
    lengths = {k: document.count(given[k], k, MAX_PARTICLES) for k in _LENGTHS if k in given}
    if set(lengths) not in (set(), {"var_length"}, {"min_length", "max_length"}):
        raise ValueError(f"{name} must have var_length, or else min_length and max_length.")
    variables = []
    for variable in document.names(given["var_names"], f"{name}.var_names"):
        where = f"{name}.var_infos.{variable}"
        info = document.mapping(infos.get(variable), where, _INFO, _SCALING)
        *scaling, other, pad = (document.number(info.get(k, 0), f"{where}.{k}") for k in _INFO)
        shift, scale, low, high = scaling
        low, high = (math.inf * x if abs(x) >= _UNBOUNDED else x for x in (low, high))
        variables.append(Variable(variable, Scaling(shift, scale, low, high), pad, other))
    length = lengths.get("var_length", lengths.get("max_length"))
    return Group(name, tuple(variables), length, min_length=lengths.get("min_length"))


def read_outputs(given: Any) -> tuple[list[str], list[str]]:
    """The classes and the regressed values that follow them, as far as their names tell."""
    if isinstance(given, dict):  # as weaver-core writes custom labels
        return [], list(document.mapping(given, "output_names"))
    names = document.names(given, "output_names")
    n_classes = len(names)
    while n_classes and _REGRESSED.search(x := names[n_classes - 1]) and not CLASS_NAME.match(x):
        n_classes -= 1
    n_classes *= n_classes > 1
    return names[:n_classes], names[n_classes:]


def entry_of(group: Group) -> dict[str, Any]:
    """A group as the file has it. An automatic scaling is left to :func:`preprocess_json`."""
    infos = {
        x.name: _info(Scaling() if x.scaling == AUTOMATIC else x.scaling)
        | {"replace_inf_value": x.replacement, "pad": x.pad}
        for x in group.variables
    }
    lengths: dict[str, Any] = {"var_length": group.length}
    if group.min_length:
        lengths = {"min_length": group.min_length, "max_length": group.length}
    return {"var_names": group.names, "var_infos": infos} | lengths


def _info(scaling: Any) -> dict[str, float]:
    bounded = (min(max(value, -_UNBOUNDED), _UNBOUNDED) for value in scaling)
    return dict(zip(_SCALING, bounded, strict=True))


def preprocess_json(model: Any) -> dict[str, Any] | None:
    """The file for a model or its featurizers, or None unless they came from a configuration."""
    steps = model if isinstance(model, list | tuple) else flatten_chain(model)
    featurizers = [step for step in steps if getattr(step, "configuration", None)]
    if not featurizers:
        return None
    entries = {}
    for step in featurizers:
        for name, entry in step.configuration["entries"].items():
            entries[name] = _as_now(entry, step)
    first = featurizers[0].configuration
    inputs = [name for name in first["input_names"] if name in entries]
    outputs = [*first["classes"], *first["targets"]]
    return {"output_names": outputs, "input_names": inputs} | {n: entries[n] for n in inputs}


def _as_now(entry: Mapping[str, Any], featurizer: Any) -> dict[str, Any]:
    """With the scaling and the length that the featurizer has been given since."""
    scalings, fields = featurizer.scaling_, featurizer._variables()
    infos = {
        name: info | (_info(scalings[fields[name]]) if name in fields else {})
        for name, info in entry["var_infos"].items()
    }
    length = featurizer.max_particles or MAX_PARTICLES
    lengths = {"var_length": length}
    if "min_length" in entry:
        lengths = {"min_length": min(entry["min_length"], length), "max_length": length}
    return {"var_names": list(entry["var_names"]), "var_infos": infos} | lengths
