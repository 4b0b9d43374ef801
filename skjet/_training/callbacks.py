"""The skorch callbacks behind a classifier's parameters."""

from collections.abc import Callable
from typing import Any

from skorch.callbacks import Callback
from tqdm.auto import tqdm

from skjet._training.net import TaggerNet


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
