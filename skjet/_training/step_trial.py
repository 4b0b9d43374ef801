"""Comparing a fast training step with the plain one, without a trace in the fit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from skjet._training.device import uses_bfloat16

#: Tensors by what they are, for the message.
Outcome = dict[str, list[Tensor]]

# Relative errors in float32 and bfloat16. Rounding changes a few neighbours and ReLUs, and Adam
# and Lion take whole steps on gradients that are only noise. Stale or missing work gives about 1.
_TOLERANCES = {
    "outputs": (0.01, 0.1),
    "statistics": (0.01, 0.1),
    "gradients": (0.05, 0.4),
    "updates": (0.3, 0.6),
}


@contextmanager
def undone(net: Any) -> Iterator[None]:
    """Put weights, statistics, the optimiser's tensors and the random state back, in place."""
    tensors, device = state_of(net), torch.device(net.device)
    saved = [x.detach().clone() for x in tensors]
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        net.optimizer_.zero_grad()
        with torch.no_grad():
            for x, before in zip(tensors, saved, strict=True):
                x.copy_(before)


def state_of(net: Any) -> list[Tensor]:
    kept = [x for state in net.optimizer_.state.values() for x in state.values()]
    return [*net.module_.parameters(), *net.module_.buffers(), *filter(torch.is_tensor, kept)]


def outcome_of(net: Any, step: Callable[[], dict[str, Tensor]], updates: bool) -> Outcome:
    """What a step gives, and either its ``updates`` of the weights or their gradients."""
    weights = [weight for weight in net.module_.parameters() if weight.requires_grad]
    with undone(net):
        net.optimizer_.zero_grad()
        before = [weight.detach().clone() for weight in weights]
        outcome = {
            "outputs": [x.detach().clone() for x in step().values()],
            "statistics": [x.clone() for x in net.module_.buffers() if x.is_floating_point()],
        }
        if updates:
            outcome["updates"] = [w.detach() - b for w, b in zip(weights, before, strict=True)]
        else:
            outcome["gradients"] = [w.grad if w.grad is not None else 0 * w.data for w in weights]
    return outcome


def require_agreement(net: Any, found: Outcome, expected: Outcome) -> None:
    half = uses_bfloat16(net.precision, torch.device(net.device), training=True)
    for name in filter(expected.get, expected):
        a, b = _joined(found[name]), _joined(expected[name])
        error = float((a - b).norm() / b.norm().clamp(min=1e-20))
        # If the plain step is not finite either, the fit is about to say so.
        if not error <= _TOLERANCES[name][half] and b.isfinite().all():
            raise ArithmeticError(f"its {name} differ from the plain step's by {error:.0%}")


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.flatten().double() for x in tensors])
