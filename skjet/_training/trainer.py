"""From the settings of a fit to a trained skorch net."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from skorch.history import History
from tqdm.auto import tqdm

from skjet._training import user_callbacks
from skjet._training.best_epoch import BestEpoch
from skjet._training.callbacks import Progress, Schedule
from skjet._training.checkpoint import Checkpoint
from skjet._training.data import Examples, count_batches
from skjet._training.distributed import Processes
from skjet._training.net import TaggerNet
from skjet._training.objective import Objective
from skjet._training.optimizers import OPTIMIZERS
from skjet._training.schedules import SCHEDULES

_STEPS_BETWEEN_SYNCS = 100
_AUTO_STEPS_PER_EPOCH = 100
_MIN_AUTO_BATCH, _MIN_AUTO_BATCH_TO_COMPARE = 32, 256


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to train, with nothing left to look up in an estimator."""

    name: str
    net_class: type[TaggerNet]
    max_epochs: int
    #: None for as many jets as give an epoch 100 steps, up to ``max_auto_batch``.
    batch_size: int | None
    max_auto_batch: int
    lr: float
    #: The rates that differ from ``lr``, by a pattern of the weights' names.
    other_rates: dict[str, float]
    optimizer: str | Callable[..., torch.optim.Optimizer]
    weight_decay: float
    schedule: str | Callable[[float], float]
    patience: int | None
    callbacks: Sequence | None
    device: torch.device
    precision: str
    compile: bool | str
    verbose: int | str


@dataclass(frozen=True)
class Run:
    """What one fit starts from."""

    seed: int
    #: That of earlier warm starts.
    history: list[dict]
    checkpoint: Checkpoint | None
    processes: Processes


def build_net(
    net_class: type[TaggerNet],
    module: torch.nn.Module,
    objective: Objective,
    seed: int,
    history: list[dict],
    **options: Any,
) -> TaggerNet:
    net = net_class(module, objective, seed=seed, train_split=None, **options)
    net.initialize().history = History(history)
    net.module = type(module)  # skorch maps only module_ to the CPU when it unpickles
    return net


def train(
    settings: Settings,
    module: torch.nn.Module,
    objective: Objective,
    training: Examples,
    valid: Examples | None,
    run: Run,
) -> TaggerNet:
    if settings.patience is not None and valid is None:
        raise ValueError("patience needs validation jets. Set validation_fraction or pass X_val.")
    batch_size = settings.batch_size or auto_batch_size(
        len(training), settings.max_auto_batch, objective.compares_jets
    )
    n_steps = settings.max_epochs * count_batches(len(training), batch_size)
    is_leader = run.processes.is_leader
    silent = not (is_leader and _shows_bar(settings.verbose))
    # Processes must all read their losses at once, whichever of them has a callback that asks.
    reads_losses = settings.device.type == "cpu" or (settings.callbacks and run.processes.count > 1)
    # Every redraw stays in the log of a batch job.
    with tqdm(total=n_steps, desc=settings.name, unit="step", disable=silent, mininterval=2) as bar:
        net = build_net(
            settings.net_class,
            module,
            objective,
            run.seed,
            run.history,
            optimizer=_named(OPTIMIZERS, settings.optimizer),
            optimizer__weight_decay=settings.weight_decay,
            optimizer__param_groups=[(k, {"lr": lr}) for k, lr in settings.other_rates.items()],
            lr=settings.lr,
            max_epochs=settings.max_epochs,
            batch_size=batch_size,
            callbacks=[*_callbacks(settings, is_leader), ("progress", Progress(bar))],
            callbacks__print_log__keys_ignored=["restored"],
            verbose=is_leader and settings.verbose not in ("auto", 0, 1),
            device=str(settings.device),
            precision=settings.precision,
            compile=settings.compile,
            sync_every=1 if reads_losses else _STEPS_BETWEEN_SYNCS,
        )
        return net.train(training, valid, run.checkpoint, run.processes, bool(settings.callbacks))


def auto_batch_size(n_rows: int, largest: int, compares_jets: bool) -> int:
    smallest = _MIN_AUTO_BATCH_TO_COMPARE if compares_jets else _MIN_AUTO_BATCH
    return max(smallest, min(largest, n_rows // _AUTO_STEPS_PER_EPOCH))


def _callbacks(settings: Settings, is_leader: bool) -> list[Any]:
    users = user_callbacks.for_fit(settings.callbacks, is_leader)
    own: list[Any] = [("best_epoch", BestEpoch(settings.patience))]
    if factor := _named(SCHEDULES, settings.schedule):
        if user_callbacks.has_scheduler(users):
            raise ValueError(
                "An LRScheduler callback and the schedule parameter would both set the learning "
                "rate. Pass schedule='constant' to leave it to the callback."
            )
        own.append(("schedule", Schedule(factor)))
    return own + users


def _named(known: dict[str, Any], choice: Any) -> Any:
    return known[choice] if isinstance(choice, str) else choice


def _shows_bar(verbose: int | str) -> bool:
    if verbose == "auto":
        return sys.stderr.isatty() or "ipykernel" in sys.modules
    return verbose == 1
