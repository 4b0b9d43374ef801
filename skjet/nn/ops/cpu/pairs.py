"""The usual pair features in one pass. Others, and gradients of momenta, take the reference."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from skjet.nn.ops.cpu import launch
from skjet.nn.ops.cpu.matmul import routes_apply
from skjet.nn.ops.reference import stacks
from skjet.nn.ops.registry import implements
from skjet.physics import P4
from skjet.physics.features import Particles
from skjet.physics.pairs import NOISY_SELF_PAIRS, PAIR_SETS

_VARIABLES = (*P4, "pt", "rapidity", "phi", "mass2")
_NAMES = PAIR_SETS["pp"]


@implements(stacks.pair_features, "cpu")
def pair_features(
    formulas: Mapping[str, Callable | None],
    fields: Mapping[str, Tensor],
    first: Tensor,
    second: Tensor,
) -> Tensor | None:
    if not _suit(formulas, fields) or first.ndim != 1 or first.shape != second.shape:
        return None
    if not all(launch.are_below(rows, len(fields["px"])) for rows in (first, second)):
        return None
    return _features(formulas, fields, first, second[:, None])[:, 0]


@implements(stacks.neighbor_features, "cpu")
def neighbor_features(
    formulas: Mapping[str, Callable | None], fields: Mapping[str, Tensor], neighbors: Tensor
) -> Tensor | None:
    if not _suit(formulas, fields) or neighbors.shape[:-1] != fields["px"].shape:
        return None
    if not launch.are_below(neighbors, len(neighbors) + 1):
        return None
    return _features(formulas, fields, torch.arange(len(neighbors), device="cpu"), neighbors)


def _suit(formulas: Mapping[str, Callable | None], fields: Mapping[str, Tensor]) -> bool:
    return (
        bool(formulas)
        and all(name in fields and not fields[name].requires_grad for name in P4)
        and routes_apply(fields["px"])
        and all(
            name in _NAMES and own in (None, NOISY_SELF_PAIRS.get(name))
            for name, own in formulas.items()
        )
    )


def _features(
    formulas: Mapping[str, Callable | None],
    fields: Mapping[str, Tensor],
    first: Tensor,
    others: Tensor,
) -> Tensor:
    particles = Particles(P4, lambda name: fields[name].double())
    variables = torch.stack([particles[name] for name in _VARIABLES], dim=1)
    result = fields["px"].new_empty(*others.shape, len(_NAMES))
    arrays = [x.contiguous().numpy() for x in (variables, first, others)]
    arguments = *arrays, formulas.get("ln_m2") is not None, result
    threads = launch.threads_for(result.numel())
    launch.call("pair_kernels.before_logarithms", *arguments, threads=threads)
    result.log_()
    return result if tuple(formulas) == _NAMES else result[..., [*map(_NAMES.index, formulas)]]
