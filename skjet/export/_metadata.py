"""What a file says about itself."""

from typing import Any

import torch

from skjet._jets.flat import COLLECTION
from skjet._version import __version__
from skjet.export._outputs import Head
from skjet.export._plan import Plan
from skjet.meta import WorkingPointClassifier
from skjet.metrics._discriminant import class_factors


def metadata(plan: Plan) -> dict[str, Any]:
    spec, (main, *further) = plan.spec, plan.heads
    features = {key: [feature.name for feature in x] for key, x in spec.features.items()}
    return {
        "version": __version__,
        "tagger": type(plan.estimator).__name__,
        "classes": classes_of(main.task),
        "quantiles": _quantiles_of(main.task),
        "tasks": {head.name: _task(head) for head in further},
        **plan.inputs.to_metadata(),
        "units": {"momentum": "GeV", "length": "mm"},
        "pt_range": spec.pt_range,
        "features": features.pop(COLLECTION, []),
        "other_features": features,
        "pair_features": spec.pair_features,
        "image": spec.image and spec.image._asdict(),
        "max_particles": plan.max_particles(),
        "other_max_particles": {key: plan.max_particles(key) for key in features},
        "working_points": working_points(plan),
    }


def classes_of(task: Any) -> list | None:
    return task.classes_.tolist() if hasattr(task, "classes_") else None


def _quantiles_of(task: Any) -> list[float]:
    return [float(level) for level in getattr(task, "quantiles", ())]


def _task(head: Head) -> dict[str, Any]:
    finisher = next((cls for cls in type(head.task).__mro__ if "finish" in vars(cls)), None)
    return {
        "kind": type(head.task).__name__,
        "results": list(head.task.decode(torch.zeros(2, *head.shape))),
        "collection": head.collection,
        "on_pairs": head.particle_axes == 2,
        "classes": classes_of(head.task),
        "quantiles": _quantiles_of(head.task),
        "finished_by": finisher and f"{finisher.__module__.split('.')[0]}.{finisher.__name__}",
    }


def working_points(plan: Plan) -> dict[str, Any]:
    points: dict[str, Any] = {}
    for place, step in enumerate(plan.steps):
        if not isinstance(step, WorkingPointClassifier):
            continue
        if any(earlier in plan.shifts for earlier in plan.steps[:place]):
            raise ValueError(
                "These working points cut on the score before DDT. Put them outside it."
            )
        if not all(isinstance(variable, str) for variable in step.variables_):
            raise TypeError(
                "A working point's variable must have a name to be exported. Use a field."
            )
        signal, background = class_factors(step.classes_, *step.discriminant_)
        for name, thresholds in step.thresholds_.items():
            points.setdefault(
                name,
                {
                    "signal_factors": signal.tolist(),
                    "background_factors": background.tolist(),
                    "variables": step.variables_,
                    "stored": step.stored_,
                    "inner_edges": [edges[1:-1].tolist() for edges in step.edges_],
                    "min_log_odds": thresholds.tolist(),
                    **step.performance_[name],
                },
            )
    return points
