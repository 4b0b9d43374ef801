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
from skjet.physics.pairs import FLOOR, NOISY_SELF_PAIRS, PAIR_SETS

_VARIABLES = (*P4, "pt", "rapidity", "phi", "mass2")
_NAMES = PAIR_SETS["pp"]


@implements(stacks.pair_features, "cpu")
def pair_features(
    formulas: Mapping[str, Callable | None],
    fields: Mapping[str, Tensor],
    first: Tensor,
    second: Tensor,
) -> Tensor | None:
    if not all(name in fields for name in P4) or not routes_apply(fields["px"]):
        return None
    if not formulas or any(fields[name].requires_grad for name in P4):
        return None
    for name, own in formulas.items():
        if name not in _NAMES or own not in (None, NOISY_SELF_PAIRS.get(name)):
            return None
    if first.ndim != 1 or first.shape != second.shape:
        return None
    if not all(launch.are_below(rows, len(fields["px"])) for rows in (first, second)):
        return None
    particles = Particles(P4, lambda name: fields[name].double())
    variables = torch.stack([particles[name] for name in _VARIABLES], dim=1)
    result = fields["px"].new_empty(len(first), len(_NAMES))
    arrays = [x.contiguous().numpy() for x in (variables, first, second)]
    arguments = *arrays, formulas.get("ln_m2") is not None, result
    launch.call(
        "pair_kernels.before_logarithms", *arguments, threads=launch.threads_for(result.numel())
    )
    result.clamp_(min=FLOOR).log_()
    return result if tuple(formulas) == _NAMES else result[:, [*map(_NAMES.index, formulas)]]
