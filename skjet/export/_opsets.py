"""A graph that torch wrote at opset 18, at the older ones that ONNX's converter cannot reach."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

OLDEST = 15
_AXES_WERE_ATTRIBUTES = {
    f"Reduce{name}"
    for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
}
#: Attributes that are newer than their operators, with the values that mean nothing.
_NEUTRAL = {"noop_with_empty_axes": 0, "reduction": b"none"}


def lower(model: Any, opset: int) -> None:
    """For an opset from 15 to 17. What it does not rewrite is unchanged there, or is refused."""
    graph = model.graph
    constants = {x.name: x for x in graph.initializer}
    constants |= {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
    nodes = [new for node in graph.node for new in _lowered(node, constants, opset)]
    joined = {node.output[0]: node.input for node in nodes if node.op_type == "Concat"}
    for node in nodes:
        _fit_to_schema(node, opset)
        if node.op_type == "Reshape":
            # ONNX Runtime 1.10 refuses allowzero beside a size of -1, where it means nothing.
            parts = constants.keys() & joined.get(node.input[1], node.input[1:])
            if any(-1 in numpy_helper.to_array(constants[name]) for name in parts):
                del node.attribute[:]
    del graph.node[:]
    graph.node.extend(nodes)
    used = {name for node in nodes for name in node.input}
    for unused in [x for x in graph.initializer if x.name not in used]:
        graph.initializer.remove(unused)
    for entry in model.opset_import:
        entry.version = opset if entry.domain == "" else entry.version


def _lowered(node: NodeProto, constants: dict[str, Any], opset: int) -> Iterator[NodeProto]:
    attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    if node.op_type in _AXES_WERE_ATTRIBUTES and node.input[1:] and node.input[1] in constants:
        axes = numpy_helper.to_array(constants[node.input[1]]).ravel().tolist()
        yield helper.make_node(node.op_type, node.input[:1], node.output, axes=axes, **attributes)
    elif node.op_type == "Split" and attributes.pop("num_outputs", None):
        yield helper.make_node("Split", node.input, node.output, **attributes)
    elif node.op_type == "LayerNormalization" and opset < 17 and attributes.get("axis", -1) == -1:
        yield from _layer_norm(node, attributes.get("epsilon", 1e-5))
    else:
        yield NodeProto.FromString(node.SerializeToString())


def _layer_norm(node: NodeProto, epsilon: float) -> Iterator[NodeProto]:
    """In the steps that ONNX Runtime fuses into one again."""
    x, scale, *bias = filter(None, node.input)
    steps: list[tuple[str, str, list[str], dict[str, Any]]] = [
        ("two", "Constant", [], {"value": numpy_helper.from_array(np.array(2, "f"))}),
        ("epsilon", "Constant", [], {"value": numpy_helper.from_array(np.array(epsilon, "f"))}),
        ("mean", "ReduceMean", [x], {"axes": [-1]}),
        ("centred", "Sub", [x, "mean"], {}),
        ("squares", "Pow", ["centred", "two"], {}),
        ("variance", "ReduceMean", ["squares"], {"axes": [-1]}),
        ("guarded", "Add", ["variance", "epsilon"], {}),
        ("spread", "Sqrt", ["guarded"], {}),
        ("normed", "Div", ["centred", "spread"], {}),
        ("scaled", "Mul", ["normed", scale], {}),
        *(("shifted", "Add", ["scaled", name], {}) for name in bias),
    ]
    names = {name: f"{node.output[0]}.{name}" for name, *_ in steps}
    names[steps[-1][0]] = node.output[0]
    for name, operator, inputs, attributes in steps:
        inputs = [n if n in node.input else names[n] for n in inputs]
        yield helper.make_node(operator, inputs, [names[name]], **attributes)


def _fit_to_schema(node: NodeProto, opset: int) -> None:
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        raise RuntimeError(f"it has no {node.op_type}") from None
    for attribute in [x for x in node.attribute if x.name not in schema.attributes]:
        if helper.get_attribute_value(attribute) != _NEUTRAL.get(attribute.name):
            raise RuntimeError(f"its {node.op_type} has no {attribute.name}")
        node.attribute.remove(attribute)
    if len(node.input) > schema.max_input:
        raise RuntimeError(f"its {node.op_type} has fewer inputs")
