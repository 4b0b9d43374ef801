"""What torchrun, mpirun or srun has told this process about itself and its peers."""

import multiprocessing
import os
from typing import NamedTuple

# The variables of a rank and a count, from the innermost launcher outward: srun may start torchrun.
_VARIABLES = {
    "torchrun": ("RANK", "WORLD_SIZE"),
    "mpirun": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "mpiexec": ("PMI_RANK", "PMI_SIZE"),
    # SLURM_NTASKS would count the whole allocation, even in a batch script that runs once.
    "srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
}
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


class Launch(NamedTuple):
    rank: int
    n_processes: int


def find_launch() -> Launch | None:
    """None for a process that trains alone, which ``WORLD_SIZE=1`` asks for."""
    if _is_main() and os.environ.get("WORLD_SIZE") != "1":
        for rank, count in _VARIABLES.values():
            if rank in os.environ and count in os.environ:
                launch = Launch(int(os.environ[rank]), int(os.environ[count]))
                return launch if launch.n_processes > 1 else None
    return None


def local_rank() -> int | None:
    """This process's number among those that were launched on its machine."""
    ranks = [int(os.environ[name]) for name in _LOCAL_RANKS if name in os.environ]
    return ranks[0] if ranks and _is_main() else None


def _is_main() -> bool:
    """The workers of a search inherit the variables, but each trains a model of its own."""
    return multiprocessing.current_process().name == "MainProcess"
