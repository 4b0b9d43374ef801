"""Linear-norm-activation layers on many rows, in tiles that stay in cache.

Whole tensors of edges or pairs cost more in memory traffic than in arithmetic. Here only what
enters each norm is kept, and the rest is recomputed a tile at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from skjet.nn.ops.cpu.dense import scale_gelu
from skjet.nn.ops.cpu.matmul import TILE_MULTIPLE, linear, weight_gradient, working_dtype
from skjet.nn.ops.cpu.pool import KeptTiles
from skjet.nn.ops.reference.stacks import Stack

_TILE_VALUES = 1 << 18  # per thread
_CHEAP_WIDTH = 8  # a layer on so few channels is recomputed rather than kept


class StackInput(Protocol):
    """The rows that enter a stack, formed on demand. The result is the mean over each item's."""

    n_items: int
    rows_per_item: int

    def rows(self, items: slice) -> Tensor:
        """New rows for these items; they will be overwritten."""

    def add_gradient(self, items: slice, grad: Tensor) -> None:
        """Take the gradient of those rows into :attr:`gradients`."""

    @property
    def gradients(self) -> Sequence[Tensor]:
        """Those of the tensors that the rows are formed from."""


def applies(stack: Stack, n_rows: int, *inputs: Tensor) -> bool:
    """Gradients through fixed statistics, and a batch of one row, are left to the reference."""
    if n_rows <= 1:
        return False
    if any(norm.training for norm in stack.norms):
        return all(norm.training for norm in stack.norms)
    return not torch.is_grad_enabled() or not any(
        x is not None and x.requires_grad for x in (*inputs, *_parameters(stack))
    )


def tiles(stack: Stack, n_items: int, rows_per_item: int) -> list[slice]:
    width = max(len(norm.weight) for norm in stack.norms)
    step = _TILE_VALUES * torch.get_num_threads() // (rows_per_item * width)
    step = max(1, step // TILE_MULTIPLE) * TILE_MULTIPLE
    return [slice(start, start + step) for start in range(0, n_items, step)]


def folded(stack: Stack) -> Callable[[Tensor], Tensor]:
    """Everything after the first activation at inference, with norms folded into weights."""
    layers, dtype = [], working_dtype()
    for layer, norm, name in zip(
        stack.linears, stack.norms[1:], stack.activations[1:], strict=True
    ):
        scale, shift = norm.as_affine()
        bias = shift if layer.bias is None else torch.addcmul(shift, layer.bias, scale)
        layers.append(((layer.weight * scale[:, None]).to(dtype), bias.to(dtype), name))

    def apply(h: Tensor) -> Tensor:
        for weight, bias, name in layers:
            h = linear(h, weight, bias, name)
        return h

    return apply


def train(stack: Stack, entering: StackInput, *inputs: Tensor) -> Tensor:
    """The stack on batch statistics. ``entering`` is formed from ``inputs``."""
    return _Training.apply(stack, entering, *inputs, *_parameters(stack))


def _parameters(stack: Stack) -> list[Tensor | None]:
    return [x for layer in (*stack.norms, *stack.linears) for x in (layer.weight, layer.bias)]


@dataclass
class _Layer:
    """One norm and its activation, with the tiles that enter it."""

    entering: Callable[[int], Tensor]
    kept: KeptTiles
    name: str
    eps: float
    mean: Tensor
    inverse_std: Tensor
    scale: Tensor
    shift: Tensor

    @classmethod
    def fit(
        cls, compute: Callable[[int], Tensor], n_tiles: int, norm: Any, name: str, keep: bool
    ) -> "_Layer":
        kept, lengths, moments = KeptTiles(), [], []
        for t in range(n_tiles):
            z = compute(t)
            moments.append(torch.stack(torch.batch_norm_update_stats(z, None, None, 0.0)))
            lengths.append(len(z))
            if keep:
                kept[t] = z
        sizes = torch.tensor(lengths)
        total = int(sizes.sum())
        share = (sizes.float() / total)[:, None]
        means, variances = torch.stack(moments).unbind(1)
        mean = (share * means).sum(0)
        variance = (share * (variances + (means - mean) ** 2)).sum(0)
        norm.track(mean, variance * total / (total - 1))
        inverse_std = torch.rsqrt(variance + norm.eps)
        scale = norm.weight * inverse_std
        entering = kept.__getitem__ if keep else compute
        return cls(
            entering, kept, name, norm.eps, mean, inverse_std, scale, norm.bias - mean * scale
        )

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
        arguments = self.scale, None, None, self.mean, self.inverse_std, True, self.eps
        shares = torch.ops.aten.native_batch_norm_backward(grad, z, *arguments, [False, True, True])
        sums += torch.stack(shares[1:])
        return grad


class _Training(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Stack, entering: StackInput, *_: Tensor) -> Tensor:
        k = entering.rows_per_item
        parts = tiles(stack, entering.n_items, k)
        # The first rows are cheaper to form again than to fetch from memory.
        first = stack.norms[0], stack.activations[0]
        layers = [_Layer.fit(lambda t: entering.rows(parts[t]), len(parts), *first, keep=False)]
        for step, norm, name in zip(
            stack.linears, stack.norms[1:], stack.activations[1:], strict=True
        ):
            compute = partial(layers[-1].feed, step)
            layers.append(
                _Layer.fit(compute, len(parts), norm, name, keep=step.in_features > _CHEAP_WIDTH)
            )
        result = layers[-1].mean.new_empty(entering.n_items, len(layers[-1].mean))
        for t, items in enumerate(parts):
            h, _slope = layers[-1].activation(layers[-1].entering(t))
            torch.sum(h.unflatten(0, (-1, k)), 1, out=result[items])
        ctx.state = stack, entering, parts, layers
        return result.div_(k)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_result: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.state is None:
            raise RuntimeError(
                "A CPU route frees its tiles in the first backward pass. For a second pass "
                "through the same graph, set torch.backends.mkldnn.enabled = False."
            )
        (stack, entering, parts, layers), ctx.state = ctx.state, None
        needed = ctx.needs_input_grad[2 : -len(_parameters(stack))]
        k = entering.rows_per_item
        n_rows, grad_result = entering.n_items * k, grad_result / k

        # Gradients at the output of the current layer's norm, and their sums over all rows.
        sums = grad_result.new_zeros(2, len(layers[-1].mean))
        grads = KeptTiles()
        for t, items in enumerate(parts):
            z, grad = layers[-1].entering(t), grad_result[items, None].expand(-1, k, -1)
            grad = layers[-1].backward(z, layers[-1].activation(z, True)[1], grad, sums)
            grads[t] = grad
        for_norms: list[Tensor] = []
        for_linears: list[Tensor | None] = []
        while layers:
            layer = layers.pop()
            for_norms[:0] = sums.unbind()
            if not layers and not any(needed):
                break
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
                sums = grad_result.new_zeros(2, len(transposed))
            for t, items in enumerate(parts):
                z = layer.entering(t)
                grad = torch.addcmul(offset, z, slope, out=z).addcmul_(grads[t], layer.scale)
                if layers:
                    z = layers[-1].entering(t)
                    h, derivative = layers[-1].activation(z, True)
                    grad_weight += weight_gradient(grad, h)
                    grad = layers[-1].backward(z, derivative, linear(grad, transposed), sums)
                    grads[t] = grad
                else:
                    entering.add_gradient(items, grad)
            layer.kept.release()
        grads.release()
        for_inputs = entering.gradients if any(needed) else [None] * len(needed)
        return None, None, *for_inputs, *for_norms, *for_linears
