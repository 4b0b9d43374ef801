"""A stack's two passes as launches. ``kernels/stacks.py`` explains the tensors."""

from typing import Any

import torch
from torch import Tensor

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.gpu.launch import MIN_DOT, tile_for, tiles
from skjet.nn.ops.gpu.segments import sort_into_groups

TILE = 64  # rows
#: Programs that share the rows of a weight's gradient: enough to fill a large GPU a few times.
_WEIGHT_PROGRAMS = 512


@launch.operator
def stack_forward(
    x: Tensor,
    neighbors: Tensor | None,
    scales: list[Tensor],
    shifts: list[Tensor],
    weights: list[Tensor],
    activations: str,
    training: bool,
    eps: float,
    dtype: torch.dtype,
) -> list[Tensor]:
    """The result, the norms, and each ``z`` but the first."""
    k = 1 if neighbors is None else int(neighbors.shape[1])
    n_rows, z, norms, parts = x.shape[0] * k, [x], [], None
    if training:
        width = int(scales[0].shape[0])
        parts = _parts(x, n_rows, width)
        _each_tile("moments", n_rows, TILE, x, neighbors, parts, n_rows, C=width, K=k)
    for i, activation in enumerate(activations.split()):
        norms.append(_norm(parts, scales[i], shifts[i], n_rows, eps))
        source, width = (z[i], None if i else neighbors, norms[i]), int(scales[i].shape[0])
        constants = {"C": width, "K": k, "ACTIVATION": activation}
        if i == len(weights):
            result = x.new_empty(x.shape[0], width, dtype=dtype)
            _each_tile("finish", x.shape[0], TILE // 4, *source, result, n_rows, **constants)
            break
        after = int(weights[i].shape[0])
        z.append(x.new_empty(n_rows, after, dtype=dtype))
        parts = _parts(x, n_rows, after) if training else None
        tile_after = tile_for(after, MIN_DOT, 128)
        launch.run(
            "stacks.layer",
            (tiles(n_rows, TILE) * tiles(after, tile_after),),
            *(*source, weights[i], z[-1], parts, n_rows),
            **constants,
            AFTER=after,
            TILE=TILE,
            TILE_C=tile_for(width, MIN_DOT, 64 // dtype.itemsize),
            TILE_AFTER=tile_after,
            PRECISION=launch.precision(weights[i]),
            num_warps=4,
            num_stages=2,
        )
    return [result, *norms, *z[1:]]


@launch.operator
def stack_backward(
    grad: Tensor,
    z: list[Tensor],
    neighbors: Tensor | None,
    norms: list[Tensor],
    weights: list[Tensor],
    activations: str,
    training: bool,
    of_input: bool,
) -> list[Tensor]:
    """Each norm's sums, the gradient of each weight, and that of the input if it is wanted."""
    k = 1 if neighbors is None else int(neighbors.shape[1])
    n_rows, names, last = grad.shape[0] * k, activations.split(), len(weights)
    sources = [(z[i], None if i else neighbors, norms[i]) for i in range(last + 1)]
    constants: list[dict[str, Any]] = [
        {"C": int(norm.shape[1]), "K": k, "ACTIVATION": name}
        for norm, name in zip(norms, names, strict=True)
    ]
    parts = _parts(grad, n_rows, constants[last]["C"])
    _each_tile(
        "finish_backward", n_rows, TILE, *sources[last], grad, parts, n_rows, **constants[last]
    )
    sums, gradients = [parts.sum(0)], list[Tensor]()
    for i in reversed(range(last)):
        tensors = *sources[i], z[i + 1], norms[i + 1], grad, sums[0] if training else None
        layer = constants[i] | {
            "AFTER": constants[i + 1]["C"],
            "ACTIVATION_AFTER": names[i + 1],
            "LAST": i + 1 == last,
            "PRECISION": launch.precision(grad),
        }
        gradients.insert(0, _weight_gradient(tensors, n_rows, layer))
        grad, parts = _through_layer(tensors, weights[i], n_rows, layer)
        sums.insert(0, parts.sum(0))
    if of_input:
        n, order, bounds = z[0].shape[0], None, None
        if neighbors is not None:
            order, bounds = sort_into_groups(neighbors.flatten().int(), n)
        gradients.append(z[0].new_empty(z[0].shape))
        _each_tile(
            "input_backward",
            n,
            TILE // 4,
            *(*sources[0], grad, sums[0] if training else None, order, bounds, gradients[-1]),
            n_rows,
            **constants[0],
            LAST=not last,
        )
    return sums + gradients


def _parts(like: Tensor, n_rows: int, width: int) -> Tensor:
    return like.new_empty(tiles(n_rows, TILE), 2, width, dtype=torch.float32)


def _each_tile(name: str, n: int, tile: int, *arguments: Any, **constants: Any) -> None:
    tile_c = tile_for(constants["C"], most=64)
    grid = (tiles(n, tile) * tiles(constants["C"], tile_c),)
    launch.run(f"stacks.{name}", grid, *arguments, **constants, TILE=tile, TILE_C=tile_c)


def _norm(parts: Tensor | None, scale: Tensor, shift: Tensor, n_rows: int, eps: float) -> Tensor:
    if parts is None:
        zero, one = torch.zeros_like(scale), torch.ones_like(scale)
        return torch.stack([zero, one, scale, shift, one])
    width = int(scale.shape[0])
    norm, tile_c = scale.new_empty(5, width), tile_for(width, most=8)
    launch.run(
        "stacks.merge_moments",
        (tiles(width, tile_c),),
        *(parts, scale, shift, norm, n_rows, eps),
        C=width,
        TILE=TILE,
        TILE_PARTS=512,
        TILE_C=tile_c,
        num_warps=8,
    )
    return norm


def _through_layer(
    tensors: tuple, weight: Tensor, n_rows: int, layer: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    width, tile_c = layer["C"], tile_for(layer["C"], MIN_DOT, 128)
    grad, parts = weight.new_empty(n_rows, width), _parts(weight, n_rows, width)
    launch.run(
        "stacks.layer_backward",
        (tiles(n_rows, TILE) * tiles(width, tile_c),),
        *(*tensors, weight, grad, parts, n_rows),
        **layer,
        TILE=TILE,
        TILE_C=tile_c,
        TILE_AFTER=tile_for(layer["AFTER"], MIN_DOT, 64 // weight.element_size()),
        num_warps=8 if tile_c > 64 else 4,
        num_stages=2,
    )
    return grad, parts


def _weight_gradient(tensors: tuple, n_rows: int, layer: dict[str, Any]) -> Tensor:
    width, after = layer["C"], layer["AFTER"]
    tile_c, tile_after = tile_for(width, MIN_DOT, 128), tile_for(after, MIN_DOT, 64)
    grid = tiles(width, tile_c), tiles(after, tile_after)
    shares = torch.sym_min(tiles(_WEIGHT_PROGRAMS, grid[0] * grid[1]), tiles(n_rows, 4 * TILE))
    parts = tensors[0].new_empty(shares, after, width, dtype=torch.float32)
    launch.run(
        "stacks.weight_backward",
        (*grid, shares),
        *(*tensors, parts, n_rows),
        **layer,
        TILE=TILE // 2,
        TILE_C=tile_c,
        TILE_AFTER=tile_after,
        num_warps=8 if tile_c > 64 else 4,
    )
    return parts.sum(0)
