"""Which of a network's weight matrices are hidden ones, as Muon needs to know.

An input layer is one whose operand has been through no other matrix. The autograd graph of a
forward pass shows that for any network, however many kinds of input it has.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

import torch
from torch import Tensor, nn

_OUTPUT_LAYER = re.compile(r"(heads\.(.+\.)?)?output\..+")
_PRODUCT = re.compile(r"(Mm|Addmm|Bmm|Baddbmm|Mv|Addmv|Embedding)Backward|Convolution|Linear|Rnn")


@dataclass
class _Value:
    """What is known of a tensor in the graph."""

    #: Whether it has been multiplied by a weight matrix.
    learned: bool
    #: If not, the matrices that it is made from, as a transpose or a slice is.
    matrices: list[Tensor]


def hidden_matrices(module: nn.Module, inputs: Any) -> set[Tensor]:
    """The matrices of neither an input nor an output layer. The module is left in eval mode."""
    with torch.enable_grad():
        outputs = list(_tensors(module.eval()(inputs)))
    on_inputs = _never_applied_to_learned_values(outputs)
    return {
        weight
        for name, weight in module.named_parameters()
        if weight.ndim == 2 and weight not in on_inputs and not _OUTPUT_LAYER.fullmatch(name)
    }


def _never_applied_to_learned_values(outputs: list[Tensor]) -> set[Tensor]:
    operands = _graph(outputs)
    values: dict[Any, _Value] = {}
    used, hidden = set(), set()
    for node in TopologicalSorter(operands).static_order():
        if (weight := getattr(node, "variable", None)) is not None:
            values[node] = _Value(False, [weight] if weight.ndim >= 2 else [])
            used.add(weight)
            continue
        learned = any(values[operand].learned for operand in operands[node])
        matrices = list(dict.fromkeys(m for x in operands[node] for m in values[x].matrices))
        fused = isinstance(node, torch.autograd.function.FunctionCtx)
        # A kernel may take its weights in one table, along with learned values.
        fused |= learned and node.name().startswith("StackBackward")
        if matrices and (fused or _PRODUCT.search(node.name())):
            # A kernel of several layers takes their weights in order.
            hidden.update(matrices if learned else matrices[1:])
            learned = True
        values[node] = _Value(learned, [] if learned else matrices)
    return used - hidden


def _graph(outputs: list[Tensor]) -> dict[Any, list[Any]]:
    """Each operation behind the outputs, with those that made its operands."""
    operands: dict[Any, list[Any]] = {}
    waiting = [x.grad_fn for x in outputs if x.grad_fn]
    while waiting:
        if (node := waiting.pop()) not in operands:
            operands[node] = [operand for operand, _ in node.next_functions if operand]
            waiting += operands[node]
    return operands


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)
