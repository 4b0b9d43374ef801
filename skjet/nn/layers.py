"""Layers on ``(rows, channels)``, where a row is a particle, an edge or a jet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn.cpu import fused, matmul

NORM_EPS = 1e-5
_MOMENTUM = 0.1


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    if x.ndim != 2 or not matmul.is_fast(x):
        y = F.linear(x, weight, bias)
    elif torch.is_grad_enabled():
        y = matmul.LinearFunction.apply(x, weight, bias)
    else:
        return matmul.linear(x, weight.contiguous(), bias, activation)
    return matmul.ACTIVATIONS[activation](y)


class Linear(nn.Linear):
    """A linear layer and, optionally, the ``"relu"`` or ``"gelu"`` after it."""

    def __init__(
        self, before: int, after: int, bias: bool = True, activation: str = "none"
    ) -> None:
        super().__init__(before, after, bias)
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, self.activation)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and matmul.is_fast(input)):
            return super().forward(input)
        return fused.Dropout.apply(input, self.p)


class BatchNorm(nn.Module):
    """Batch normalisation whose running statistics are right from the first step.

    They start as a plain average, so a short fit does not predict with remnants of 0 and 1.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or x.numel() <= x.shape[1]:
            stats = self.running_mean, self.running_var
            return F.batch_norm(x, *stats, self.weight, self.bias, eps=NORM_EPS)
        mean, variance = torch.zeros_like(self.running_mean), torch.zeros_like(self.running_var)
        y = F.batch_norm(x, mean, variance, self.weight, self.bias, True, 1.0, NORM_EPS)
        self.track(mean, variance)
        return y

    @torch.no_grad()
    def track(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        self.num_batches_tracked += 1
        momentum = self.num_batches_tracked.to(mean.dtype).reciprocal().clamp(min=_MOMENTUM)
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(unbiased_variance, momentum)

    def as_affine(self) -> tuple[Tensor, Tensor]:
        """The scale and shift that this layer applies at inference."""
        return norm_as_affine(self.running_mean, self.running_var, self.weight, self.bias)


def norm_as_affine(
    mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    scale = weight * torch.rsqrt(variance + NORM_EPS)
    return scale, bias - mean * scale
