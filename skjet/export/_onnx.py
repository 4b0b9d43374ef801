"""The whole pipeline as one ONNX file."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from skjet._utils.atomic import replacing
from skjet.export._check import Case, cases, check
from skjet.export._feeds import check_distinct, prefixed
from skjet.export._graph import PipelineGraph
from skjet.export._metadata import classes_of, metadata
from skjet.export._outputs import collections_of, position_name
from skjet.export._plan import Plan
from skjet.export._probes import with_gaps
from skjet.export._runtime import METADATA_KEY, open_session
from skjet.export._tracing import check_operators, trace

_JUNK = 7  # in empty slots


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
        A classifier or a regressor, also inside a search or one of skjet's meta-estimators.
    path : path
    X : jets, optional
        Jets like those that the file will get. Their fields decide its inputs, such as whether
        particle types come from ``pdgId`` and whether there is a stored axis. By default those
        are the fields that ``fit`` saw.
    opset : int, default=18
    reference : path, optional
        Also write a JSON file with inputs and the pipeline's outputs for them.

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
    inputs = plan.inputs
    axes = {
        name: {0: "jets"} | ({1: prefixed(key, "particles")} if key else {})
        for name, (key, _) in inputs.sources.items()
    }
    outputs = [name for head in plan.heads for name in head.output_names]
    outputs += map(position_name, collections_of(plan.heads))
    check_distinct([*axes, *outputs])
    for head in plan.heads:
        slots = [prefixed(head.collection or "", "particles")] * head.particle_axes
        axes |= {name: dict(enumerate(["jets", *slots])) for name in head.output_names}
    for name in collections_of(plan.heads):
        axes[position_name(name)] = {0: "jets", 1: prefixed(name, "particles")}
    example = plan.jets.take(np.arange(3))
    masks = {name: with_gaps(example.collections[name], True) for name in inputs.collections}
    feeds = inputs.feeds(example, masks)
    model = trace(PipelineGraph(plan), feeds, axes, outputs, opset)
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata(plan), allow_nan=False))
    check_operators(model, opset)
    session = open_session(model.SerializeToString())

    def run(case: Case) -> dict[str, np.ndarray]:
        feeds = inputs.feeds(case.jets, case.masks)
        for name, (key, field) in inputs.sources.items():
            if key and field != "mask":
                feeds[name][~case.masks[key]] = _JUNK
        return dict(zip(outputs, session.run(outputs, feeds), strict=True))

    check(plan, run, gaps=True)
    return model


def write_together(files: dict[Path, bytes]) -> None:
    with ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(replacing(path)).write_bytes(content)


def _reference(plan: Plan) -> dict[str, Any]:
    listed = []
    for name, (case, *_) in cases(plan):
        inputs = {
            n: {"shape": x.shape, "dtype": str(x.dtype), "values": _plain(x.ravel())}
            for n, x in plan.inputs.feeds(case.jets).items()
        }
        outputs = {n: _plain(x) for n, x in case.outputs.items()}
        listed.append(outputs | {"name": name, "inputs": inputs})
    return {"classes": classes_of(plan.heads[0].task), "cases": listed}


def _plain(values: np.ndarray) -> list:
    """JSON has null, but no NaN."""
    return np.ma.masked_array(values, np.isnan(values)).tolist()
