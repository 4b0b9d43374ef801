"""Where and in what precision networks run."""

import copy
import multiprocessing
import operator
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from skorch.callbacks import Callback

from skjet._training.launchers import find_launch, local_rank
from skjet.tasks import Task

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


class _ExactConvolutions:
    """Unless told otherwise, cuDNN rounds float32 to TF32's three digits. The switch is global."""

    def __init__(self) -> None:
        self._lock, self._users, self._usual = threading.Lock(), 0, ""
        self._backend: Any = torch.backends.cudnn

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._usual = self._backend.conv.fp32_precision
                self._backend.conv.fp32_precision = "ieee"
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._backend.conv.fp32_precision = self._usual


_EXACT_CONVOLUTIONS = _ExactConvolutions()


def arithmetic(precision: str, device: torch.device, training: bool) -> AbstractContextManager:
    """The context that a network runs in."""
    if uses_bfloat16(precision, device, training):
        return torch.autocast(device.type, torch.bfloat16)
    return _EXACT_CONVOLUTIONS if device.type == "cuda" and not training else nullcontext()


def on_host(value: Any, depth: int = 4) -> Any:
    """With its tensors and modules on the CPU, so that its pickle opens anywhere.

    Only the containers and objects that hold any are copied.
    """
    if isinstance(value, torch.Tensor):
        return value if value.is_cpu else value.detach().cpu()
    if isinstance(value, torch.nn.Module):
        is_here = all(x.is_cpu for x in (*value.parameters(), *value.buffers()))
        return value if is_here else copy.deepcopy(value).cpu()
    if not depth:
        return value
    if isinstance(value, dict):
        moved = {key: y for key, x in value.items() if (y := on_host(x, depth - 1)) is not x}
        return value | moved if moved else value
    if type(value) in (list, tuple):
        items = [on_host(x, depth - 1) for x in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    if isinstance(value, Callback | Task) and (state := on_host(vars(value))) is not vars(value):
        value = copy.copy(value)
        vars(value).update(state)
    return value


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
