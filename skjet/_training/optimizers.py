"""Optimisers by name."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from skjet._utils import torch_private
from skjet.nn.ops.cpu import products
from skjet.nn.ops.cpu.matmul import routes_apply

_MIN_MUON_WIDTH = 16  # the default recipes were tuned with narrower matrices left to AdamW
_QUINTIC, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5


class Ranger(torch.optim.RAdam):
    """RAdam inside Lookahead (k = 6, α = 0.5), with the settings of the ParT paper."""

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        super().__init__(
            params, lr, (0.95, 0.999), 1e-5, weight_decay, decoupled_weight_decay=True, foreach=True
        )
        self._initial = {w: w.detach().clone() for g in self.param_groups for w in g["params"]}
        self.register_step_post_hook(lambda *_: self._look_ahead())

    @torch.no_grad()
    def _look_ahead(self) -> None:
        for weight, state in self.state.items():
            # RAdam only sets up a state that is empty, so this cannot go in before its first step.
            slow = state.setdefault("slow", self._initial.pop(weight, None))
            if int(state["step"]) % 6 == 0:
                weight.copy_(slow.lerp_(weight, 0.5))


class Lion(torch.optim.Optimizer):
    """Steps by the sign of a momentum (arXiv:2302.06675), with β = (0.9, 0.99)."""

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                if weights := [weight for weight in group["params"] if weight.grad is not None]:
                    self._update(weights, group["lr"], group["weight_decay"])
        return loss

    def _update(self, weights: list[Any], lr: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        grads, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
        directions = torch_private.foreach_sign(torch_private.foreach_lerp(momenta, grads, 0.1))
        _descend(weights, directions, 1 - lr * weight_decay, -lr)
        torch_private.foreach_lerp_(momenta, grads, 0.01)


class Muon(torch.optim.AdamW):
    """Muon (orthogonalised momentum) for the hidden matrices, and AdamW for all other weights.

    Its updates are scaled to AdamW's typical size (arXiv:2502.16982), so one rate serves both.
    torch's own Muon takes matrices only and works in bfloat16, which many CPUs merely emulate.
    """

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        super().__init__(params, lr, weight_decay=weight_decay, fused=True)
        #: To be set before the first step, from :func:`hidden_matrices`.
        self.hidden: set[torch.Tensor] = set()

    def orthogonalizes(self, weight: torch.Tensor) -> bool:
        return weight in self.hidden and min(weight.shape) >= _MIN_MUON_WIDTH

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                by_shape = defaultdict(list)
                for weight in group["params"]:
                    if weight.grad is not None and self.orthogonalizes(weight):
                        by_shape[weight.shape].append(weight)
                for weights in by_shape.values():
                    self._update(weights, group["lr"], group["weight_decay"])
        super().step()
        return loss

    def _update(self, weights: list[Any], lr: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:  # AdamW's loader expects a step in every state
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        grads, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
        torch_private.foreach_lerp_(momenta, grads, 0.05)
        updates = _orthogonalize(torch.stack(torch_private.foreach_lerp(grads, momenta, 0.95)))
        rate = -0.2 * lr * max(weights[0].shape) ** 0.5
        _descend(weights, updates.unbind(), 1 - lr * weight_decay, rate)
        for weight in weights:
            weight.grad = None  # so that AdamW passes it over


def _descend(weights: list[Any], updates: Any, decay: Any, rate: Any) -> None:
    """In a recorded step the factors are tensors, so that a replay reads them anew."""
    torch_private.foreach_mul_(weights, decay)
    if isinstance(rate, torch.Tensor):
        torch_private.foreach_mul_(updates, rate)
        rate = 1
    torch_private.foreach_add_(weights, updates, alpha=rate)


def takes_rates_as_tensors(optimizer: torch.optim.Optimizer) -> bool:
    """Whether it can step without the host. A subclass may do anything."""
    if type(optimizer) in (torch.optim.Adam, torch.optim.AdamW):
        return all(group["fused"] for group in optimizer.param_groups)
    return type(optimizer) in (Lion, Muon)


def _orthogonalize(x: torch.Tensor) -> torch.Tensor:
    """Five Newton–Schulz steps bring the singular values of each matrix near one."""
    if routes_apply(x):
        return products.orthogonalize(x, _QUINTIC, _NEWTON_SCHULZ_STEPS)
    if x.shape[1] > x.shape[2]:
        return _orthogonalize(x.mT).mT.contiguous()
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    a, b, c = _QUINTIC
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adam": partial(torch.optim.Adam, fused=True),
    "ranger": Ranger,
    "lion": Lion,
    "muon": Muon,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}
