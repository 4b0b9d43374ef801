"""Learning-rate schedules: the factor on ``lr`` as training progresses from 0 to 1."""

from collections.abc import Callable

import numpy as np


def one_cycle(progress: float) -> float:
    """ParticleNet's 8 + 8 + 4 epochs: up from a tenth, down again, then to almost nothing."""
    return float(np.interp(progress, [0, 0.4, 0.8, 1], [0.1, 1, 0.1, 1 / 6000]))


def trapezoid(progress: float) -> float:
    """Up in 5% of the steps, constant until 30%, then straight down."""
    return float(np.interp(progress, [0, 0.05, 0.3, 1], [0.02, 1, 1, 0.003]))


def flat_decay(progress: float) -> float:
    """ParT's: constant for 70% of the steps, then exponentially down to a hundredth."""
    return float(0.01 ** max(0.0, (progress - 0.7) / 0.3))


def steps(progress: float) -> float:
    """The convolutional baselines': divided by ten after each third."""
    return 0.1 ** int(3 * progress)


def staircase(progress: float) -> float:
    """For PCT and ABCNet: multiplied by 0.7 after each tenth."""
    return 0.7 ** int(10 * progress)


def cosine(progress: float) -> float:
    return float(0.5 + 0.5 * np.cos(np.pi * progress))


def cosine_restarts(progress: float) -> float:
    """LorentzNet's 35 epochs: 4 of warm-up, cosines of 4, 8 and 16, then halving in each of 3.

    As in its authors' code, the halving starts from the rate of the last cosine's last epoch.
    """
    epoch = 35 * progress
    if epoch < 4:
        return (int(epoch) + 1) / 4
    if epoch >= 31:
        return cosine(15 / 16) * 0.5 ** (int(epoch) - 31)
    return cosine(epoch / 2 ** int(np.log2(epoch)) - 1)


SCHEDULES: dict[str, Callable[[float], float] | None] = {
    "one_cycle": one_cycle,
    "trapezoid": trapezoid,
    "flat_decay": flat_decay,
    "steps": steps,
    "staircase": staircase,
    "cosine": cosine,
    "cosine_restarts": cosine_restarts,
    "constant": None,
}
