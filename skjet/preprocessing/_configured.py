"""The check that jets hold a configuration's variables, and not others of the same names."""

from collections.abc import Mapping
from typing import Any

from skjet._jets import FlatJets

_CURE = "Read them with read_jets(..., inputs_of=model), or with the configuration's read_jets."


def check_variables(jets: FlatJets, collection: str, configuration: Mapping[str, Any]) -> None:
    opened = jets.collections.get(collection)
    fields = opened.fields if opened else getattr(jets.per_jet.get(collection), "fields", ())
    if lacking := [name for name, x in configuration["variables"].items() if x not in fields]:
        raise ValueError(
            f"The model takes the variables of a configuration, and these jets lack {lacking}. "
            f"{_CURE}"
        )
    found, expected = dict(opened.schema.definitions if opened else ()), configuration["digests"]
    if other := [name for name in expected if found.get(name, expected[name]) != expected[name]]:
        raise ValueError(f"These jets have {other} as another configuration defines them. {_CURE}")
