"""From a classifier's parameters to a trained skorch net."""

import sys
from typing import Any

import torch
from skorch.callbacks import LRScheduler
from skorch.history import History
from tqdm.auto import tqdm

from skjet._training import user_callbacks
from skjet._training.callbacks import BestEpoch, Progress, Schedule
from skjet._training.checkpoint import Checkpoint
from skjet._training.data import Examples, count_batches
from skjet._training.device import resolve_device
from skjet._training.distributed import Processes
from skjet._training.loss import WeightedCrossEntropy
from skjet._training.net import TaggerNet
from skjet._training.optimizers import OPTIMIZERS
from skjet._training.schedules import SCHEDULES

_STEPS_BETWEEN_SYNCS = 100
_AUTO_STEPS_PER_EPOCH = 100


def build_net(module: torch.nn.Module, seed: int, history: list[dict], **options: Any) -> TaggerNet:
    options = {"criterion": WeightedCrossEntropy} | options
    net = TaggerNet(module, seed=seed, train_split=None, **options)
    net.initialize().history = History(history)
    net.module = type(module)  # skorch maps only module_ to the CPU when it unpickles
    return net


def train(
    settings: Any,
    module: torch.nn.Module,
    loss: WeightedCrossEntropy,
    training: Examples,
    valid: Examples | None,
    seed: int,
    history: list[dict],
    checkpoint: Checkpoint | None,
    processes: Processes,
) -> TaggerNet:
    """``settings`` is the classifier; ``history`` is that of earlier warm starts."""
    if settings.patience is not None and valid is None:
        raise ValueError("patience needs validation jets. Set validation_fraction or pass X_val.")
    batch_size = _batch_size(settings, len(training), loss.min_auto_batch)
    n_steps = settings.max_epochs * count_batches(len(training), batch_size)
    name = type(settings).__name__
    device = resolve_device(settings.device)
    lr, head_lr = _rates(settings)
    silent = not (processes.is_leader and _shows_bar(settings))
    # Every redraw stays in the log of a batch job.
    with tqdm(total=n_steps, desc=name, unit="step", disable=silent, mininterval=2) as bar:
        net = build_net(
            module,
            seed,
            history,
            criterion=loss,
            optimizer=OPTIMIZERS.get(settings.optimizer, settings.optimizer),
            optimizer__weight_decay=settings.weight_decay,
            optimizer__param_groups=[("output.*", {"lr": head_lr})] if head_lr != lr else [],
            lr=lr,
            max_epochs=settings.max_epochs,
            batch_size=batch_size,
            callbacks=[*_callbacks(settings, processes), ("progress", Progress(bar))],
            callbacks__print_log__keys_ignored=["restored"],
            verbose=processes.is_leader and settings.verbose != "auto" and settings.verbose > 1,
            device=str(device),
            precision=settings.precision,
            compile=settings.compile,
            # Users' callbacks may read each step's loss, as they can with skorch.
            sync_every=1 if device.type == "cpu" or settings.callbacks else _STEPS_BETWEEN_SYNCS,
        )
        return net.train(training, valid, checkpoint, processes, bool(settings.callbacks))


def _rates(settings: Any) -> tuple[float, float]:
    """The peak learning rates of the network and of its output layer."""
    tuning = settings.pretrained is not None
    lr = settings._paper_lr / (10 if tuning else 1) if settings.lr == "auto" else float(settings.lr)
    return lr, lr * settings.head_lr_factor if tuning else lr


def _batch_size(settings: Any, n_rows: int, smallest: int) -> int:
    if settings.batch_size != "auto":
        return int(settings.batch_size)
    return max(smallest, min(settings._paper_batch_size, n_rows // _AUTO_STEPS_PER_EPOCH))


def _callbacks(settings: Any, processes: Processes) -> list[Any]:
    users = user_callbacks.for_fit(settings.callbacks, processes.is_leader)
    own: list[Any] = [("best_epoch", BestEpoch(settings.patience))]
    if factor := SCHEDULES.get(settings.schedule, settings.schedule):
        if any(isinstance(user_callbacks.unnamed(item), LRScheduler) for item in users):
            raise ValueError(
                "An LRScheduler callback and the schedule parameter would both set the learning "
                "rate. Pass schedule='constant' to leave it to the callback."
            )
        own.append(("schedule", Schedule(factor)))
    return own + users


def _shows_bar(settings: Any) -> bool:
    if settings.verbose == "auto":
        return sys.stderr.isatty() or "ipykernel" in sys.modules
    return settings.verbose == 1
