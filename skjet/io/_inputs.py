"""What a fitted model needs of a file."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from skjet._jets.flat import COLLECTION, FlatJets
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.wishes import Configured, Needed
from skjet._jets.stream import FileBackedJets
from skjet._jets.targets import names_in
from skjet._jets.tree import TREE
from skjet._utils.chain import computed_jet_fields, flatten_chain


def tree_of(model: Any) -> str | None:
    if isinstance(model, Configured):
        return model.tree
    return next((x["tree"] for x in _configurations(flatten_chain(model)).values()), None)


def request_for(
    model: Any, request: Request, probe: Callable[[Request], FileBackedJets]
) -> Request:
    """``probe`` opens a file. Which fields a feature reads depends on those that there are."""
    if isinstance(model, Configured):
        return replace(request, wish=model)
    check_is_fitted(model)
    steps = flatten_chain(model)
    specs = [step.input_spec_ for step in steps if hasattr(step, "input_spec_")]
    computed = computed_jet_fields(steps)
    jet_features = [name for spec in specs for name in spec.jet_features if name not in computed]
    variables = _variables(steps)
    if configurations := _configurations(steps):
        wish = replace(Configured.of(configurations), per_jet=jet_features, optional=variables)
        return replace(request, wish=wish)
    particles: dict[str, list[str]] = {COLLECTION: []}
    per_jet = [*jet_features, *variables]
    for step in steps:
        seen = getattr(step, "fields_in_", None) or {}
        named: list[str] = getattr(step, "_names", list)()
        particles[COLLECTION] += seen.get("particles", [])
        particles.setdefault(getattr(step, "collection", COLLECTION), []).extend(named)
        per_jet += [*seen.get("jets", []), *named]
    others = {name: name for name in particles if name != COLLECTION} | {
        **request.other_collections
    }
    request = replace(request, other_collections=others)
    X = probe(replace(request, wish=Needed(particles, per_jet)))
    if lacking := [name for name in jet_features if name not in X.fields]:
        raise ValueError(
            f"{X.blocks.files[0].path} cannot supply the per-jet fields {lacking}. If they are "
            "there under other names, give the column of each in fields=."
        )
    if not specs or not all(map(_tells_what_it_reads, steps)):
        unread = set(_targets(steps)) - {*jet_features, *variables}
        particles = {key: [x for x in names if x not in unread] for key, names in particles.items()}
        return replace(request, wish=Needed(particles, [x for x in per_jet if x not in unread]))
    for step in steps:
        X = X._then(step._transform) if hasattr(step, "_transform") else X
    read = X[:0]._head(_fields_read)
    per_jet = [*jet_features, *variables, *(name for names in read.values() for name in names)]
    return replace(request, wish=Needed(read, per_jet, True, not any(map(_has_function, steps))))


def collections_of(model: Any) -> set[str]:
    """Those whose particles it reads."""
    steps = flatten_chain(model)
    specs = [step.input_spec_ for step in steps if hasattr(step, "input_spec_")]
    names = {name for spec in specs for name in spec.features}
    names = names or {getattr(step, "collection", COLLECTION) for step in steps}
    return names | {COLLECTION} if TREE in names else names


def _configurations(steps: list[Any]) -> dict[str, Any]:
    return {x.collection: x.configuration for x in steps if getattr(x, "configuration", None)}


def _tells_what_it_reads(step: Any) -> bool:
    """Networks, wrappers, and the transformers that leave it in the jets' schema."""
    if hasattr(step, "_gives_table"):
        return not step._gives_table()
    return hasattr(step, "input_spec_") or hasattr(step, "estimator_")


def _variables(steps: list[Any]) -> list[str]:
    """The fields in which wrappers look for the variables by which they shift or cut."""
    names = [x for step in steps for x in getattr(step, "variables_", ()) if isinstance(x, str)]
    return [field for name in names for field in (name, f"jet_{name}")]


def _has_function(step: Any) -> bool:
    return any(map(callable, getattr(step, "variables_", ())))


def _targets(steps: list[Any]) -> list[str]:
    tasks = [task for step in steps for task in getattr(step, "tasks_", {}).values()]
    return [name for task in tasks for name in names_in(getattr(task, "target", None))]


def _fields_read(jets: FlatJets) -> dict[str, list[str]]:
    pairs = jets.constituents.schema.pairs
    of_pairs = pairs.fields if pairs else ()
    return {name: [*x.schema.fields_read, *of_pairs] for name, x in jets.collections.items()}
