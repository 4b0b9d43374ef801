"""What a fit starts from: its processes, its checkpoint and its seed."""

import os
from typing import Any

import torch
from sklearn.utils import check_random_state

from skjet._training.checkpoint import Checkpoint
from skjet._training.data import Examples
from skjet._training.distributed import Processes
from skjet._training.trainer import Run
from skjet._utils.fingerprint import fingerprint


def start_run(
    sets: list[Examples],
    device: torch.device,
    *,
    random_state: Any,
    earlier_seed: int | None,
    history: list[dict],
    checkpoint_dir: str | os.PathLike | None,
    identity: Any,
) -> Run:
    """``identity`` is whatever else than its examples tells this fit from another."""
    processes = Processes.join(device)
    _check_same_jets(processes, sets)
    checkpoint = None
    if checkpoint_dir is not None:
        data = [(e.inputs.identity(), e.y, e.weight, e.targets) for e in sets]
        checkpoint = Checkpoint(checkpoint_dir, fingerprint((identity, data)), processes)
    # The first seed stays through warm starts, so that held-out jets stay held out.
    seed = check_random_state(random_state).randint(2**31) if earlier_seed is None else earlier_seed
    resumed = checkpoint and checkpoint.state
    seed = resumed["seed"] if resumed else processes.from_leader(seed)
    return Run(seed, history, checkpoint, processes)


def _check_same_jets(processes: Processes, sets: list[Examples]) -> None:
    if processes.count > 1:
        summary = [(e.y, e.weight, e.inputs.summary()) for e in sets]
        if len(set(processes.gather(fingerprint(summary)))) > 1:
            raise ValueError(
                "The processes were given different jets, so one could train on another's test "
                "set. Pass all the jets to each, and give every split a random_state."
            )
