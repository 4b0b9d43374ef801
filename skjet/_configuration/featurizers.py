"""A featurizer for each collection of a configuration, which remembers how its jets are read."""

import hashlib
from collections.abc import Mapping
from typing import Any

from skjet._configuration.contents import Contents
from skjet._configuration.inputs import Group
from skjet._configuration.preprocess_json import entry_of
from skjet._expressions import Expression
from skjet._expressions.definitions import needed_for
from skjet._jets.fields import canonical_name
from skjet._jets.schema import INPUT_POSITION
from skjet.physics.features import FEATURE_SETS, RELATIVE_ANGLES, VARIABLES
from skjet.preprocessing import JetConstituentFeaturizer

_TAKEN = {*VARIABLES, *FEATURE_SETS, INPUT_POSITION}
_ANGLES = {spelling for spellings in RELATIVE_ANGLES.values() for spelling in spellings}


def field_of(variable: str) -> str:
    """A name under which no reader gives anything else, such as ``dz`` in other units."""
    is_plain = "_" not in variable or variable in _TAKEN or canonical_name(variable) != variable
    if is_plain or variable.lower().replace("_", "") in _ANGLES or not variable.isidentifier():
        return "variable_" + "".join(c if c.isalnum() else "_" for c in variable)
    return variable


def featurizer_of(
    collection: str, groups: Mapping[str, Group], contents: Contents
) -> JetConstituentFeaturizer:
    taken = [x for role, group in groups.items() if role != "mask" for x in group.variables]
    by_field = {field_of(x.name): x for x in taken}
    if len(by_field) < len({x.name for x in taken}):
        raise ValueError(f"Two variables of {groups['features'].name!r} have too similar names.")
    fields = {role: list(map(field_of, group.names)) for role, group in groups.items()}
    features: list[Any] = []
    for place, field in enumerate(fields["features"]):
        if field in features:
            features.append((f"{field} ({place})", field))
            by_field[features[-1][0]] = by_field[field]
        else:
            features.append(field)
    return JetConstituentFeaturizer(
        features,
        groups["features"].length,
        {
            f: x.scaling if isinstance(x.scaling, str) else tuple(x.scaling)
            for f, x in by_field.items()
        },
        jet_axis=None,
        collection=collection,
        order=None,
        points=fields.get("points"),
        vectors=fields.get("vectors"),
        non_finite={f: x.replacement for f, x in by_field.items()} if contents.is_json else "zero",
        configuration=_remembered(groups, list(dict.fromkeys(x.name for x in taken)), contents),
    )


def _remembered(
    groups: Mapping[str, Group], names: list[str], contents: Contents
) -> dict[str, Any]:
    """Plain values. Model files fix these keys."""
    definitions, mask = contents.definitions, groups["mask"].names[0] if "mask" in groups else None
    per_jet = [name for group in contents.groups if not group.length for name in group.names]
    inputs = needed_for([*names, *filter(None, [mask])], definitions)
    others = needed_for([*per_jet, *contents.classes, *contents.targets], definitions)
    return {
        "variables": {name: field_of(name) for name in names},
        "digests": {field_of(n): _digest(n, definitions) for n in names if n in definitions},
        "mask": mask,
        "length": groups["features"].length,
        "wrapped": [name for group in groups.values() if group.wraps for name in group.names],
        "new_variables": {n: definitions[n].text for n in inputs if n in definitions},
        "other_variables": {n: definitions[n].text for n in others if n in definitions},
        "groups": {role: group.name for role, group in groups.items()},
        "entries": {group.name: entry_of(group) for group in groups.values()},
        "input_names": [group.name for group in contents.groups],
        "classes": list(contents.classes),
        "targets": list(contents.targets),
        "tree": contents.tree,
        "branch_magic": contents.branch_magic,
        "file_magic": contents.file_magic,
    }


def _digest(name: str, definitions: Mapping[str, Expression]) -> str:
    texts = [definitions[n].text for n in needed_for([name], definitions) if n in definitions]
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
