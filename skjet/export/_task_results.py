"""From a file's outputs to what ``predict_tasks`` gives."""

from collections.abc import Mapping
from typing import Any

import awkward as ak
import numpy as np
import torch
from sklearn.utils import Bunch

from skjet._estimators.task_results import in_places
from skjet._jets.flat import FlatJets, offsets_from
from skjet._jets.padding import given_places
from skjet.export._outputs import output_name, position_name, rows_in_network_order
from skjet.nn.packing import Packing
from skjet.tasks import ClassificationTask, ParticleLabelTask, VertexTask

_FINISHERS = {
    f"skjet.{cls.__name__}": cls for cls in (ClassificationTask, ParticleLabelTask, VertexTask)
}
_UNCHANGED = (None, "skjet.JetTask", "skjet.ParticleTask")


def finisher(name: str, described: dict[str, Any], given: Mapping[str, Any]) -> Any:
    """A task whose ``finish`` does what that of the exported one did; None if it did nothing."""
    if described["finished_by"] in _UNCHANGED:
        return None
    if described["finished_by"] in _FINISHERS:
        task = _FINISHERS[described["finished_by"]]()
        task.classes_ = np.array(described["classes"])
        return task
    if name not in given:
        raise ValueError(
            f"The task {name!r} is a {described['kind']} with its own finish, which a file cannot "
            "hold. Pass the fitted network's tasks: predict_tasks(X, tasks=network.tasks_)."
        )
    return given[name]


def of_jets(
    name: str,
    described: dict[str, Any],
    task: Any,
    outputs: list[dict[str, np.ndarray]],
    shapes: dict[str, list],
    jets: FlatJets,
) -> dict[str, Any]:
    """``outputs`` has those of each jet, from a batch of its own."""
    collection, on_pairs = described["collection"], described["on_pairs"]
    positions = [x[position_name(collection)] for x in outputs] if collection else []
    rows = [rows_in_network_order(x, on_pairs) for x in positions] or [()] * len(outputs)
    decoded = {}
    for key in described["results"]:
        output = output_name(name, key)
        none = np.empty((0, *shapes[output][1 + bool(collection) + on_pairs :]))
        parts = (x[output][index] for x, index in zip(outputs, rows, strict=True))
        decoded[key] = np.concatenate([none, *parts])
    if not collection:
        return task.finish(decoded) if task else decoded
    slots = [rows_in_network_order(x, False)[1] for x in positions]
    position, counts = given_places(jets, collection)
    kept = np.array([len(x) for x in slots], np.int64)
    own = jets.collections[collection].offsets[:-1].repeat(kept) + np.concatenate(
        [kept[:0], *slots]
    )
    places = offsets_from(counts)[:-1].repeat(kept) + position[own]
    if task:
        decoded = task.finish(decoded, Packing.from_counts(torch.from_numpy(kept)))
    return {key: in_places(values, places, counts) for key, values in decoded.items()}


def joined(parts: list[tuple[Any, dict]], described: dict[str, dict]) -> dict[str, Bunch]:
    """From the rows of some jets and their results, for each part."""
    order, results = np.argsort(np.concatenate([rows for rows, _ in parts])), {}
    for name, task in described.items():
        join = ak.concatenate if task["collection"] else np.concatenate
        pieces = [part[name] for _, part in parts]
        results[name] = Bunch(**{key: join([x[key] for x in pieces])[order] for key in pieces[0]})
        if task["classes"] is not None:
            results[name].classes = np.array(task["classes"])
    return results
