"""Messages between all particles. Nothing is kept of an edge; the gradient forms it again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from skjet.nn.ops.cpu import edge_tiles, launch
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.ops.reference import all_pairs
from skjet.nn.ops.registry import implements
from skjet.nn.packing import Packing
from skjet.nn.padded import PaddedPacking


@implements(all_pairs.all_pairs_messages, "cpu")
def all_pairs_messages(
    own: Tensor,
    other: Tensor,
    packing: Packing,
    layers: all_pairs.MessageLayers,
    edges: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor | None] | None:
    if not routes_apply(own) or isinstance(packing, PaddedPacking):
        return None
    n_edges, nothing = edge_tiles.count_edges(packing), (own.new_zeros(0, 0), None)
    features, directions = edges or (own.new_zeros(n_edges, 0), own.new_zeros(0, own.shape[-1]))
    widths = [own.shape[-1], *(len(layer.weight) for layer in layers.linears)]
    hidden = len(layers.readout[0].weight) if layers.readout else 0
    shapes = [
        *((x, (packing.n_particles, widths[0])) for x in (own, other)),
        (features, (n_edges, len(directions))),
        (directions, (len(directions), widths[0])),
        *((x.weight, (len(x.weight), n)) for x, n in zip(layers.linears, widths, strict=False)),
    ]
    blocks = [(directions, None), *((x.weight.T, x.bias) for x in layers.linears), *[nothing] * 3]
    if layers.gate is not None:
        shapes.append((layers.gate.weight, (1, widths[-1])))
        blocks[-3] = layers.gate.weight, layers.gate.bias
    if layers.readout:
        first, last = layers.readout
        shapes += [(first.weight, (hidden, widths[-1])), (last.weight, (1, hidden))]
        blocks[-2:] = (first.weight.T, first.bias), (last.weight, last.bias)
    if any(x.shape != shape or x.dtype != own.dtype for x, shape in shapes):
        return None
    step = edge_tiles.step_for(*widths, hidden, len(directions))
    silu, gated = layers.activation == "silu", layers.gate is not None
    plan = _Plan(packing, np.array([*widths, hidden], np.int64), silu, gated)
    ends = (edge_tiles.widened(x, step) for x in (own, other))
    received, readout = _Messages.apply(plan, *ends, features, edge_tiles.table(blocks, step))
    return received[:, : widths[-1]], readout if layers.readout else None


@dataclass
class _Plan:
    packing: Packing
    widths: np.ndarray  # of the input, after each linear layer, and inside the readout
    silu: bool
    gated: bool

    def run(self, name: str, inputs: tuple[Tensor, ...], *rest: Tensor | None) -> None:
        own, _, features, _ = inputs
        (jets, threads), depth = edge_tiles.shares(self.packing), len(self.widths) - 2
        tile = int(jets[:, 2].max(initial=1)) * own.shape[1]
        work = own.new_empty(threads, (2 * depth + 10) * tile)
        sizes = own.shape[1], tile, work.shape[1], features.shape[1], depth
        arguments = *inputs, *sizes, int(self.silu), int(self.gated), jets, self.widths, work, *rest
        launch.call(f"message_kernels.{name}", *arguments, threads=threads)


class _Messages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        own, _, features, _ = inputs
        received, readout = torch.zeros_like(own), own.new_empty(len(features), 1)
        plan.run("forward", inputs, received, readout)
        ctx.plan = plan
        ctx.save_for_backward(*inputs)
        return received, readout

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        own, other, features, weights = inputs = ctx.saved_tensors
        of_features = own.new_empty(features.shape) if ctx.needs_input_grad[3] else None
        results = torch.zeros_like(own), torch.zeros_like(other), of_features
        of_weights = own.new_zeros(edge_tiles.shares(ctx.plan.packing)[1], *weights.shape)
        transposed = edge_tiles.transposed(weights)
        ctx.plan.run("backward", inputs, transposed, *grads, *results, of_weights)
        return None, *results, of_weights.sum(0)
