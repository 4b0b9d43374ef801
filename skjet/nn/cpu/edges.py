"""EdgeConv's per-edge layers, in tiles that stay in cache.

Whole edge tensors cost more in memory traffic than in arithmetic. Here only each layer's output
before normalisation is kept, and the rest is recomputed a tile at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from skjet.nn.cpu.matmul import linear, weight_gradient
from skjet.nn.layers import NORM_EPS, BatchNorm, norm_as_affine

_TILE_VALUES = 1 << 18  # per thread


def applies(centre: Tensor, neighbors: Tensor, training: bool) -> bool:
    """Gradients through frozen statistics, and a batch of one edge, take the plain route."""
    return neighbors.numel() > 1 and (training or not centre.requires_grad)


def mean_message(
    centre: Tensor,
    other: Tensor,
    neighbors: Tensor,
    weights: Sequence[Tensor],
    norms: list[BatchNorm],
) -> Tensor:
    """The mean over j of the layers applied to ``centre[i] + other[j]``."""
    if norms[0].training:
        affine = [parameter for norm in norms for parameter in (norm.weight, norm.bias)]
        return _Training.apply(centre, other, neighbors, norms, *weights, *affine)
    (scale, shift), *rest = [norm.as_affine() for norm in norms]
    centre, other = torch.addcmul(shift, centre, scale), other * scale
    folded = [(w * scale[:, None], shift) for w, (scale, shift) in zip(weights, rest, strict=True)]
    result = centre.new_empty(len(centre), len(norms[-1].weight))
    for rows in _tiles(neighbors, norms):
        h = _edge_sums(centre, other, neighbors, rows).relu_()
        for weight, bias in folded:
            h = linear(h, weight, bias, relu=True)
        torch.sum(h.unflatten(0, (-1, neighbors.shape[1])), 1, out=result[rows])
    return result.div_(neighbors.shape[1])


def _tiles(neighbors: Tensor, norms: Sequence[BatchNorm]) -> list[slice]:
    n_particles, k = neighbors.shape
    width = max(len(norm.weight) for norm in norms)
    step = max(16, _TILE_VALUES * torch.get_num_threads() // (k * width) // 16 * 16)
    return [slice(start, start + step) for start in range(0, n_particles, step)]


def _edge_sums(centre: Tensor, other: Tensor, neighbors: Tensor, rows: slice) -> Tensor:
    z = other.index_select(0, neighbors[rows].flatten())
    z.unflatten(0, (-1, neighbors.shape[1])).add_(centre[rows, None])
    return z


@dataclass
class _Layer:
    """One normalisation and ReLU, with the tiles that enter it."""

    tiles: list[Tensor]
    mean: Tensor
    inverse_std: Tensor
    scale: Tensor
    shift: Tensor

    @classmethod
    def fit(cls, tiles: Iterator[Tensor], norm: BatchNorm) -> "_Layer":
        kept, moments = [], []
        for z in tiles:
            kept.append(z)
            moments.append(torch.stack(torch.batch_norm_update_stats(z, None, None, 0.0)))
        sizes = torch.tensor([len(z) for z in kept])
        total = int(sizes.sum())
        share = (sizes / total)[:, None]
        means, variances = torch.stack(moments).unbind(1)
        mean = (share * means).sum(0)
        variance = (share * (variances + (means - mean) ** 2)).sum(0)
        norm.track(mean, variance * total / (total - 1))
        scale, shift = norm_as_affine(mean, variance, norm.weight, norm.bias)
        return cls(kept, mean, torch.rsqrt(variance + NORM_EPS), scale, shift)

    def activation(self, tile: int) -> Tensor:
        return torch.addcmul(self.shift, self.tiles[tile], self.scale).relu_()

    def affine_gradients(self, tile: int, grad: Tensor) -> Tensor:
        """This tile's share of the gradients of the norm's weight and bias: ``(2, channels)``."""
        arguments = self.scale, None, None, self.mean, self.inverse_std, True, NORM_EPS
        shares = torch.ops.aten.native_batch_norm_backward(
            grad, self.tiles[tile], *arguments, [False, True, True]
        )
        return torch.stack(shares[1:])


class _Training(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        centre: Tensor,
        other: Tensor,
        neighbors: Tensor,
        norms: list[BatchNorm],
        *parameters: Tensor,
    ) -> Tensor:
        weights = parameters[: len(norms) - 1]
        tiles = _tiles(neighbors, norms)
        layers = [_Layer.fit((_edge_sums(centre, other, neighbors, r) for r in tiles), norms[0])]
        for weight, norm in zip(weights, norms[1:], strict=True):
            outputs = (linear(layers[-1].activation(t), weight) for t in range(len(tiles)))
            layers.append(_Layer.fit(outputs, norm))
        k = neighbors.shape[1]
        result = centre.new_empty(len(centre), len(layers[-1].mean))
        for t, rows in enumerate(tiles):
            torch.sum(layers[-1].activation(t).unflatten(0, (-1, k)), 1, out=result[rows])
        ctx.layers, ctx.tiles = layers, tiles
        ctx.save_for_backward(neighbors, *weights)
        return result.div_(k)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_result: Tensor) -> tuple[Tensor | None, ...]:
        neighbors, *weights = ctx.saved_tensors
        layers, tiles = ctx.layers, ctx.tiles
        del ctx.layers
        n_particles, k = neighbors.shape
        grad_result = grad_result / k
        relu_backward = torch.ops.aten.threshold_backward

        # Gradients at the output of the current layer's norm, and their sums over all edges.
        grads, sums = [], torch.zeros(2, len(layers[-1].mean))
        for t, rows in enumerate(tiles):
            h = layers[-1].activation(t).unflatten(0, (-1, k))
            grads.append(relu_backward(grad_result[rows, None].expand_as(h), h, 0).flatten(0, 1))
            sums += layers[-1].affine_gradients(t, grads[t])

        grad_centre = torch.empty(n_particles, len(layers[0].mean))
        grad_other = torch.zeros(n_particles + 1, len(layers[0].mean))
        grad_weights: list[Tensor] = []
        grad_affine: list[Tensor] = []
        while layers:
            layer = layers.pop()
            grad_affine[:0] = sums.unbind()
            # Through batch norm, the gradient is scale·grad + slope·z + offset in each channel.
            slope = -layer.scale * layer.inverse_std * sums[0] / neighbors.numel()
            offset = -layer.scale * sums[1] / neighbors.numel() - slope * layer.mean
            if layers:
                transposed = weights.pop().T.contiguous()
                grad_weights.insert(0, torch.zeros(transposed.T.shape))
                sums = torch.zeros(2, len(transposed))
            for t, rows in enumerate(tiles):
                z = layer.tiles[t]
                grad = torch.addcmul(offset, z, slope, out=z).addcmul_(grads[t], layer.scale)
                if layers:
                    h = layers[-1].activation(t)
                    grad_weights[0] += weight_gradient(grad, h)
                    grads[t] = relu_backward(linear(grad, transposed), h, 0)
                    sums += layers[-1].affine_gradients(t, grads[t])
                else:
                    torch.sum(grad.unflatten(0, (-1, k)), 1, out=grad_centre[rows])
                    grad_other.index_add_(0, neighbors[rows].flatten(), grad)
        return grad_centre, grad_other, None, None, *grad_weights, *grad_affine
