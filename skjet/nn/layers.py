"""Layers on ``(rows, channels)``, where a row is a particle, an edge or a jet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn import ops
from skjet.nn.ops.reference.dense import check_activation

_MOMENTUM = 0.1


class Linear(nn.Linear):
    """A linear layer and, optionally, the ``"relu"`` or ``"gelu"`` after it."""

    def __init__(
        self, before: int, after: int, bias: bool = True, activation: str = "none"
    ) -> None:
        super().__init__(before, after, bias)
        check_activation(activation)
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        """``(rows, before)`` to ``(rows, after)``."""
        return ops.linear(input, self.weight, self.bias, self.activation)


class Dropout(nn.Dropout):
    """torch's dropout, by way of :func:`skjet.nn.ops.dropout`, which is faster on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        """Any shape, to the same."""
        return ops.dropout(input, self.p) if self.training else input


class RMSNorm(nn.Module):
    """A layer norm that neither centres nor shifts, by way of :func:`skjet.nn.ops.rms_norm`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        """``(rows, channels)``, to the same."""
        return ops.rms_norm(x, self.weight)


class BatchNorm(nn.Module):
    """Batch normalisation whose running statistics are right from the first step.

    They start as a plain average, so a short fit does not predict with remnants of 0 and 1.
    A batch of one row or none, as of a rare collection, is normalised with them in training too.
    Without ``affine``, its weight and bias stay at 1 and 0.
    """

    eps = 1e-5
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, channels: int, affine: bool = True) -> None:
        super().__init__()
        kind = nn.Parameter if affine else nn.Buffer
        self.weight, self.bias = kind(torch.ones(channels)), kind(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        """``(rows, channels, ...)``, to the same."""
        if not self.training or x.numel() <= x.shape[1]:
            stats = self.running_mean, self.running_var
            return F.batch_norm(x, *stats, self.weight, self.bias, eps=self.eps)
        mean, variance = torch.zeros_like(self.running_mean), torch.zeros_like(self.running_var)
        y = F.batch_norm(x, mean, variance, self.weight, self.bias, True, 1.0, self.eps)
        self.track(mean, variance)
        return y

    @torch.no_grad()
    def track(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        """Take a batch into the running statistics."""
        count = self.num_batches_tracked.add_(1)
        momentum = count.to(mean.dtype).reciprocal().clamp(min=_MOMENTUM)
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(unbiased_variance, momentum)

    def as_affine(self) -> tuple[Tensor, Tensor]:
        """The scale and shift that this layer applies at inference."""
        scale = self.weight * torch.rsqrt(self.running_var + self.eps)
        return scale, self.bias - self.running_mean * scale


def normalized_layer(before: int, after: int) -> nn.Sequential:
    """Linear, batch norm and ReLU."""
    return nn.Sequential(Linear(before, after, bias=False), BatchNorm(after), nn.ReLU(True))
