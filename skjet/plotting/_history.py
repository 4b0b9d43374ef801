"""The losses of a fit."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skjet._utils.chain import network_of
from skjet.plotting._common import legend, one_axes

_LOSSES = {"train_loss": "Training", "valid_loss": "Validation"}


@dataclass(eq=False)
class TrainingHistoryDisplay:
    """The training and validation loss of each epoch, and the epoch whose weights were kept.

    Attributes
    ----------
    losses : dict
        By legend entry, the loss of each epoch.
    best_epoch : int or None
    ax_, figure_ : matplotlib objects
    """

    losses: dict[str, np.ndarray]
    best_epoch: int | None = None

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a fitted skjet classifier, also inside a pipeline, a search or a wrapper."""
        check_is_fitted(estimator)
        return cls.from_history(network_of(estimator).history_, ax=ax)

    @classmethod
    def from_history(cls, history: Any, *, ax: Any = None) -> Self:
        """Plot a classifier's ``history_``."""
        if not len(history):
            raise ValueError("The history is empty, as that of imported weights is. Fit first.")
        losses = {
            label: np.array([row.get(key, np.nan) for row in history])
            for key, label in _LOSSES.items()
            if any(key in row for row in history)
        }
        kept = [row["epoch"] for row in history if row.get("restored")]
        return cls(losses, kept[-1] if kept else None).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves, again if need be."""
        ax = one_axes(ax)
        for label, losses in self.losses.items():
            ax.plot(np.arange(1, len(losses) + 1), losses, marker="o", label=label)
        if self.best_epoch is not None:
            ax.axvline(self.best_epoch, color="0.5", linestyle="--", linewidth=1, label="Kept")
        ax.set(xlabel="Epoch", ylabel="Loss")
        ax.locator_params(axis="x", integer=True)
        ax.tick_params(axis="x", which="minor", length=0)
        legend(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self
