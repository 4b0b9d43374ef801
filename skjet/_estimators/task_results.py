"""The results of further tasks, in the order of the jets and of their particles."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import awkward as ak
import numpy as np
from sklearn.utils import Bunch

from skjet._jets import FlatJets
from skjet._jets.flat import offsets_from
from skjet._jets.padding import given_places
from skjet._training.data import Batch
from skjet._training.jet_inputs import ASIDE, JetInputs
from skjet.tasks import JetTask, ParticleTask, Task


def add_input_places(inputs: JetInputs, jets: FlatJets, collection: str) -> None:
    """Where each particle was before any transformer, and how many there were."""
    position, counts = given_places(jets, collection)
    inputs.collections[collection].fields[f"{ASIDE}{collection}.position"] = position
    inputs.per_jet[f"{ASIDE}{collection}.count"] = counts


def collect(
    tasks: Mapping[str, Task], batches: Iterable[tuple[np.ndarray, Batch, Any]]
) -> dict[str, Bunch]:
    parts: dict[str, dict[str, list]] = {name: defaultdict(list) for name in tasks}
    rows = []
    for batch_rows, batch, (_, *outputs) in batches:
        rows.append(batch_rows)
        for (name, task), output in zip(tasks.items(), outputs, strict=True):
            if not output.isfinite().all():
                raise FloatingPointError(
                    f"The output of {name!r} is not finite. Check the features."
                )
            decoded = {k: x.cpu().numpy() for k, x in task.decode(output.double()).items()}
            for key, values in _finish(task, decoded, batch).items():
                parts[name][key].append(values)
    order = np.argsort(np.concatenate(rows))
    results = {}
    for name, task in tasks.items():
        join = ak.concatenate if isinstance(task, ParticleTask) else np.concatenate
        results[name] = Bunch(**{key: join(values)[order] for key, values in parts[name].items()})
        if hasattr(task, "classes_"):
            results[name].classes = task.classes_
    return results


def _finish(task: Task, decoded: dict[str, np.ndarray], batch: Batch) -> dict[str, Any]:
    if not isinstance(task, ParticleTask):
        return task.finish(decoded) if isinstance(task, JetTask) else decoded
    packing = batch.inputs.collections[task.collection].packing
    position, counts = (
        batch.aside[f"{task.collection}.{name}"].cpu().numpy() for name in ("position", "count")
    )
    places = offsets_from(counts)[packing.jet_index.cpu().numpy()] + position
    return {key: in_places(x, places, counts) for key, x in task.finish(decoded, packing).items()}


def in_places(values: np.ndarray, places: np.ndarray, counts: np.ndarray) -> ak.Array:
    """Jets with ``counts`` particles, which are None but for those in ``places``."""
    source = np.full(counts.sum(), -1)
    source[places] = np.arange(len(places))
    content = ak.contents.IndexedOptionArray(ak.index.Index64(source), ak.to_layout(values))
    return ak.unflatten(content, counts)
