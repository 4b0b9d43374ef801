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

    def with_muon(self, lr: float) -> "Recipe":
        """The rival in ``benchmarks/recipes.py``, for the same epochs and batches."""
        return self._replace(optimizer="muon", lr=lr, schedule="trapezoid", weight_decay=0.05)
