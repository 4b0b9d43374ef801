"""Linear-norm-activation layers on many rows, in tiles that stay in cache.

Whole tensors of edges or pairs cost more in memory traffic than in arithmetic. Here only what
enters each norm is kept, and the rest is recomputed a tile at a time. A norm on a batch's
statistics needs all rows before it can go on, so each such norm ends a pass over the tiles.
"""

from contextlib import closing
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skjet.nn.ops.cpu import launch, pool
from skjet.nn.ops.cpu.launch import address
from skjet.nn.ops.reference.stacks import Stack

ACTIVATIONS = ("none", "relu", "gelu")
NORM_VECTORS, WORK_TILES = 6, 5

_TILE_ROWS = 96
_MIN_VALUES = 1 << 14  # with fewer, setting up the passes costs more than they save
_CHEAP_WIDTH = 8  # a layer on so few channels is recomputed rather than kept, and in float32

_LAYER = np.dtype(
    [
        ("width", np.intp),
        ("activation", np.intp),  # its place in ACTIVATIONS
        ("norm", np.intp),  # the address of NORM_VECTORS vectors
        ("weight", np.intp),  # that of the packed linear layer before the norm
        ("half", np.intp),  # whether that multiplies in bfloat16
        # Room for all rows: what enters the norm if that is kept, then the gradient before it.
        ("slots", np.intp),
        ("slot_width", np.intp),
        ("is_kept", np.intp),
    ]
)
_ROWS = np.dtype(
    [
        ("n_items", np.intp),
        ("k", np.intp),  # rows of each item
        ("per_tile", np.intp),  # items
        ("n_tiles", np.intp),
        ("ends", np.intp),
        ("ends_step", np.intp),
        ("features", np.intp),
        ("n_features", np.intp),
        ("weight", np.intp),  # for the features, packed
        ("work", np.intp),  # the address of WORK_TILES tiles for each thread
        ("work_step", np.intp),
    ]
)


def applies(stack: Stack, n_rows: int, width: int) -> bool:
    """The kernels check nothing, so whatever does not fit is left to the reference to refuse."""
    widths = [norm.weight.shape[0] for norm in stack.norms]
    shapes = [(after, before) for before, after in pairwise(widths)]
    return (
        n_rows > 1
        and n_rows * sum(widths) >= _MIN_VALUES
        and widths[0] == width
        and all(widths)
        and [layer.weight.shape for layer in stack.linears] == shapes
        and all(x is None or (x.dtype == torch.float32 and x.is_cpu) for x in _parameters(stack))
    )


def run(
    stack: Stack,
    ends: Tensor,
    neighbors: Tensor | None = None,
    features: Tensor | None = None,
    weight: Tensor | None = None,
) -> Tensor:
    """The stack on the rows of ``ends``, or its mean over each row's ``neighbors``.

    Then ``ends`` has two halves, and an edge is ``first[i] + second[j] + weight @ features[i, j]``.
    """
    inputs = [x if x is None else x.contiguous() for x in (ends, features, weight)]
    inputs += _parameters(stack)
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
        return _Learning.apply(stack, neighbors, *inputs)
    keeps = any(norm.training for norm in stack.norms)
    with closing(_Passes(stack, neighbors, keeps, *inputs[:3])) as passes:
        return passes.forward()


def _parameters(stack: Stack) -> list[Tensor | None]:
    return [x for layer in (*stack.norms, *stack.linears) for x in (layer.weight, layer.bias)]


class _Passes:
    """One call of a stack: the records that the kernels read, and the memory that they point to."""

    def __init__(
        self,
        stack: Stack,
        neighbors: Tensor | None,
        keeps: bool,
        ends: Any,
        features: Any,
        weight: Any,
    ) -> None:
        from skjet.nn.ops.cpu.native import HAS_BFLOAT16, LANES

        self.stack, self.ends, self.features = stack, ends, features
        self.of_batch = [norm.training for norm in stack.norms]
        self.widths = widths = [norm.weight.shape[0] for norm in stack.norms]
        self.padded = padded = [width + -width % LANES for width in widths]
        n_items, k = (ends.shape[0], 1) if neighbors is None else neighbors.shape
        n_features = 0 if features is None else features.shape[2]
        half = HAS_BFLOAT16 and torch.is_autocast_enabled("cpu")
        # Half a tile of narrow rows stays in the first-level cache.
        per_tile = max(1, _TILE_ROWS // (1 if half or max(widths) > 64 else 2) // k)
        self.n_rows, self.n_tiles = n_items * k, -(-n_items // per_tile)
        self.threads = min(launch.threads_for(self.n_rows * sum(padded)), self.n_tiles)

        # An odd number of vectors spreads a column over the cache's sets.
        work_step = (max(padded) // LANES | 1) * LANES
        sizes = [self.threads * WORK_TILES * per_tile * k * work_step, self.n_tiles * 2 * work_step]
        sizes += [a * b for a, b in pairwise([n_features + -n_features % LANES, *padded])]
        self.work = ends.new_empty(sum(sizes))
        work, self.moments, *panels = _starts(self.work, sizes)
        self.norms = ends.new_zeros(NORM_VECTORS * sum(padded))
        norms = _starts(self.norms, [NORM_VECTORS * width for width in padded])
        is_kept = [
            keeps and (i > 1 or (i and widths[0] > _CHEAP_WIDTH)) for i in range(len(widths))
        ]
        slot_widths = [0] + [
            max(before, after * kept) * keeps
            for (before, after), kept in zip(pairwise(padded), is_kept[1:], strict=True)
        ]
        self.kept, slots = None, slot_widths
        if any(slot_widths):
            self.kept = pool.take(self.n_rows * sum(slot_widths))
            slots = _starts(self.kept, [self.n_rows * width for width in slot_widths])
        self.halves = [False] + [half and min(size) > _CHEAP_WIDTH for size in pairwise(widths)]
        activations = [ACTIVATIONS.index(name) for name in stack.activations]
        columns = widths, activations, norms, panels, self.halves, slots, slot_widths, is_kept
        self.layers = np.array(list(zip(*columns, strict=True)), _LAYER)
        own = (address(features) if n_features else 0), n_features, panels[0]
        rows = n_items, k, per_tile, self.n_tiles, address(ends), ends.shape[1], *own
        self.rows = np.array([(*rows, work, work_step)], _ROWS)
        others = np.empty(0, np.int64) if neighbors is None else neighbors.numpy().ravel()
        self.records, self.panels = (self.layers, self.rows, others), panels
        self.n_items, self.n_features = n_items, n_features
        if n_features:
            self._pack(weight, panels[0], False, transposed=True)

    @staticmethod
    def _pack(weight: Tensor, panels: int, half: bool, transposed: bool) -> None:
        weight = weight.contiguous()
        after, before = weight.shape
        matrix = (1, before, before, after) if transposed else (before, 1, after, before)
        launch.call("tile_products.pack_weight", weight, *matrix, int(half), panels, threads=1)

    def forward(self) -> Tensor:
        known, last = 0, len(self.widths) - 1
        for i, norm in enumerate(self.stack.norms):
            bias, statistics, moments = None, (norm.running_mean, norm.running_var), 0
            if i:
                layer = self.stack.linears[i - 1]
                self._pack(layer.weight, self.panels[i], self.halves[i], transposed=True)
                bias = layer.bias
            if norm.training:
                self._run("forward", known, i, self.moments, 0)
                known, moments = i, self.moments
                statistics = torch.empty_like(statistics[0]), torch.empty_like(statistics[1])
            arguments = self.layers, self.rows, i, moments, *statistics, norm.weight, norm.bias
            launch.call("norm_kernels.set_norm", *arguments, bias, float(norm.eps), threads=1)
            if norm.training:
                norm.track(*statistics)
        result = self.ends.new_empty(self.n_items, self.widths[-1])
        self._run("forward", known, last, 0, result)
        return result

    def backward(self, grad: Tensor, of_inputs: bool) -> list[Tensor | None]:
        """For ``ends``, ``features`` and ``weight``, and then the stack's parameters."""
        grad, widths, threads = grad.contiguous(), self.widths, self.threads
        sums = grad.new_zeros(threads * 2 * max(self.padded))
        for_inputs: list[Tensor | None] = [None] * 3
        for_norms: list[Tensor] = []
        for_linears: list[Tensor | None] = []
        self._run("backward", len(widths), grad, 0, sums, 0, 0)
        for i in reversed(range(len(widths))):
            found = grad.new_empty(3, widths[i])
            arguments = self.layers, i, sums, threads, self.n_rows, self.of_batch[i], found
            launch.call("norm_kernels.set_norm_gradient", *arguments, threads=1)
            *for_norm, for_bias = found.unbind()
            for_norms[:0] = for_norm
            if i:
                layer = self.stack.linears[i - 1]
                shares = grad.new_zeros(threads, widths[i], widths[i - 1])
                panels = grad.new_empty(self.padded[i] * self.padded[i - 1])
                self._pack(layer.weight, address(panels), self.halves[i], transposed=False)
                self._run("backward", i, grad, panels, sums, shares, 0)
                for_linears[:0] = _total(shares), None if layer.bias is None else for_bias
        if of_inputs:
            for_ends = torch.zeros_like(self.ends)
            shares = grad.new_zeros(threads, self.n_features, widths[0])
            self._run("backward", 0, grad, 0, sums, shares, for_ends)
            for_inputs = [for_ends, None, _total(shares).T if self.n_features else None]
        return [*for_inputs, *for_norms, *for_linears]

    def close(self) -> None:
        if self.kept is not None:
            pool.give_back(self.kept)

    def _run(self, name: str, *arguments: Any) -> None:
        launch.call(f"stack_kernels.{name}", *self.records, *arguments, threads=self.threads)


def _total(shares: Tensor) -> Tensor:
    return shares.sum(0) if shares.shape[0] > 1 else shares[0]


def _starts(memory: Tensor, sizes: list[int]) -> list[int]:
    """The addresses of consecutive parts."""
    return list(accumulate(sizes[:-1], initial=address(memory)))


class _Learning(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Stack, neighbors: Tensor | None, *inputs: Any) -> Tensor:
        ctx.save_for_backward(neighbors, *inputs)
        ctx.passes = _Passes(stack, neighbors, True, *inputs[:3])
        return ctx.passes.forward()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.passes is None:
            raise RuntimeError(
                "A CPU route frees its tiles in the first backward pass. For a second pass "
                "through the same graph, set torch.backends.mkldnn.enabled = False."
            )
        _ = ctx.saved_tensors  # torch refuses here if any has been changed in place
        with closing(ctx.passes) as passes:
            ctx.passes = None
            return None, None, *passes.backward(grad, any(ctx.needs_input_grad[2:5]))
