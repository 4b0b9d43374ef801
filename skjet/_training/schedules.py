"""Learning-rate schedules: the factor on ``lr`` as training progresses from 0 to 1."""

from collections.abc import Callable

import numpy as np


def one_cycle(progress: float) -> float:
    """ParticleNet's 8 + 8 + 4 epochs: up from a tenth, down again, then to almost nothing."""
    return float(np.interp(progress, [0, 0.4, 0.8, 1], [0.1, 1, 0.1, 1 / 6000]))


def flat_decay(progress: float) -> float:
    """ParT's: constant for 70% of the steps, then exponentially down to a hundredth."""
    return float(0.01 ** max(0.0, (progress - 0.7) / 0.3))


SCHEDULES: dict[str, Callable[[float], float] | None] = {
    "one_cycle": one_cycle,
    "flat_decay": flat_decay,
    "constant": None,
}
