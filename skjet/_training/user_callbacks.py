"""The skorch callbacks that users bring: copying them, and telling those that only report."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from skorch.callbacks import Checkpoint, LRScheduler, TensorBoard, TrainEndCheckpoint

from skjet._training.device import on_host


def unnamed(item: Any) -> Any:
    """skorch takes a callback either alone or as a ``(name, callback)`` pair."""
    return item[1] if isinstance(item, tuple | list) else item


def has_scheduler(items: Sequence | None) -> bool:
    return any(isinstance(unnamed(item), LRScheduler) for item in items or ())


def for_fit(items: Sequence | None, is_leader: bool) -> list[Any]:
    """Copies, since callbacks keep state. Only the leading process writes logs and files."""
    return [
        _apply(copy.copy, item) for item in items or [] if is_leader or not _writes(unnamed(item))
    ]


def for_clone(items: Any) -> Any:
    """Shallow copies: scikit-learn's deep ones would fail on a writer, or log to a dead copy."""
    return _apply_to_all(copy.copy, items)


def for_pickle(items: Any) -> Any:
    """The callbacks without open files or a GPU's tensors, so that they can be sent anywhere."""
    return on_host(_apply_to_all(_with_closed_writer, items))


def identity(items: Sequence | None) -> list[Any]:
    """What a checkpoint knows callbacks by. Where a logger writes differs from run to run."""
    return [_apply(_without_destination, item) for item in items or []]


def _apply_to_all(function: Callable[[Any], Any], items: Any) -> Any:
    if not isinstance(items, list | tuple):
        return items
    return type(items)(_apply(function, item) for item in items)


def _apply(function: Callable[[Any], Any], item: Any) -> Any:
    return (item[0], function(item[1])) if isinstance(item, tuple | list) else function(item)


def _is_logger(callback: Any) -> bool:
    return any(base.__module__ == TensorBoard.__module__ for base in type(callback).__mro__)


def _writes(callback: Any) -> bool:
    return _is_logger(callback) or isinstance(callback, Checkpoint | TrainEndCheckpoint)


def _without_destination(callback: Any) -> Any:
    if not _is_logger(callback):
        return callback
    destinations = ("writer", "run", "client", "wandb_run", "experiment", "sink")
    return type(callback), {k: v for k, v in vars(callback).items() if k not in destinations}


def _with_closed_writer(callback: Any) -> Any:
    if isinstance(callback, TensorBoard) and hasattr(callback.writer, "all_writers"):
        # A closed SummaryWriter opens a file of its own in the same folder when it is next used.
        callback = copy.copy(callback)
        callback.writer = writer = copy.copy(callback.writer)
        writer.file_writer = writer.all_writers = None
        callback.close_after_train = True  # nobody else holds this copy
    return callback
