"""Which epoch's weights a fit ends on.

The lowest of many noisy validation losses is often an early epoch's luck. So the latest epoch is
kept unless it is clearly worse than the best, judged by how the difference scatters among the
validation batches.
"""

import math
import warnings
from typing import Any

import numpy as np
from scipy.special import stdtrit
from sklearn.exceptions import ConvergenceWarning
from skorch.callbacks import Callback, EarlyStopping

from skjet._training.net import StopTraining, TaggerNet

#: Each validation batch's loss and size.
Losses = list[list[float]]

_CONFIDENCE = 0.99
# A diverged network's losses scatter too much for any test, so this factor needs none.
_BEYOND_DOUBT = 3
# A fit is still improving if its last third lowers the validation loss by a tenth.
_EARLY_PART, _LARGE_GAIN = 2 / 3, 0.1


class BestEpoch(Callback):
    """Keep the latest epoch that is as good as the best; stop after ``patience`` without a gain."""

    def __init__(self, patience: int | None) -> None:
        self.patience = patience

    def initialize(self) -> "BestEpoch":
        self.lowest_: Losses = []
        self.lowest_early_: Losses = []
        self.epoch_, self.loss_to_beat_ = 0, math.inf
        self.weights_: dict[str, Any] = {}
        return self

    def on_train_begin(self, net: TaggerNet, dataset_valid: Any = None, **kwargs: Any) -> None:
        self.last_gain_ = len(net.history)
        earlier = [row["epoch"] for row in net.history if row.pop("restored", False)]
        if earlier and dataset_valid is not None:  # a warm start has to beat its starting point
            self.lowest_ = net.losses_on(dataset_valid)
            self.loss_to_beat_ = _mean(self.lowest_)
            self._keep(net, earlier[-1])

    def on_epoch_end(self, net: TaggerNet, **kwargs: Any) -> None:
        epoch, batches = len(net.history), net.history[-1]["batches"]
        losses = [[b["valid_loss"], b["valid_batch_size"]] for b in batches if "valid_loss" in b]
        if not losses:
            return
        if not self.lowest_ or _mean(losses) < _mean(self.lowest_):
            self.lowest_, self.last_gain_ = losses, epoch
        if _mean(losses) < self.loss_to_beat_ and not clearly_worse(losses, self.lowest_):
            self._keep(net, epoch)
        if net.progress <= _EARLY_PART:
            self.lowest_early_ = self.lowest_
        if self.patience is not None and epoch - self.last_gain_ >= self.patience:
            raise StopTraining

    def on_train_end(self, net: TaggerNet, **kwargs: Any) -> None:
        epoch = self.epoch_
        if self.weights_:
            net.module_.load_state_dict(self.weights_)
        for _, callback in net.callbacks_:  # the user's own choice of epoch wins
            if isinstance(callback, EarlyStopping) and callback.load_best:
                epoch = callback.best_epoch_
                net.module_.load_state_dict(callback.best_model_weights_)
        net.history[epoch - 1]["restored"] = True  # without validation, the last
        self.weights_ = {}
        if not net.stopped and self.epoch_ == len(net.history):
            self._warn_if_still_improving(net.max_epochs)

    def _keep(self, net: TaggerNet, epoch: int) -> None:
        self.epoch_ = epoch
        self.weights_ = {name: x.clone() for name, x in net.module_.state_dict().items()}

    def _warn_if_still_improving(self, max_epochs: int) -> None:
        if not self.lowest_early_:
            return
        before, now = _mean(self.lowest_early_), _mean(self.lowest_)
        if before - now > _LARGE_GAIN * abs(before) and clearly_worse(
            self.lowest_early_, self.lowest_
        ):
            warnings.warn(
                f"The network was still improving when its {max_epochs} epochs ended: their last "
                f"third lowered the validation loss from {before:.3g} to {now:.3g}. "
                "Raise max_epochs.",
                ConvergenceWarning,
                stacklevel=1,
            )


def clearly_worse(losses: Losses, other: Losses) -> bool:
    """A one-sided t-test of the mean losses."""
    # Negative weights can cancel a mean loss, so its size is taken from the batches.
    if _mean(losses) > _BEYOND_DOUBT * _mean(np.abs(other).tolist()):
        return True
    (a, sizes), (b, other_sizes) = np.transpose(losses), np.transpose(other)
    if (count := min(len(a), len(b))) < 2:
        return False
    if np.array_equal(sizes, other_sizes):
        variance = _variance_of_mean(a - b, sizes)
    else:  # the fit was resumed on another device, which makes other batches
        variance = _variance_of_mean(a, sizes) + _variance_of_mean(b, other_sizes)
    return bool(_mean(losses) - _mean(other) > stdtrit(count - 1, _CONFIDENCE) * variance**0.5)


def _mean(losses: Losses) -> float:
    values, sizes = np.transpose(losses)
    return float(np.average(values, weights=sizes))


def _variance_of_mean(values: np.ndarray, sizes: np.ndarray) -> float:
    deviations = (values - np.average(values, weights=sizes)) * sizes / sizes.sum()
    return float(deviations @ deviations) * len(values) / (len(values) - 1)
