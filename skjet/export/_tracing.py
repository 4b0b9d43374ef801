"""From a torch module to a checked ONNX model."""

from numbers import Integral
from typing import Any

import numpy as np
import torch

from skjet._utils.optional import import_optional
from skjet.export._quiet import quiet

_TRACED_OPSET = 18  # the oldest that torch writes; older ones are converted from it


def trace(
    module: torch.nn.Module,
    feeds: dict[str, np.ndarray],
    dynamic_axes: dict[str, dict[int, str]],
    outputs: list[str],
    opset: int,
) -> Any:
    """The module takes a list of the feeds' tensors."""
    onnx, _ = (import_optional(name, "onnx") for name in ("onnx", "onnxscript"))
    if not isinstance(opset, Integral) or not 0 < opset <= onnx.defs.onnx_opset_version():
        raise ValueError(f"opset must be a version that the onnx package knows; got {opset!r}.")
    # These need the extra.
    from skjet.export._operators import TRANSLATIONS
    from skjet.export._simplifying import simplify

    shapes = [dict.fromkeys(dynamic_axes[name], torch.export.Dim.DYNAMIC) for name in feeds]
    with quiet(), torch.no_grad():
        example = [torch.from_numpy(np.array(x)) for x in feeds.values()]
        # Left to the ONNX exporter, a failure here would be retried in ways that freeze axes.
        program = torch.export.export(module.eval(), (example,), dynamic_shapes=(shapes,))
        exported: Any = torch.onnx.export(
            program,
            input_names=list(feeds),
            output_names=outputs,
            opset_version=max(opset, _TRACED_OPSET),
            custom_translation_table=TRANSLATIONS,
            optimize=False,
            verbose=False,
        )
        simplify(exported.model)
        model = exported.model_proto
    _tidy(model, dynamic_axes)
    return _at_opset(onnx, model, opset)


def check_operators(model: Any, opset: int) -> None:
    import_optional("onnx", "onnx").checker.check_model(model)
    found = {entry.domain: entry.version for entry in model.opset_import}
    if model.functions or {node.domain for node in model.graph.node} != {""} or found[""] != opset:
        raise ValueError(
            f"The graph came out with the operator sets {found}, not the standard {opset} alone. "
            f"Use opset={_TRACED_OPSET}."
        )


def _tidy(model: Any, dynamic_axes: dict[str, dict[int, str]]) -> None:
    """Name the axes, and drop the stack traces, which hold the paths of this machine."""
    graph = model.graph
    del graph.value_info[:]
    for item in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del item.metadata_props[:]
    for value in (*graph.input, *graph.output):
        for axis, name in dynamic_axes.get(value.name, {0: "jets"}).items():
            value.type.tensor_type.shape.dim[axis].dim_param = name


def _at_opset(onnx: Any, model: Any, opset: int) -> Any:
    if opset < _TRACED_OPSET:
        from skjet.export._opsets import OLDEST, lower  # which needs the extra

        try:
            lower(model, max(opset, OLDEST))
            if opset < OLDEST:
                model = onnx.version_converter.convert_version(model, opset)
        except RuntimeError as error:
            raise ValueError(
                f"This network cannot be written at opset {opset} ({error}). Use opset=18."
            ) from None
    # A runtime refuses a newer container than it knows, even if it knows all the operators.
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, True)
    return model
