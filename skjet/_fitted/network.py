"""All that a trained network consists of."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from torch import Tensor

from skjet._fitted.inputs import InputSpec


@dataclass(frozen=True)
class FittedNetwork:
    #: The family of estimators that can take these weights, such as ``"ParticleNet"``.
    kind: str
    #: The estimator's parameters that define the network.
    architecture: dict[str, Any]
    inputs: InputSpec
    #: The fitted main task.
    task: Any
    weights: dict[str, Tensor]
    #: The further tasks that have a head, in the order of the heads.
    tasks: dict[str, Any] = field(default_factory=dict)
    history: list[dict] = field(default_factory=list)
    seed: int = 0
    #: What the fit applied, and what it left out.
    augmentation: dict[str, Any] = field(default_factory=dict)

    def to_state(self) -> dict[str, Any]:
        """For the model file. Released files fix these keys."""
        state = {f.name: getattr(self, f.name) for f in fields(self)}
        return state | {"inputs": self.inputs.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {"inputs": InputSpec.from_state(state["inputs"])}
        return cls(**state | typed)
