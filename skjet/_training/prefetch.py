"""Threads that work ahead of the network."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, TypeVar

import torch

from skjet._utils.threads import readers

_T = TypeVar("_T")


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
