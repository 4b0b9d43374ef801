"""Where and in what precision networks run."""

import multiprocessing
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from skjet._training.launchers import find_launch, local_rank

#: Threads share torch's random state and its tracer, so fits and exports take turns. Predictions
#: use neither.
TORCH_STATE_LOCK = threading.RLock()


def resolve_device(device: str | torch.device) -> torch.device:
    if device == "auto" or (device == "cuda" and find_launch() and torch.cuda.is_available()):
        device = _own_gpu() if torch.cuda.is_available() else "cpu"
    try:
        resolved = torch.device(device)
    except RuntimeError:
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}.")
    if not is_present(resolved):
        raise ValueError(
            f"device={device!r}, but torch sees {torch.cuda.device_count()} CUDA devices. "
            "Set device='auto' or 'cpu'."
        )
    return resolved


def _own_gpu() -> str:
    """Launched processes and a search's workers take the visible GPUs in turn."""
    if (rank := local_rank()) is not None:  # Slurm may show each task its own GPU alone
        return f"cuda:{rank % torch.cuda.device_count()}"
    worker = re.fullmatch(r"LokyProcess-(\d+)", multiprocessing.current_process().name)
    return f"cuda:{(int(worker[1]) - 1) % torch.cuda.device_count()}" if worker else "cuda"


def spare_bytes(device: torch.device) -> int:
    """What a data set may take of a GPU's memory; the rest is for the activations."""
    return torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else -1


def is_present(device: str | torch.device) -> bool:
    device = torch.device(device)
    return device.type != "cuda" or (device.index or 0) < torch.cuda.device_count()


def uses_bfloat16(precision: str, device: torch.device, training: bool) -> bool:
    """``"auto"`` never predicts in bfloat16, which moves single scores by a few per cent."""
    if precision == "auto":
        return (
            training and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] > 7
        )
    return precision == "bfloat16"


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def private_random_state(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch, and leave the user's own random state as it was."""
    with TORCH_STATE_LOCK, torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_torch(seed, device)
        yield
