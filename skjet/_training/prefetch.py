"""Threads that work ahead of the network."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

_T = TypeVar("_T")


def readers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "skjet-reader", _use_one_thread, (_openmp(),))


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _use_one_thread(openmp: ThreadpoolController) -> None:
    """For this thread alone, unlike ``torch.set_num_threads``."""
    torch.get_num_threads()  # or torch would set the number when it first runs here
    openmp.limit(limits=1)


def prefetched(items: Any, stream: torch.cuda.Stream | None = None) -> Iterator[_T]:
    """Produce the next item on a thread while the caller works on this one.

    On the caller's ``stream``, the thread's copies are queued ahead of the work that reads them.
    """
    with closing(items), readers(1) as pool:
        if stream is not None:
            pool.submit(_work_on, stream).result()
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def _work_on(stream: torch.cuda.Stream) -> None:
    torch.cuda.set_device(stream.device)  # or pinning memory would start a context on the first GPU
    torch.cuda.set_stream(stream)
