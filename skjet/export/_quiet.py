"""Hiding what the exporters report for their own developers, in the exporting thread alone."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from skjet._training.device import TORCH_STATE_LOCK

_this_thread = threading.local()


def _is_quiet() -> bool:
    return getattr(_this_thread, "is_quiet", False)


class _MatchesWhileQuiet(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _is_quiet()


class _AnyWarningWhileQuiet(Warning, metaclass=_MatchesWhileQuiet):
    """A category for a filter. ``catch_warnings`` would act on every thread."""


def _is_shown(record: logging.LogRecord) -> bool:
    return record.levelno > logging.WARNING or not _is_quiet()


@contextmanager
def quiet() -> Iterator[None]:
    """Also waits for other threads' fits and exports."""
    with TORCH_STATE_LOCK, ExitStack() as undo:
        _this_thread.is_quiet = True
        undo.callback(setattr, _this_thread, "is_quiet", False)
        warnings.simplefilter("ignore", _AnyWarningWhileQuiet)
        undo.callback(_remove_warning_filter)
        if logging.lastResort and not logging.root.handlers:
            # ONNX Runtime calls logging.warning, which would configure a root without handlers.
            logging.root.addHandler(stand_in := _LastResort())
            undo.callback(logging.root.removeHandler, stand_in)
        for handler in _handlers():
            handler.addFilter(_is_shown)
            undo.callback(handler.removeFilter, _is_shown)
        yield


class _LastResort(logging.Handler):
    """Does what logging does with a record that no handler takes."""

    def emit(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger(record.name)
        while logger.parent and not logger.handlers:
            logger = logger.parent
        fallback = logging.lastResort
        if fallback and logger.handlers == [self] and record.levelno >= fallback.level:
            fallback.handle(record)


def _handlers() -> set[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    return {handler for logger in loggers for handler in getattr(logger, "handlers", ())}


def _remove_warning_filter() -> None:
    filters: list = warnings.filters  # type: ignore[assignment]
    filters[:] = [entry for entry in filters if entry[2] is not _AnyWarningWhileQuiet]
