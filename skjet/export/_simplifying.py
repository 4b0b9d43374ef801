"""Folding a graph's constants, without changing what it computes."""

import onnx_ir as ir
from onnxscript import optimizer

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_NEAR = {0: 1e-7, 1: 1e-4}  # ten times the optimiser's tolerances
_UNKNOWN_DOMAIN = "skjet"
_ANY_SIZE = 1 << 26  # so that batch norms are folded into all weights


def simplify(model: ir.Model) -> None:
    """The optimiser takes 1e-8 for 0 and 0.999999 for 1, and would drop the guard of
    ``log(x + 1e-8)``. So it does not get to know what such nodes are."""
    for node in model.graph.all_nodes():
        if node.op_type in _NEUTRAL and any(
            _is_near(x, _NEUTRAL[node.op_type]) for x in node.inputs
        ):
            node.domain = _UNKNOWN_DOMAIN
    optimizer.optimize(model, input_size_limit=_ANY_SIZE, output_size_limit=_ANY_SIZE)
    for node in model.graph.all_nodes():
        if node.domain == _UNKNOWN_DOMAIN:
            node.domain = ""


def _is_near(value: ir.Value | None, neutral: int) -> bool:
    """Whether it is a constant number that is nearly the neutral one, but not quite."""
    while value is not None and (source := value.producer()) and source.op_type.startswith("Cast"):
        value = source.inputs[0]
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    if tensor is None or tensor.size != 1:
        return False
    return 0 < abs(tensor.numpy().item() - neutral) < _NEAR[neutral]
