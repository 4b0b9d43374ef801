"""Threads that each take one core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

_T = TypeVar("_T")


def map_in_threads(function: Callable[[Any], _T], items: Sequence, n_threads: int) -> list[_T]:
    """As a loop would, it gives the results in order, and raises the earliest item's error."""
    if (count := min(n_threads, len(items))) < 2:
        return list(map(function, items))
    with readers(count) as pool:
        return list(pool.map(function, items))


def readers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "skjet-reader", _use_one_thread, (_openmp(),))


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _use_one_thread(openmp: ThreadpoolController) -> None:
    """For this thread alone, unlike ``torch.set_num_threads``."""
    torch.get_num_threads()  # or torch would set the number when it first runs here
    openmp.limit(limits=1)
