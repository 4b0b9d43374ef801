"""The export in 8-bit integers."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skjet._jets import FlatJets, flatten_jets
from skjet._jets.stream import FileBackedJets
from skjet._utils.optional import import_optional
from skjet.export._costs import ClassifierCosts, RegressorCosts, task_shifts
from skjet.export._onnx import checked_model, write_together
from skjet.export._plan import Plan
from skjet.export._quiet import quiet
from skjet.export._runtime import METADATA_KEY, OnnxTagger
from skjet.export._tracing import check_operators

_CALIBRATION_JETS = 256
_MIN_INPUTS = 32  # of a layer; narrower ones cost little, and include those on the raw features
_HEAD = tuple(f"network.tagger.{part}." for part in ("hidden", "output", "heads", "extensions"))


def to_int8(
    pipeline: Any,
    path: str | os.PathLike,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    max_auc_loss: float = 0.002,
    max_relative_loss: float = 0.05,
    max_task_shift: float = 0.1,
    opset: int = 18,
    **report_options: Any,
) -> pd.DataFrame:
    """Write :func:`to_onnx`'s file with its large layers in int8, and report what that costs.

    Parameters
    ----------
    pipeline : fitted estimator
    path : path
    X, y, sample_weight
        Test jets like those that the file will get. Some of them calibrate the ranges.
    max_auc_loss : float, default=0.002
        If a classifier's AUC falls by more, this raises and writes nothing.
    max_relative_loss : float, default=0.05
        Likewise if a rejection of the report, or the efficiency or rejection at a working point,
        falls by more than this share, and by more than chance on these jets explains; or if a
        regressor's mean absolute error, or the pinball loss of a quantile, rises by more.
    max_task_shift : float, default=0.1
        Likewise if a result of one of ``tasks`` moves, in the root mean square, by more than this
        share of its spread. That needs no targets.
    opset : int, default=18
    **report_options
        ``signal``, ``background`` and ``signal_efficiency``, for
        :func:`skjet.metrics.tagging_report`. The classes default to those of any working points.

    Returns
    -------
    report : DataFrame
        For ``float32`` and ``int8``: that report with the rates at any working points, or a
        regressor's errors; and the shifts of any tasks.
    """
    if not 0 <= max_relative_loss <= 1:
        raise ValueError(f"max_relative_loss must be a share in [0, 1]; got {max_relative_loss!r}.")
    plan = Plan(pipeline, X)
    costs: ClassifierCosts | RegressorCosts
    if hasattr(plan.estimator, "classes_"):
        costs = ClassifierCosts(plan, X, y, sample_weight, max_auc_loss, report_options)
    else:
        costs = RegressorCosts(X, y, sample_weight, report_options)
    before = costs.measure(pipeline)
    jets = costs.X if isinstance(costs.X, FileBackedJets) else flatten_jets(costs.X)
    rows = np.random.default_rng(0).permutation(len(jets))[:_CALIBRATION_JETS]
    some = flatten_jets(jets[rows]) if isinstance(jets, FileBackedJets) else jets.take(rows)
    exact = checked_model(plan, opset)
    model = _quantized(exact, some)
    check_operators(model, opset)
    rounded = OnnxTagger(model.SerializeToString())
    report = pd.DataFrame({"float32": before, "int8": costs.measure(rounded)}).T
    costs.check(report, max_relative_loss)
    if len(plan.heads) > 1:
        names = [name for head in plan.heads[1:] for name in head.output_names]
        shifts = task_shifts(OnnxTagger(exact.SerializeToString()), rounded, jets, names)
        for name, shift in shifts.items():
            report[f"{name}_shift"] = [0.0, shift]
            if not shift <= max_task_shift:
                raise RuntimeError(
                    f"int8 moves {name!r} by {shift:.2g} of its spread, so no file was written. "
                    "Use to_onnx, or raise max_task_shift."
                )
    (entry,) = (entry for entry in model.metadata_props if entry.key == METADATA_KEY)
    metadata = json.loads(entry.value)
    for name, point in costs.rates.items():
        metadata["working_points"][name] |= point
    entry.value = json.dumps(metadata)
    write_together({Path(path): model.SerializeToString()})
    return report


def _quantized(model: Any, jets: FlatJets) -> Any:
    onnx, tools = (import_optional(name, "onnx") for name in ("onnx", "onnxruntime.quantization"))
    layers = _large_layers(model.graph)
    if not layers:
        raise ValueError("The network has no layer wide enough to gain from int8. Use to_onnx.")
    outputs = {node.output[0] for node in layers}
    # Clipping to unsigned bytes does a ReLU's work.
    relus = [n for n in model.graph.node if n.op_type == "Relu" and n.input[0] in outputs]
    inputs = OnnxTagger(model.SerializeToString())._inputs
    jets = inputs.with_tree(jets)
    feeds = (inputs.feeds(jets.take(np.array([row]))) for row in range(len(jets)))

    class Reader(tools.CalibrationDataReader):  # type: ignore[name-defined]
        def get_next(self) -> dict | None:
            return next(feeds, None)

    with tempfile.TemporaryDirectory() as folder, quiet():
        onnx.save(model, path := Path(folder, "float32.onnx"))
        tools.quantize_static(
            path,
            result := Path(folder, "int8.onnx"),
            Reader(),
            op_types_to_quantize=["Gemm", "Conv", "Relu"],
            nodes_to_quantize=[node.name for node in (*layers, *relus)],
            per_channel=True,
            reduce_range=True,  # or sums would saturate on processors without VNNI
            activation_type=tools.QuantType.QUInt8,
            weight_type=tools.QuantType.QInt8,
        )
        quantized = onnx.load(result)
    plain = {n.output[0] for n in layers if n.op_type == "Gemm"} - {n.input[0] for n in relus}
    _keep_in_float(quantized, plain, {node.name for node in layers})
    del quantized.opset_import[:]
    quantized.opset_import.extend(model.opset_import)  # the tools add those of every vendor
    return quantized


def _large_layers(graph: Any) -> list[Any]:
    shapes = {x.name: x.dims for x in graph.initializer if not x.name.startswith(_HEAD)}
    return [
        node
        for node in graph.node
        if node.op_type in ("Gemm", "Conv")
        and np.prod(shapes.get(node.input[1], (0, 0))[1:]) >= _MIN_INPUTS
    ]


def _keep_in_float(model: Any, tensors: set[str], layers: set[str]) -> None:
    """Spare these outputs the rounding to bytes and back, where float operators read them."""
    source = {n.output[0]: n.input[0] for n in model.graph.node if "uantizeLinear" in n.op_type}
    for node in model.graph.node:
        for i, name in enumerate(node.input):
            if node.name not in layers and (original := source.get(source.get(name))) in tensors:
                node.input[i] = original
    import_optional("onnxscript.optimizer", "onnx").remove_unused_nodes(model)
