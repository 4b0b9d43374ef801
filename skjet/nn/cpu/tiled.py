"""Linear-norm-activation layers on many rows, in tiles that stay in cache.

Whole tensors of edges or pairs cost more in memory traffic than in arithmetic. Here only what
enters each norm is kept, and the rest is recomputed a tile at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from skjet.nn.cpu.fused import scale_gelu
from skjet.nn.cpu.matmul import TILE_MULTIPLE, linear, weight_gradient, working_dtype
from skjet.nn.cpu.pool import Loan
from skjet.nn.layers import NORM_EPS, BatchNorm, norm_as_affine

_TILE_VALUES = 1 << 18  # per thread
_CHEAP_WIDTH = 8  # a layer on so few channels is recomputed rather than kept


class Stack(NamedTuple):
    """Norm, activation, then (linear, norm, activation) for each further norm."""

    linears: Sequence[Any]
    norms: Sequence[Any]
    activations: Sequence[str]  # "relu", "gelu" or "none"

    def tiles(self, n_items: int, rows_per_item: int) -> list[slice]:
        width = max(len(norm.weight) for norm in self.norms)
        step = _TILE_VALUES * torch.get_num_threads() // (rows_per_item * width)
        step = max(1, step // TILE_MULTIPLE) * TILE_MULTIPLE
        return [slice(start, start + step) for start in range(0, n_items, step)]

    def folded(self) -> Callable[[Tensor], Tensor]:
        """Everything after the first activation at inference, with norms folded into weights."""
        layers, dtype = [], working_dtype()
        for layer, norm, name in zip(
            self.linears, self.norms[1:], self.activations[1:], strict=True
        ):
            scale, shift = norm.as_affine()
            bias = shift if layer.bias is None else torch.addcmul(shift, layer.bias, scale)
            layers.append(((layer.weight * scale[:, None]).to(dtype), bias.to(dtype), name))

        def apply(h: Tensor) -> Tensor:
            for weight, bias, name in layers:
                h = linear(h, weight, bias, name)
            return h

        return apply

    def train(self, ends: "Ends", *inputs: Tensor) -> Tensor:
        """The stack on batch statistics. ``ends`` gives the gradients of ``inputs``."""
        parameters = [
            x for layer in (*self.norms, *self.linears) for x in (layer.weight, layer.bias)
        ]
        return _Training.apply(self, ends, *inputs, *parameters)


class Ends(Protocol):
    """Where a stack's rows come from and go to. The result has one row for each item."""

    n_items: int
    rows_per_item: int

    def source(self, items: slice) -> Tensor:
        """New rows for these items; they will be overwritten."""

    def add_source_gradient(self, items: slice, grad: Tensor) -> None: ...

    def gradients(self) -> Sequence[Tensor | None]: ...


def applies(n_rows: int, training: bool, needs_gradient: bool) -> bool:
    """Gradients through frozen statistics, and a batch of one row, take the plain route."""
    return n_rows > 1 and (training or not needs_gradient)


@dataclass
class _Layer:
    """One norm and its activation, with the tiles that enter it."""

    entering: Callable[[int], Tensor]
    loan: Loan
    name: str
    mean: Tensor
    inverse_std: Tensor
    scale: Tensor
    shift: Tensor

    @classmethod
    def fit(
        cls, compute: Callable[[int], Tensor], n_tiles: int, norm: BatchNorm, name: str, keep: bool
    ) -> "_Layer":
        kept, lengths, moments, loan = [], [], [], Loan()
        for z in map(compute, range(n_tiles)):
            moments.append(torch.stack(torch.batch_norm_update_stats(z, None, None, 0.0)))
            lengths.append(len(z))
            if keep:
                kept.append(loan.keep(z))
        sizes = torch.tensor(lengths)
        total = int(sizes.sum())
        share = (sizes / total)[:, None]
        means, variances = torch.stack(moments).unbind(1)
        mean = (share * means).sum(0)
        variance = (share * (variances + (means - mean) ** 2)).sum(0)
        norm.track(mean, variance * total / (total - 1))
        scale, shift = norm_as_affine(mean, variance, norm.weight, norm.bias)
        entering = kept.__getitem__ if keep else compute
        return cls(entering, loan, name, mean, torch.rsqrt(variance + NORM_EPS), scale, shift)

    def activation(self, z: Tensor, with_slope: bool = False) -> tuple[Tensor, Tensor]:
        """The layer's output, and what :meth:`backward` needs to undo the activation."""
        if self.name == "gelu":
            return scale_gelu(z, self.scale, self.shift, with_slope)
        h = torch.addcmul(self.shift, z, self.scale)
        return h.relu_() if self.name == "relu" else h, h

    def feed(self, step: Any, tile: int) -> Tensor:
        """What enters the next norm, by way of the linear layer ``step``."""
        return linear(self.activation(self.entering(tile))[0], step.weight, step.bias)

    def backward(self, z: Tensor, slope: Tensor, grad: Tensor, sums: Tensor) -> Tensor:
        """The gradient at the norm's output. Adds those of its weight and bias to ``sums``."""
        result = slope.view_as(grad)
        if self.name == "relu":
            torch.ops.aten.threshold_backward.grad_input(grad, result, 0, grad_input=result)
        elif self.name == "gelu":
            result.mul_(grad)
        else:
            result.copy_(grad)
        grad = slope
        arguments = self.scale, None, None, self.mean, self.inverse_std, True, NORM_EPS
        shares = torch.ops.aten.native_batch_norm_backward(grad, z, *arguments, [False, True, True])
        sums += torch.stack(shares[1:])
        return grad


class _Training(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Stack, ends: Ends, *_: Tensor) -> Tensor:
        tiles, k = stack.tiles(ends.n_items, ends.rows_per_item), ends.rows_per_item
        # The source is cheaper to form again than to fetch from memory.
        first = stack.norms[0], stack.activations[0]
        layers = [_Layer.fit(lambda t: ends.source(tiles[t]), len(tiles), *first, keep=False)]
        for step, norm, name in zip(
            stack.linears, stack.norms[1:], stack.activations[1:], strict=True
        ):
            compute = partial(layers[-1].feed, step)
            layers.append(
                _Layer.fit(compute, len(tiles), norm, name, keep=step.in_features > _CHEAP_WIDTH)
            )
        result = torch.empty(ends.n_items, len(layers[-1].mean))
        for t, items in enumerate(tiles):
            h, _slope = layers[-1].activation(layers[-1].entering(t))
            torch.sum(h.unflatten(0, (-1, k)), 1, out=result[items])
        ctx.state = stack, ends, tiles, layers
        return result.div_(k)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_result: Tensor) -> tuple[Tensor | None, ...]:
        stack, ends, tiles, layers = ctx.state
        del ctx.state
        k = ends.rows_per_item
        n_rows, grad_result = ends.n_items * k, grad_result / k

        # Gradients at the output of the current layer's norm, and their sums over all rows.
        sums = torch.zeros(2, len(layers[-1].mean))
        grads, loan = [], Loan()
        for t, items in enumerate(tiles):
            z, grad = layers[-1].entering(t), grad_result[items, None].expand(-1, k, -1)
            grad = layers[-1].backward(z, layers[-1].activation(z, True)[1], grad, sums)
            grads.append(loan.keep(grad))
        for_norms: list[Tensor] = []
        for_linears: list[Tensor | None] = []
        while layers:
            layer = layers.pop()
            for_norms[:0] = sums.unbind()
            # Through batch norm, the gradient is scale·grad + slope·z + offset in each channel.
            slope = -layer.scale * layer.inverse_std * sums[0] / n_rows
            offset = -layer.scale * sums[1] / n_rows - slope * layer.mean
            if layers:
                step = stack.linears[len(layers) - 1]
                transposed, grad_weight = step.weight.T.contiguous(), torch.zeros_like(step.weight)
                # The norm cancels a bias, so its gradient is zero.
                for_linears[:0] = (
                    grad_weight,
                    None if step.bias is None else torch.zeros_like(step.bias),
                )
                sums = torch.zeros(2, len(transposed))
            for t, items in enumerate(tiles):
                z = layer.entering(t)
                grad = torch.addcmul(offset, z, slope, out=z).addcmul_(grads[t], layer.scale)
                if layers:
                    z = layers[-1].entering(t)
                    h, derivative = layers[-1].activation(z, True)
                    grad_weight += weight_gradient(grad, h)
                    grad = layers[-1].backward(z, derivative, linear(grad, transposed), sums)
                    grads[t] = loan.keep(grad, instead_of=t)
                else:
                    ends.add_source_gradient(items, grad)
            layer.loan.end()
        loan.end()
        return None, None, *ends.gradients(), *for_norms, *for_linears
