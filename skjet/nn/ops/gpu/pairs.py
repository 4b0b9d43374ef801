"""The built-in pair features. Users' formulas, and gradients of momenta, take the reference."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.gpu.trial import Trial, passes
from skjet.nn.ops.reference import stacks
from skjet.nn.ops.registry import implements
from skjet.physics import P4, pairs
from skjet.physics.features import Particles

TILE = 128
_VARIABLES = (*P4, "pt", "p", "rapidity", "phi", "mass2")
#: What the kernel can compute, by the names of its arguments.
_FORMULAS = {
    **pairs.PAIR_FEATURES,
    **{f"noisy_{name}": formula for name, formula in pairs.NOISY_SELF_PAIRS.items()},
}


@implements(stacks.pair_features, "triton")
def pair_features(
    formulas: Mapping[str, Callable | None],
    fields: Mapping[str, Tensor],
    first: Tensor,
    second: Tensor,
) -> Tensor | None:
    if not launch.applies(fields["px"], dtypes=(torch.float32,)) or first.shape != second.shape:
        return None
    wanted = [name if own is None else f"noisy_{name}" for name, own in formulas.items()]
    for name, own in zip(wanted, formulas.values(), strict=True):
        if name not in _FORMULAS or not (own is None or own is _FORMULAS[name]):
            return None
    if torch.is_grad_enabled() and any(fields[name].requires_grad for name in P4):
        return None
    names = " ".join(wanted)
    if not passes(_check_pair_features, first.device, torch.float32, names):
        return None
    return _features(names, fields, first, second)


def _features(names: str, fields: Mapping[str, Tensor], first: Tensor, second: Tensor) -> Tensor:
    particles = Particles(P4, lambda name: fields[name].double())
    variables = torch.stack([particles[name] for name in _VARIABLES], dim=1)
    return form_pairs(variables, first, second, names)


@launch.operator
def form_pairs(variables: Tensor, first: Tensor, second: Tensor, names: str) -> Tensor:
    n, columns = first.shape[0], {name: i for i, name in enumerate(names.split())}
    features = variables.new_empty(n, len(columns), dtype=torch.float32)
    launch.run(
        "pairs.features",
        (launch.tiles(n, TILE),),
        variables,
        first,
        second,
        features,
        n,
        N_FEATURES=len(columns),
        TILE=TILE,
        **dict.fromkeys(_FORMULAS) | columns,
        num_warps=4,
    )
    return features


def _check_pair_features(trial: Trial, names: str) -> None:
    p = 20 * trial.random(trial.packing.n_particles, 3)
    p[-30:] = p[-1] + 1e-3 * p[-30:]  # nearly collinear, where float32 would not do
    fields = dict(zip(P4, [*p.unbind(1), p.norm(dim=1) * 1.00001], strict=True))
    there = {name: x.to(trial.device) for name, x in fields.items()}
    found = _features(names, there, *trial.packing.pairs)
    formulas = {name: _FORMULAS[name] for name in names.split()}
    expected = pairs.pair_features(formulas, fields, *trial.host_packing.pairs)
    trial.require_close(found.unbind(1), expected.unbind(1))
