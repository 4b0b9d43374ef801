"""A transformer's feed-forward layer, with one kernel between its two products."""

from operator import index
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.gpu.trial import Trial, passes
from skjet.nn.ops.reference import dense
from skjet.nn.ops.registry import implements

TILE_VALUES = 2048
_MAX_WIDTH = 4096
_PROGRAMS = 512  # that share the rows of the gradient


@implements(dense.feed_forward, "triton")
def feed_forward(
    x: Tensor, expand: nn.Linear, norm: nn.Module, contract: nn.Linear, p: float = 0.0
) -> Tensor | None:
    if not launch.applies(x) or x.ndim != 2 or not 0 <= p < 1:
        return None
    if type(norm) is not nn.LayerNorm or norm.bias is None:
        return None
    width, seed = index(expand.weight.shape[0]), launch.dropout_seed(p, x.device)
    if width > _MAX_WIDTH or norm.weight.shape != (width,) or norm.weight.dtype != torch.float32:
        return None
    if not passes(_check_feed_forward, x.device, launch.working_dtype(x), width, seed is not None):
        return None
    z = F.linear(x, expand.weight, expand.bias)
    hidden = _Hidden.apply(z, norm.weight, norm.bias, seed, float(p), float(norm.eps))
    return F.linear(hidden, contract.weight, contract.bias)


class _Hidden(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, seed: Tensor | None, p: float, eps: float
    ) -> Tensor:
        ctx.save_for_backward(x, weight, seed)
        ctx.p, ctx.eps = p, eps
        return hidden(x, weight, seed, bias, p, eps)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, seed = ctx.saved_tensors
        grad_x, sums = hidden_backward(x, weight, seed, grad, ctx.p, ctx.eps)
        return grad_x, sums[0], sums[1], None, None, None


@launch.operator
def hidden(
    x: Tensor, weight: Tensor, seed: Tensor | None, bias: Tensor, p: float, eps: float
) -> Tensor:
    result, (n_tiles, tiling) = x.new_empty(x.shape), _tiling(x)
    arguments = x, weight, seed, bias, result, x.shape[0], p, eps
    launch.run("feed_forward.hidden", (n_tiles,), *arguments, **tiling)
    return result


@launch.operator
def hidden_backward(
    x: Tensor, weight: Tensor, seed: Tensor | None, grad: Tensor, p: float, eps: float
) -> tuple[Tensor, Tensor]:
    result, (n_tiles, tiling) = x.new_empty(x.shape), _tiling(x)
    parts = weight.new_empty(torch.sym_min(n_tiles, _PROGRAMS), 2, x.shape[1])
    arguments = x, weight, seed, grad, result, parts, x.shape[0], p, eps
    launch.run("feed_forward.hidden_backward", (parts.shape[0],), *arguments, **tiling)
    return result, parts.sum(0)


def _tiling(x: Tensor) -> tuple[int, dict[str, int]]:
    tile_c = launch.tile_for(x.shape[1])
    tile = max(1, TILE_VALUES // tile_c)
    constants = {"C": x.shape[1], "TILE": tile, "TILE_C": tile_c, "num_warps": 8}
    return launch.tiles(x.shape[0], tile), constants


def _check_feed_forward(trial: Trial, width: int, dropping: bool) -> None:
    x, (seed, p), eps = trial.random(67, width), trial.dropout(dropping), 1e-5
    kept = torch.ones_like(x, dtype=torch.bool)
    if dropping:  # of equal values, those that were dropped end below the mean
        ones = torch.ones(width, dtype=torch.float32, device=trial.device)
        equal = torch.full_like(x, 8, device=trial.device)
        kept = hidden(equal, ones, seed, 0 * ones, p, eps).cpu() > -0.05
        trial.require_share(kept, x.numel(), p)
    trial.compare(
        lambda *inputs: _Hidden.apply(*inputs, seed, p, eps),
        lambda x, w, b: F.layer_norm(F.gelu(x) * kept / (1 - p), (width,), w, b, eps),
        x,
        *trial.random(2, width, dtype=torch.float32),
    )
