"""The whole pipeline as one ONNX file."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from skjet._utils.atomic import replacing
from skjet._version import __version__
from skjet.export import _probes
from skjet.export._feeds import make_feeds
from skjet.export._graph import PipelineGraph
from skjet.export._plan import Plan
from skjet.export._runtime import METADATA_KEY, open_session
from skjet.export._tracing import check_operators, trace
from skjet.meta import WorkingPointClassifier
from skjet.metrics._discriminant import class_factors

OUTPUTS = ["probabilities", "logits"]


def to_onnx(
    pipeline: Any,
    path: str | os.PathLike,
    X: Any = None,
    *,
    opset: int = 18,
    reference: str | os.PathLike | None = None,
) -> None:
    """Write a fitted pipeline, with its featurizing, as one self-contained ONNX file.

    The file is first run in ONNX Runtime, at shapes that it was not traced with. If it disagrees
    with the pipeline, this raises and writes nothing.

    Parameters
    ----------
    pipeline : fitted estimator
        Any of skjet's taggers, also inside a search or one of skjet's meta-estimators.
    path : path
    X : jets, optional
        Jets like those that the file will get. Their fields decide its inputs, such as whether
        particle types come from ``pdgId`` and whether there is a stored axis. By default those
        are the fields that ``fit`` saw.
    opset : int, default=18
    reference : path, optional
        Also write a JSON file with inputs and the pipeline's probabilities for them.

    Examples
    --------
    >>> to_onnx(tagger, "tagger.onnx")  # doctest: +SKIP
    """
    plan = Plan(pipeline, X)
    model = checked_model(plan, opset).SerializeToString()
    files = {Path(path): model}
    if reference is not None:
        files[Path(reference)] = json.dumps(_reference(plan)).encode()
    write_together(files)


def checked_model(plan: Plan, opset: int) -> Any:
    particle_inputs, jet_inputs = plan.particle_inputs, plan.jet_inputs
    graph = PipelineGraph(plan.steps, plan.network, particle_inputs, jet_inputs)
    axes = {name: {0: "jets", 1: "particles"} for name in particle_inputs}
    axes |= {name: {0: "jets"} for name in jet_inputs}
    example = make_feeds(plan.jets.take(np.arange(10, 13)), particle_inputs, jet_inputs)
    model = trace(graph, example, axes, OUTPUTS, opset)
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(_metadata(plan), allow_nan=False))
    check_operators(model, opset)
    session = open_session(model.SerializeToString())

    def run(jets: Any) -> list[np.ndarray]:
        feeds = make_feeds(jets, particle_inputs, jet_inputs)
        return session.run(OUTPUTS, _probes.scrambled(feeds, particle_inputs))

    plan.check(run)
    return model


def write_together(files: dict[Path, bytes]) -> None:
    with ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(replacing(path)).write_bytes(content)


def _metadata(plan: Plan) -> dict[str, Any]:
    spec = plan.classifier.input_spec_
    return {
        "version": __version__,
        "tagger": type(plan.classifier).__name__,
        "classes": plan.classifier.classes_.tolist(),
        "particle_inputs": plan.particle_inputs,
        "jet_inputs": plan.jet_inputs,
        "units": {"momentum": "GeV", "length": "mm"},
        "features": [feature.name for feature in spec.features["constituents"]],
        "pair_features": spec.pair_features,
        "image": spec.image and spec.image._asdict(),
        "max_particles": plan.max_particles,
        "working_points": working_points(plan),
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


def _reference(plan: Plan) -> dict[str, Any]:
    cases = []
    for name, batches in _probes.shapes(plan.jets, plan.max_particles).items():
        feeds = make_feeds(batches[0], plan.particle_inputs, plan.jet_inputs)
        inputs = {
            n: {"shape": x.shape, "dtype": str(x.dtype), "values": x.ravel().tolist()}
            for n, x in feeds.items()
        }
        probabilities = np.exp(plan.log_probabilities(batches[0])).tolist()
        cases.append({"name": name, "inputs": inputs, "probabilities": probabilities})
    return {"classes": plan.classifier.classes_.tolist(), "cases": cases}
