"""The groups of inputs, and the collections that they form by their names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from skjet._configuration import document
from skjet._jets.flat import COLLECTION
from skjet._utils.limits import MAX_PARTICLES
from skjet.physics import P4
from skjet.physics.features import CLIP, Scaling

ROLES = ("points", "features", "vectors", "mask")
#: The scaling of a variable whose centre is to be found in the data.
AUTOMATIC = "weaver"
MAX_VARIABLES = 2000
_PARAMETERS = ("center", "scale", "min", "max", "pad_value")


@dataclass(frozen=True)
class Variable:
    name: str
    scaling: Scaling | str
    pad: float = 0.0
    #: What CMSSW puts for a value that is not finite.
    replacement: float = 0.0


@dataclass(frozen=True)
class Group:
    name: str
    variables: tuple[Variable, ...]
    #: None for variables of the whole jet.
    length: int | None
    wraps: bool = False
    #: Where CMSSW pads to no more than it must.
    min_length: int | None = None

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]


def read_groups(inputs: Any, preprocess: Any) -> list[Group]:
    """From the sections of a YAML file."""
    preprocess = document.mapping(preprocess, "preprocess", ("method", "data_fraction", "params"))
    method = document.text(preprocess.get("method", "manual"), "preprocess.method").lower()
    is_automatic = method.startswith("auto")
    if not is_automatic:
        document.choice(method, "preprocess.method", "manual", "auto")
    found = preprocess.get("params")
    found = None if found is None else document.mapping(found, "preprocess.params")
    groups = []
    for name, given in document.mapping(inputs, "inputs").items():
        where = f"inputs.{name}"
        given = document.mapping(given, where, ("length", "pad_mode", "vars"), ["vars"])
        variables = []
        for item in document.sequence(given["vars"], f"{where}.vars"):
            first, *values = item if isinstance(item, list) and item else [item]
            variable = document.text(first, f"A variable of {where}")
            if len(values) > len(_PARAMETERS):
                raise ValueError(f"{variable!r} may be followed by {list(_PARAMETERS)} only.")
            if found is None:
                parameters = {"center": "auto" if is_automatic else None}
                parameters |= dict(zip(_PARAMETERS, values, strict=False))
            else:  # as in weaver-core, these replace what the group says
                keys = (*_PARAMETERS, "length", "pad_mode")
                parameters = document.mapping(found.get(variable), f"params.{variable}", keys)
                given |= {key: parameters.get(key) for key in ("length", "pad_mode")}
            variables.append(_variable(variable, parameters))
        length, mode = given.get("length"), given.get("pad_mode") or "constant"
        if length is not None:
            length = document.count(length, f"{where}.length", MAX_PARTICLES)
        wraps = document.choice(mode, f"{where}.pad_mode", "constant", "wrap") == "wrap"
        groups.append(Group(name, tuple(variables), length, wraps))
    return groups


def _variable(name: str, given: Mapping[str, Any]) -> Variable:
    defaults = {"scale": 1, "min": -CLIP, "max": CLIP, "pad_value": 0}
    centre = given.get("center")
    used = ["pad_value"] if centre is None else defaults
    *rest, pad = (document.number(given.get(k, defaults[k]), f"The {k} of {name!r}") for k in used)
    if centre is None or (centre == "auto" and name.endswith("_mask")):
        return Variable(name, Scaling(), pad)
    if centre != "auto":
        centre = document.number(centre, f"The center of {name!r}")
        return Variable(name, Scaling(centre, *rest), pad)
    if rest[1:] != [-CLIP, CLIP]:
        raise ValueError(
            f"{name!r} has an automatic center and bounds of its own. Give it a center and a "
            "scale, or read the .auto.yaml."
        )
    return Variable(name, AUTOMATIC, pad)


def collections_of(groups: list[Group]) -> dict[str, dict[str, Group]]:
    """Each collection's groups by their role. The first collection is the constituents."""
    if sum(len(group.variables) for group in groups) > MAX_VARIABLES:
        raise ValueError(f"Its inputs have more than the limit of {MAX_VARIABLES} variables.")
    if empty := [group.name for group in groups if not group.variables]:
        raise ValueError(f"The groups {empty} have no variables.")
    found: dict[str, dict[str, Group]] = {}
    for group in [group for group in groups if group.length]:
        prefix, _, role = group.name.rpartition("_")
        prefix, role = (prefix, role) if role in ROLES else (group.name, "features")
        if found.setdefault(prefix, {}).setdefault(role, group) is not group:
            raise ValueError(f"Two groups hold the {role} of {prefix!r}. Rename {group.name!r}.")
    if not found:
        raise ValueError("No group of its inputs has a length, so the jets have no particles.")
    for prefix, roles in found.items():
        _check(prefix, roles)
    names = [COLLECTION, *list(found)[1:]]
    if "" in names or COLLECTION in names[1:]:
        raise ValueError(f"Only the first collection may have no prefix, or {COLLECTION!r}.")
    return dict(zip(names, found.values(), strict=True))


def _check(prefix: str, roles: dict[str, Group]) -> None:
    names = [group.name for group in roles.values()]
    if "features" not in roles:
        raise ValueError(f"The groups {names} have no {prefix}_features beside them.")
    if len({group.length for group in roles.values()}) > 1:
        raise ValueError(f"The groups {names} describe the same particles, but differ in length.")
    for role, size in (("vectors", len(P4)), ("mask", 1)):
        if role in roles and len(roles[role].variables) != size:
            raise ValueError(f"{roles[role].name!r} must have {size} variable{'s' * (size > 1)}.")
    for variable in roles["mask"].variables if "mask" in roles else ():
        scaling = variable.scaling
        shift, scale, low, high = Scaling() if isinstance(scaling, str) else scaling
        if (shift, scale, variable.pad) != (0, 1, 0) or low > 0 or high < 1 or roles["mask"].wraps:
            raise ValueError(f"The mask {variable.name!r} must be unscaled, and padded with 0.")
    seen: dict[str, tuple] = {}
    for variable in [variable for group in roles.values() for variable in group.variables]:
        treatment = variable.scaling, variable.replacement
        if seen.setdefault(variable.name, treatment) != treatment:
            raise ValueError(f"{variable.name!r} is scaled in two ways among {names}.")
