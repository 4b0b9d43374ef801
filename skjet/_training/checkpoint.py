"""The state of a fit between two epochs, or two windows of one."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from skorch.history import History

from skjet._archive import file
from skjet._archive.codec import Codec, NotStorableError
from skjet._training.distributed import Processes

_FORMAT = "skjet checkpoint"
_VERSION = 1


class Checkpoint:
    """One fit's file, named by the fingerprint of its data and parameters.

    Batch order, dropout and the learning rate follow from the seed and the step, so no generator
    has to be saved. Only the leading process touches the file.
    """

    def __init__(self, folder: str | os.PathLike, fingerprint: str, processes: Processes) -> None:
        self.path, self.processes = Path(folder) / f"{fingerprint}.checkpoint", processes
        self.saved_at = time.monotonic()
        self.state: dict[str, Any] | None = processes.from_leader(
            self._read() if processes.is_leader else None
        )

    def _read(self) -> dict[str, Any] | None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            return None
        try:
            _, document, tensors = file.read(self.path, _FORMAT, _VERSION)
        except ValueError as error:
            message = f"The checkpoint {self.path} is damaged. Delete it to start afresh."
            raise ValueError(message) from error
        return Codec(tensors).decode(document)

    def delete(self) -> None:
        if self.processes.is_leader:
            self.path.unlink(missing_ok=True)

    def save(self, net: Any, within_epoch: bool = False) -> None:
        self.saved_at = time.monotonic()
        if not self.processes.is_leader:
            return
        state = {
            "seed": net.seed,
            "steps_done": net.steps_done,
            "stopped": net.stopped,
            "history": epoch_rows(net.history)[: -1 if within_epoch else None],
            "module": net.module_.state_dict(),
            "optimizer": net.optimizer_.state_dict(),
            "callbacks": {name: _callback_state(callback) for name, callback in net.callbacks_},
            "shapes": net.shapes and net.shapes.moments,
        }
        codec = Codec()
        file.write(self.path, _FORMAT, _VERSION, codec.encode(state, "fit"), codec.tensors)

    def restore(self, net: Any) -> None:
        if self.state is None:
            self.save(net)  # an unwritable folder should fail now, not after the first epoch
            return
        state, self.state = self.state, None
        net.steps_done, net.stopped = state["steps_done"], state["stopped"]
        net.history = History(state["history"])
        if net.shapes:
            net.shapes.moments = state.get("shapes")
        net.module_.load_state_dict(state["module"])
        net.optimizer_.load_state_dict(state["optimizer"])
        _lay_out_like_weights(net.optimizer_)
        for name, callback in net.callbacks_:
            for attribute, value in state["callbacks"].get(name, {}).items():
                if hasattr(current := getattr(callback, attribute, None), "load_state_dict"):
                    current.load_state_dict(value)  # type: ignore[union-attr]
                else:
                    setattr(callback, attribute, value)


def epoch_rows(history: History) -> list[dict[str, Any]]:
    """The history without its per-batch records, which would outgrow the weights."""
    return [row | {"batches": []} for row in history]


def _lay_out_like_weights(optimizer: torch.optim.Optimizer) -> None:
    """Fused optimisers pair elements by their place in memory, and files keep no strides."""
    for weight, state in optimizer.state.items():
        for name, x in state.items():
            if isinstance(x, torch.Tensor) and x.shape == weight.shape:
                state[name] = torch.empty_like(weight, dtype=x.dtype, device=x.device).copy_(x)


def _callback_state(callback: Any) -> dict[str, Any]:
    """The attributes that end in an underscore, as skorch names state, if they are plain data."""
    state = {}
    for name, value in vars(callback).items():
        if name.endswith("_") and not isinstance(value, type):
            value = value.state_dict() if hasattr(value, "state_dict") else value
            with suppress(NotStorableError):  # writers, bars and the like
                Codec().encode(value, name)
                state[name] = value
    return state
