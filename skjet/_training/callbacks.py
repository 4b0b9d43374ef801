"""The skorch callbacks behind a classifier's parameters."""

import math
from collections.abc import Callable
from typing import Any

from skorch.callbacks import Callback, EarlyStopping
from tqdm.auto import tqdm

from skjet._training.net import StopTraining, TaggerNet


class Schedule(Callback):
    """Set the learning rate at every step, from the step's number alone."""

    def __init__(self, factor: Callable[[float], float]) -> None:
        self.factor = factor

    def on_batch_begin(self, net: TaggerNet, training: bool = False, **kwargs: Any) -> None:
        if training:
            factor = self.factor(net.progress)
            for group in net.optimizer_.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor
            net.history_.record_batch("lr", net.optimizer_.param_groups[-1]["lr"])


class BestEpoch(Callback):
    """End on the weights with the lowest validation loss; stop after ``patience`` worse epochs."""

    def __init__(self, patience: int | None) -> None:
        self.patience = patience

    def initialize(self) -> "BestEpoch":
        self.loss_, self.epoch_ = math.inf, 0
        self.weights_: dict[str, Any] = {}
        return self

    def on_train_begin(self, net: TaggerNet, dataset_valid: Any = None, **kwargs: Any) -> None:
        self.last_gain_ = len(net.history)
        earlier = [row["epoch"] for row in net.history if row.pop("restored", False)]
        if earlier and dataset_valid is not None:  # a warm start has to beat its starting point
            self._keep(net, earlier[-1], net.loss_on(dataset_valid))

    def on_epoch_end(self, net: TaggerNet, **kwargs: Any) -> None:
        epoch, loss = len(net.history), net.history[-1].get("valid_loss", math.inf)
        if loss < self.loss_:
            self._keep(net, epoch, loss)
        elif self.patience is not None and epoch - self.last_gain_ >= self.patience:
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

    def _keep(self, net: TaggerNet, epoch: int, loss: float) -> None:
        self.loss_, self.epoch_, self.last_gain_ = loss, epoch, len(net.history)
        self.weights_ = {name: x.clone() for name, x in net.module_.state_dict().items()}


class Progress(Callback):
    """One bar for the whole fit."""

    def __init__(self, bar: tqdm | None) -> None:
        self.bar = bar

    def on_batch_end(self, net: TaggerNet, training: bool = False, **kwargs: Any) -> None:
        if training and self.bar is not None:
            self.bar.update(net.steps_done - self.bar.n)

    def on_epoch_end(self, net: TaggerNet, **kwargs: Any) -> None:
        if self.bar is not None:
            shown = ("epoch", "train_loss", "valid_loss")
            self.bar.set_postfix({k: v for k, v in net.history[-1].items() if k in shown})

    def on_train_end(self, net: TaggerNet, **kwargs: Any) -> None:
        self.bar = None  # it cannot be pickled
