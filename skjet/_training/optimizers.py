"""Optimisers by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch


class Ranger(torch.optim.RAdam):
    """RAdam inside Lookahead (k = 6, α = 0.5), with the settings of the ParT paper."""

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        super().__init__(
            params, lr, (0.95, 0.999), 1e-5, weight_decay, decoupled_weight_decay=True, foreach=True
        )
        self.register_step_post_hook(_look_ahead)


@torch.no_grad()
def _look_ahead(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for weight, state in optimizer.state.items():
        if "slow" not in state:
            state["slow"] = weight.clone()
        elif int(state["step"]) % 6 == 0:
            weight.copy_(state["slow"].lerp_(weight, 0.5))


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adam": partial(torch.optim.Adam, fused=True),
    "ranger": Ranger,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}
