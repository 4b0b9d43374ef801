"""The state of an estimator in an older model file, as today's version would have written it."""

from typing import Any

from skjet._jets.flat import COLLECTION
from skjet._jets.schema import Image
from skjet.tasks import ClassificationTask


def migrated(version: int, name: str, state: dict[str, Any]) -> dict[str, Any]:
    if version == 1 and "weights" in state:
        return _network_from_version_1(name, state)
    return state


def _network_from_version_1(name: str, state: dict[str, Any]) -> dict[str, Any]:
    """It had one collection and classes, and its ParT saw the noise in self-pairs."""
    old = state["inputs"]
    functions = old.get("functions", {})
    inputs = {
        "features": {COLLECTION: old.get("features", ())},
        "jet_features": tuple(state["architecture"].get("jet_features", ())),
        "pair_features": tuple(old.get("pair features", ())),
        "image": old.get("image") and Image.of(old["image"]),
        "functions": {
            COLLECTION if step == "features" else step: x for step, x in functions.items()
        },
        "noisy_self_pairs": True,
    }
    kept = {key: state[key] for key in ("architecture", "weights", "history", "seed")}
    return kept | {
        "kind": name.removesuffix("Classifier").removesuffix("Lite"),
        "inputs": inputs,
        "task": ClassificationTask.with_classes(state["classes"]),
    }
