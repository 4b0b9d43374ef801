"""How a network is trained where the user does not say."""

from typing import NamedTuple


class Recipe(NamedTuple):
    optimizer: str
    #: At the schedule's peak.
    lr: float
    schedule: str
    max_epochs: int
    batch_size: int
    weight_decay: float = 0.0
