"""All that a configuration says, checked."""

import re
from dataclasses import dataclass, field
from typing import Any, Self

from skjet._configuration import document, inputs, preprocess_json, reweighting
from skjet._configuration.inputs import Group
from skjet._configuration.reweighting import BASE, Reweighting
from skjet._expressions import Expression, is_expression
from skjet._expressions.definitions import resolve

#: The variables that stand for parts of the configuration.
SELECTION, TEST_SELECTION, WEIGHT = "_selection_", "_test_time_selection_", "_weight_"
_KEYS = (
    *("treename", "branch_magic", "file_magic", "selection", "test_time_selection", "preprocess"),
    *("new_variables", "inputs", "labels", "observers", "monitor_variables", "weights"),
    "bucketing",  # an order of batches by size, which packed batches do not need
)
_MAX_REPEATS = 4  # in a pattern; a search can take the path's length to that power
_MAX_PATTERN = 200


@dataclass(frozen=True)
class Contents:
    groups: list[Group]
    classes: list[str]
    targets: list[str]
    is_json: bool = False
    definitions: dict[str, Expression] = field(default_factory=dict)
    observers: list[str] = field(default_factory=list)
    monitored: list[str] = field(default_factory=list)
    reweighting: Reweighting | None = None
    tree: str | None = None
    branch_magic: dict[str, str] = field(default_factory=dict)
    file_magic: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def of_json(cls, given: dict[str, Any]) -> Self:
        document.mapping(given, "The file", required=["input_names"])
        outputs = preprocess_json.read_outputs(given.get("output_names", []))
        return cls(preprocess_json.read_groups(given), *outputs, is_json=True)

    @classmethod
    def of_yaml(cls, given: dict[str, Any]) -> Self:
        document.mapping(given, "The file", _KEYS, ["inputs"])
        texts = _texts(given.get("new_variables", {}), "new_variables")
        for name, key in ((SELECTION, "selection"), (TEST_SELECTION, "test_time_selection")):
            if text := given.get(key) or given.get("selection"):
                texts[name] = document.text(text, key)
        classes, targets = _labels(given.get("labels"))
        texts |= {name: f"({name})" for name in classes if is_expression(name)} | targets
        weights, balance = _weights(given.get("weights"))
        texts |= weights
        if len(texts) > inputs.MAX_VARIABLES:
            raise ValueError(f"It defines more than the limit of {inputs.MAX_VARIABLES} variables.")
        tree = given.get("treename")
        return cls(
            inputs.read_groups(given["inputs"], given.get("preprocess", {})),
            classes,
            list(targets),
            definitions=resolve(texts),
            observers=document.names(given.get("observers", []), "observers"),
            monitored=document.names(given.get("monitor_variables", []), "monitor_variables"),
            reweighting=balance,
            tree=None if tree is None else document.text(tree, "treename"),
            branch_magic=_texts(given.get("branch_magic", {}), "branch_magic"),
            file_magic=_file_magic(given.get("file_magic", {})),
        )


def _texts(given: Any, where: str) -> dict[str, str]:
    found = document.mapping(given, where)
    return {name: document.text(text, f"{where}.{name}") for name, text in found.items()}


def _labels(given: Any) -> tuple[list[str], dict[str, str]]:
    """The classes of simple labels, and the definitions of custom ones."""
    if given is None:
        return [], {}
    given = document.mapping(given, "labels", ("type", "value"), ("type", "value"))
    if document.choice(given["type"], "labels.type", "simple", "custom") == "custom":
        return [], _texts(given["value"], "labels.value")
    classes = document.names(given["value"], "labels.value")
    if len(set(classes)) < len(classes):
        raise ValueError("labels.value lists a class twice.")
    return classes, {}


def _weights(given: Any) -> tuple[dict[str, str], Reweighting | None]:
    if given is None:
        return {}, None
    key = "use_precomputed_weights"
    given = document.mapping(given, "weights", reweighting.KEYS, [key])
    if document.choice(given[key], key, True, False):
        return {
            WEIGHT: "*".join(document.names(given.get("weight_branches"), "weight_branches"))
        }, None
    base = given.get("reweight_basewgt")
    return {BASE: document.text(base, "reweight_basewgt")} if base else {}, Reweighting.read(given)


def _file_magic(given: Any) -> dict[str, dict[str, float]]:
    found = {}
    for name, patterns in document.mapping(given, "file_magic").items():
        where = f"file_magic.{name}"
        values = document.mapping(patterns, where).items()
        found[name] = {_pattern(text, where): document.number(x, where) for text, x in values}
    return found


def _pattern(text: str, where: str) -> str:
    """A regular expression that cannot take long."""
    repeats = len(re.findall(r"[*+{?]|\|(?=[^()]*\))[^()]*", text))
    if len(text) > _MAX_PATTERN or repeats > _MAX_REPEATS or re.search(r"\)[*+{]|\(\?[^:]", text):
        raise ValueError(
            f"The pattern {text[:_MAX_PATTERN]!r} of {where} is past the limit of {_MAX_PATTERN} "
            f"characters and {_MAX_REPEATS} repeats, none of them of a group. Simplify it."
        )
    try:
        re.compile(text)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{text!r} in {where} is not a regular expression: {error}.") from None
    return text
