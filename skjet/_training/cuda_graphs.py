"""Recording a function's work on a GPU, to replay it with a single call."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import torch

from skjet._utils import torch_private

_T = TypeVar("_T")
_MEMORY_MARGIN = 1.25


class NoRoomError(Exception):
    """Graphs keep their memory to themselves, so the device must hold a step twice."""


class CudaGraphs:
    """Graphs that share their memory: a result lasts only until any of them is next replayed."""

    def __init__(self, device: torch.device) -> None:
        self.device = torch.cuda.current_device() if device.index is None else device.index
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(self.device)

    def warm_up(self, function: Callable[[], Any]) -> None:
        """Libraries set themselves up for each stream, which they cannot do while it records."""
        with torch.cuda.device(self.device):
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            before = torch.cuda.memory_reserved()
            try:
                with torch.cuda.stream(self.stream):
                    function()
            finally:
                torch.cuda.synchronize()
            needed, free = torch.cuda.memory_reserved() - before, torch.cuda.mem_get_info()[0]
            torch.cuda.empty_cache()
        if free < _MEMORY_MARGIN * needed:  # each time, since a new shape may grow the pool
            raise NoRoomError

    def record(self, function: Callable[[], _T]) -> tuple[Callable[[], None], _T]:
        """What replays the function, and the tensors that each replay writes its result to."""
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.device]
        random_state = generator.clone_state()
        # Other threads go on preparing batches, or predicting.
        capture = torch.cuda.graph(graph, self.pool, self.stream, "thread_local")
        try:
            # A capture that fails does not leave its stream, so an outer context has to.
            usual = torch.cuda.stream(torch.cuda.current_stream(self.device))
            with torch.cuda.device(self.device), usual, capture:
                result = function()
        except BaseException:
            # Nor does it tell the generator and the allocator that it is over.
            generator.graphsafe_set_state(random_state)
            with suppress(RuntimeError):
                torch_private.stop_allocating_to_pool(self.device, self.pool)
            raise
        return graph.replay, result


#: By the type of device.
RECORDERS: dict[str, Callable[[torch.device], CudaGraphs]] = {"cuda": CudaGraphs}
