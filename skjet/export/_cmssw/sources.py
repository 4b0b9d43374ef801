"""Which of the producer's variables stand behind each input of a model, and the JSON for them."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from skjet._configuration.inputs import Group, Variable
from skjet._configuration.preprocess_json import entry_of, preprocess_json
from skjet._expressions import Expression
from skjet._jets.fields import canonical_name
from skjet._jets.flat import COLLECTION
from skjet._utils.limits import MAX_PARTICLES
from skjet.export._cmssw import producer
from skjet.export._cmssw.producer import CANDIDATES, SUPPLIED, VERTICES
from skjet.physics.features import Scaling
from skjet.preprocessing import JetConstituentFeaturizer

_KINDS = {COLLECTION: CANDIDATES} | dict.fromkeys(("sv", "svs", "vertices"), VERTICES)
_ALL_ONES = re.compile(r"(\w+\.)?ones_like\(\w+\)")
JET_GROUP = "jet_features"


@dataclass
class Source:
    """Of one collection, or of the jets' own fields."""

    #: The entries of the JSON, by the names of the model's inputs.
    groups: dict[str, dict[str, Any]]
    #: Each field, in the producer's variables.
    formulas: dict[str, Expression]
    mask: str | None = None
    #: The kind of object whose four-momenta are rebuilt, if they are.
    momenta: str | None = None
    #: Whether the producer does the featurizer's scaling.
    is_scaled: bool = False

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(n for group in self.groups.values() for n in group["var_names"]))


class Mapped:
    """The user's ``variables``, and which of them have been of use."""

    def __init__(self, variables: Mapping[str, str] | None) -> None:
        self.given, self.used = dict(variables or {}), set[str]()
        if not all(isinstance(x, str) for item in self.given.items() for x in item):
            raise TypeError("variables must map names to the producer's names or to expressions.")
        #: The formulas of fields that stand in for features.
        self.stand_ins: dict[str, str] = {}

    def get(self, collection: str | None, name: str) -> str | None:
        """Under ``collection.name``, or under the name alone if it is not another collection's."""
        for key, text in self.given.items():
            if key == f"{collection}.{name}" or (
                canonical_name(key) == canonical_name(name) and _may_serve(text, collection)
            ):
                self.used.add(key)
                return text
        return self.stand_ins.get(name)

    def check_all_used(self) -> None:
        if unused := sorted(self.given.keys() - self.used):
            raise ValueError(
                f"variables has {unused}, which are no features or fields of this model. Those of "
                "another collection than the constituents are written as 'sv.mass'."
            )


def _kind_of(collection: str | None) -> str | None:
    return _KINDS.get((collection or "").lower())


def _may_serve(text: str, collection: str | None) -> bool:
    stock = SUPPLIED.intersection(Expression(text).names)
    if collection is None:
        return True
    kind = _kind_of(collection)
    return all(kind and name.startswith(kind) for name in stock) if stock else kind == CANDIDATES


def with_stand_ins(step: JetConstituentFeaturizer, mapped: Mapped, fields: Any) -> tuple[Any, list]:
    """The featurizer with its mapped features taken from new fields, and the names of those."""
    features, new = [], []
    for name, formula in step._formulas().items():
        is_field = formula is None and canonical_name(name) in fields
        if not is_field and (text := mapped.get(step.collection, name)):
            new.append(formula := f"stand_in_{len(mapped.stand_ins)}")
            mapped.stand_ins[formula] = text
        features.append((name, formula) if formula else name)
    if new:
        scaling = {name: tuple(x) for name, x in step.scaling_.items()}
        step = copy.copy(step).set_params(features=features, scaling=scaling)
    return step, new


def check_not_redefined(step: JetConstituentFeaturizer, mapped: Mapped) -> None:
    """A configuration may give one of the producer's names a formula of its own."""
    described: Any = step.configuration or {}
    mask, texts = described.get("mask"), described.get("new_variables", {})
    for name in [*step._variables(), mask]:
        given = name and mapped.get(step.collection, name)
        if name == mask and given and not given.isidentifier():
            raise ValueError(f"The mask must be a variable of the producer; got {given!r}.")
        if name in SUPPLIED and name in texts and not (given or _ALL_ONES.fullmatch(texts[name])):
            raise ValueError(
                f"The configuration defines {name} as {texts[name]!r}, but CMSSW's producer has "
                f"its own. Say what equals yours, with variables={{{name!r}: the producer's name, "
                "or for a feature an expression of such}."
            )


def configured(step: JetConstituentFeaturizer, mapped: Mapped) -> Source | None:
    """The groups of the featurizer's configuration, unless it has been changed beyond them."""
    fields = step._variables()
    used = {formula or name for name, formula in step._all_formulas().items()}
    if not fields or used != set(fields.values()) or step.order is not None:
        return None
    description: Any = preprocess_json([step])
    groups = {name: description[name] for name in description["input_names"]}
    names = {n: mapped.get(step.collection, n) for x in groups.values() for n in x["var_names"]}
    if not all(name.isidentifier() for name in filter(None, names.values())):
        return None
    if not _is_from_json(step):
        _refuse([n for n, new in names.items() if not new and n not in SUPPLIED], step.collection)
    renamed = {name: new or name for name, new in names.items()}
    for name, group in groups.items():
        infos = {renamed[n]: dict(info) for n, info in group["var_infos"].items()}
        for info in infos.values() if step.non_finite == "zero" else ():
            info["replace_inf_value"] = info["median"]  # so that NaN comes out as 0
        groups[name] = group | {"var_names": [renamed[n] for n in group["var_names"]]}
        groups[name]["var_infos"] = infos
    if not (mask := renamed.get(step.configuration["mask"])):  # type: ignore[index]
        mask = _formula(step.collection, "mask", mapped, {})
        _refuse([] if mask else ["mask"], step.collection)
        first = next(iter(groups.values()))
        lengths = {key: x for key, x in first.items() if key.endswith("length")}
        groups[f"{_prefix(step.collection)}_mask"] = lengths | _variables([str(mask)], {})
    formulas = {field: Expression(renamed[name]) for name, field in fields.items()}
    return Source(groups, formulas, mask, is_scaled=True)


def derived(
    collection: str, fields: list[str], steps: list[Any], mapped: Mapped, puppi: bool
) -> Source:
    """Unscaled variables of all the particles, from which the graph forms these fields."""
    kind, known, replacements = _kind_of(collection), {}, {}
    for step in steps:
        if (own := (step.configuration or {}).get("mask")) and mapped.get(collection, own):
            known["mask"] = str(mapped.get(collection, own))
        for name, field in step._variables().items():
            if text := mapped.get(collection, name) or _as_supplied(name, step):
                known[field] = text
                if isinstance(step.non_finite, Mapping):
                    replacements[text] = step.non_finite.get(field, 0)
    texts = {f: _formula(collection, f, mapped, known) for f in fields if f != "p4"}
    lacking = [field for field, text in texts.items() if not text]
    _refuse(lacking + ["four-momenta"] * ("p4" in fields and not kind), collection)
    mask = str(texts.pop("mask"))
    formulas = {field: Expression(str(text)) for field, text in texts.items()}
    names = []
    if kind and "p4" in fields:
        names += [kind + name for name in producer.KINEMATIC[kind]]
        names += [producer.PUPPI] * (puppi and kind == CANDIDATES)
    names = list(dict.fromkeys(names + [name for x in formulas.values() for name in x.names]))
    points = [name for name in (f"{kind}etarel", f"{kind}phirel") if name in names]
    parts = {"points": points, "features": [n for n in names if n not in points], "mask": [mask]}
    lengths = {"min_length": 1, "max_length": MAX_PARTICLES}
    groups = {
        f"{_prefix(collection)}_{role}": _variables(some, replacements) | lengths
        for role, some in parts.items()
        if some
    }
    return Source(groups, formulas, mask, kind if "p4" in fields else None)


def of_jets(fields: list[str], mapped: Mapped) -> Source:
    """The producer has no variables of the jet. Of a particle's, this takes the first."""
    texts = {field: mapped.get(None, field) for field in fields}
    _refuse([field for field, text in texts.items() if not text], None)
    formulas = {field: Expression(str(text)) for field, text in texts.items()}
    names = list(dict.fromkeys(name for x in formulas.values() for name in x.names))
    return Source({JET_GROUP: _variables(names, {}) | {"var_length": 1}} if names else {}, formulas)


def _is_from_json(step: JetConstituentFeaturizer) -> bool:
    """Then its names are those of a producer, though perhaps not the stock one."""
    return isinstance(step.non_finite, Mapping)


def _as_supplied(name: str, step: JetConstituentFeaturizer) -> str | None:
    return name if name in SUPPLIED or _is_from_json(step) else None


def _formula(collection: str, field: str, mapped: Mapped, known: dict[str, str]) -> str | None:
    if text := mapped.get(collection, field) or known.get(field):
        return text
    if not (kind := _kind_of(collection)):
        return None
    if field == "mask":
        return kind + field
    return (
        field if field in SUPPLIED and field.startswith(kind) else producer.FIELDS[kind].get(field)
    )


def _prefix(collection: str) -> str:
    return "pf" if collection == COLLECTION else collection


def _variables(names: list[str], replacements: Mapping[str, float]) -> dict[str, Any]:
    variables = tuple(Variable(name, Scaling(), 0, replacements.get(name, 0)) for name in names)
    entry = entry_of(Group("", variables, 1))
    return {key: entry[key] for key in ("var_names", "var_infos")}


def _refuse(names: list[str], collection: str | None) -> None:
    if names:
        key = names[0] if collection in (None, COLLECTION) else f"{collection}.{names[0]}"
        whose = "the jets" if collection is None else repr(collection)
        raise ValueError(
            f"CMSSW's producer has nothing that is known to equal {names} of {whose}. Say what "
            f"does, with variables={{{key!r}: the producer's name, or an expression of such}}, or "
            "train without. The features that read a field may be mapped instead."
        )
