"""The fitted state of an estimator that holds no network of its own."""

from typing import Any


class PlainState:
    def _fitted_state(self) -> dict[str, Any]:
        """All that a model file keeps of a fit."""
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def _restore(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
