"""Several processes on one fit, as ``torchrun`` or ``srun`` starts them."""

import atexit
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from skjet._training.launchers import find_launch


@dataclass(frozen=True)
class Processes:
    """The processes that train together, and this one's rank. One alone never communicates."""

    rank: int = 0
    count: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Processes":
        if (launch := find_launch()) is None:
            return cls()
        if device.type == "cuda":
            torch.cuda.set_device(device if device.index is not None else 0)
        if not dist.is_initialized():
            if not {"MASTER_ADDR", "MASTER_PORT"} <= set(os.environ):
                raise RuntimeError(
                    f"This script was started as {launch.n_processes} tasks, which cannot find "
                    "each other. To train one model, export MASTER_ADDR (the first task's host) "
                    "and MASTER_PORT (a free port there), or use torchrun. To train a separate "
                    "model in each task, export WORLD_SIZE=1."
                )
            backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
            dist.init_process_group(backend, rank=launch.rank, world_size=launch.n_processes)
            atexit.register(_leave)
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def shares(self, sizes: np.ndarray) -> np.ndarray:
        """``(processes, batches)``: how many jets of each batch every process takes."""
        if sizes.min() < self.count:
            raise ValueError(
                f"A batch of {sizes.min()} jets cannot be shared among {self.count} processes. "
                "batch_size counts the jets of all processes together; raise it."
            )
        return (sizes - np.arange(self.count)[:, None] + self.count - 1) // self.count

    def from_leader(self, value: Any) -> Any:
        values = [value]
        if self.count > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def mean(self, x: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(x)
        return x / self.count

    def wrap(self, module: torch.nn.Module) -> torch.nn.Module:
        """The module, averaging its gradients over the processes."""
        # A static graph lets weights go unused, as those of L-GATr's last vectors do.
        return DistributedDataParallel(module, broadcast_buffers=False, static_graph=True)

    def average_statistics(self, module: torch.nn.Module) -> None:
        """Batch norms track each process's own jets."""
        for buffer in module.buffers() if self.count > 1 else ():
            if buffer.is_floating_point():
                buffer.copy_(self.mean(buffer.clone()))

    def adopt_leaders_weights(self, module: torch.nn.Module) -> None:
        for x in module.state_dict().values() if self.count > 1 else ():
            leaders = x.contiguous()
            dist.broadcast(leaders, 0)
            x.copy_(leaders)


def _leave() -> None:
    if dist.is_initialized():  # the script may have left by itself
        dist.destroy_process_group()
