"""A training step that is compiled, and replayed from a recording for each shape of batch."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skjet._training.cuda_graphs import RECORDERS, CudaGraphs, NoRoomError
from skjet._training.sealing import Labelled, contents, copy_of, sealed
from skjet._training.step_plan import StepPlan, tasks_of
from skjet._training.step_trial import outcome_of, require_agreement, state_of, undone
from skjet._utils import torch_private

MAX_RECORDINGS = 32
_MAX_WAITING = 16
_TRIAL_RATE = 1e-3  # a schedule's first rates move the weights by less than their rounding

Step = dict[str, Tensor]


@dataclass
class _Recording:
    replay: Callable[[], None]
    inputs: list[Tensor]
    rates: list[Tensor]
    result: Step

    def run(self, inputs: list[Tensor], groups: list[dict]) -> Step:
        torch_private.foreach_copy_(self.inputs, inputs)
        for rate, group in zip(self.rates, groups, strict=True):
            rate.fill_(group["lr"])
        self.replay()
        return {name: x.clone() for name, x in self.result.items()}


class FastStep:
    """A shape's first batch runs as usual, which warms it up. The second is recorded.

    Each faster way is compared with the slower one when it is first used, and given up with a
    warning if it fails.
    """

    def __init__(self, net: Any, plan: StepPlan, paired: Sequence[str]) -> None:
        self.net, self.paired, self.device = net, paired, torch.device(net.device)
        self.compiles, self.records = plan.compiles, plan.records
        self.n_recorded = self.n_replays = 0
        self._is_compiler_tried = self._has_hooks = False
        self._options: list[dict] = []
        self._conditions: list | None = None
        self._forget()

    def __call__(self, batch: Labelled) -> Step:
        if self.compiles and not self._is_compiler_tried:
            self._try_compiler(batch)
        if not self.records or self._has_hooks or self.net.must_leave_gradients:
            return self._unrecorded(batch)
        groups = self.net.optimizer_.param_groups
        # Some schedulers change the momentum too.
        if (options := [g | {"lr": None, "params": None} for g in groups]) != self._options:
            self._options = options
            self._forget()
        shape, tensors = contents(batch, self.paired)
        if shape in self._waiting and len(self._recordings) < MAX_RECORDINGS:
            self._try_recording(shape, self._waiting.pop(shape), batch)
        if shape in self._recordings:
            self.n_replays += 1
            return self._recordings[shape].run(tensors, groups)
        self._waiting[shape] = sealed(batch, self.paired)  # without the indices that it will cache
        if len(self._waiting) > _MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]
        return self._unrecorded(batch)

    @contextmanager
    def epoch(self) -> Iterator[None]:
        """Between epochs, callbacks may freeze weights, change a dropout or add a hook."""
        if self._conditions != _conditions(self.net):
            self._forget()
        self._has_hooks = torch_private.has_hooks(self.net.module_, self.net.optimizer_)
        yield
        self._conditions = _conditions(self.net)

    def release_memory(self) -> bool:
        """Go on without recordings. Whether there were any."""
        had_some, self.records = bool(self._recordings), False
        self._forget()
        return had_some

    def _forget(self) -> None:
        self._recordings: dict[Hashable, _Recording] = {}
        self._waiting: dict[Hashable, Labelled] = {}
        self._recorder: CudaGraphs | None = None

    def _as_run(self, batch: Labelled) -> Labelled:
        """Compiled code must meet the same kind of batch before a recording as within it."""
        return sealed(batch, self.paired) if self.records and self.compiles else batch

    def _step(self, batch: Labelled) -> Step:
        # A graph that outlived its step would tie the next one's gradients to this stream.
        return {name: x.detach() for name, x in self.net.plain_step(batch).items()}

    def _unrecorded(self, batch: Labelled) -> Step:
        if self.compiles or self._recordings:
            statistics = list(self.net.module_.buffers())
            before = [x.clone() for x in statistics]
            try:
                return self._step(self._as_run(batch))
            except RuntimeError as error:  # a new compilation failed, or memory ran out
                self.net.distrusts_compiler |= self.compiles
                self.compiles = self.records = False
                self._give_up("The fast training step", error)
            for x, value in zip(statistics, before, strict=True):  # or the batch would count twice
                x.copy_(value)
        return self._step(batch)

    def _try_compiler(self, batch: Labelled) -> None:
        def gradients() -> Step:
            return self.net.train_step_single(self._as_run(copy_of(batch)))

        self._is_compiler_tried, self.compiles = True, False
        expected = outcome_of(self.net, gradients, updates=False)
        self.compiles = True
        try:
            require_agreement(self.net, outcome_of(self.net, gradients, updates=False), expected)
        except Exception as error:
            self.compiles, self.net.distrusts_compiler = False, True
            self._give_up("Compiling the network", error)

    def _try_recording(self, shape: Hashable, earlier: Labelled, batch: Labelled) -> None:
        """Recorded on one batch and tried on another, at another rate, so that nothing is stale."""
        groups = self.net.optimizer_.param_groups
        try:
            recording = self._record(copy_of(earlier))
            with _setting(groups, "lr", [_TRIAL_RATE] * len(groups)):
                usual = partial(self._step, self._as_run(copy_of(batch)))
                replay = partial(recording.run, contents(batch, self.paired)[1], groups)
                expected, found = (outcome_of(self.net, f, updates=True) for f in (usual, replay))
            require_agreement(self.net, found, expected)
        except NoRoomError:  # such large steps gain little from being replayed
            self.release_memory()
        except Exception as error:
            self.records = False
            self._give_up("Recording the training step as a CUDA graph", error)
        else:
            self._recordings[shape] = recording
            self.n_recorded += 1

    def _record(self, batch: Labelled) -> _Recording:
        def step() -> Step:
            return self._step(sealed(batch, self.paired))

        groups = self.net.optimizer_.param_groups
        rates = [torch.zeros((), dtype=torch.float32, device=self.device) for _ in groups]
        self._recorder = self._recorder or RECORDERS[self.device.type](self.device)
        with undone(self.net), _setting(groups, "lr", rates):
            self._recorder.warm_up(step)
            self.net.optimizer_.zero_grad()
            with _setting(groups, "capturable", [True] * len(groups)):
                replay, result = self._recorder.record(step)
        return _Recording(replay, contents(batch, self.paired)[1], rates, result)

    def _give_up(self, what: str, error: Exception) -> None:
        self._forget()
        warnings.warn(
            f"{what} failed on {self.device}, so the fit goes on without it, which is right but "
            f"slower. compile=False skips the attempt. {type(error).__name__}: {error}",
            RuntimeWarning,
            stacklevel=1,
        )


@contextmanager
def _setting(groups: list[dict], name: str, values: list) -> Iterator[None]:
    """For a moment only: callbacks and checkpoints see the optimiser of a plain step."""
    changed = [(g, g[name], value) for g, value in zip(groups, values, strict=True) if name in g]
    for group, _, value in changed:
        group[name] = value
    try:
        yield
    finally:
        for group, before, _ in changed:
            group[name] = before


def _conditions(net: Any) -> list:
    """What a recording takes for granted."""
    parts = [*net.module_.modules(), *tasks_of(net), *(callback for _, callback in net.callbacks_)]
    settings = [
        (id(part), name, value)
        for part in parts
        for name, value in vars(part).items()
        if _is_plain(value) and name != "training" and not name.endswith("_")
    ]
    fitted = [x for task in tasks_of(net) for x in vars(task).values() if isinstance(x, np.ndarray)]
    settings += [(id(x), "", x.tobytes()) for x in fitted]
    return [net.precision, settings, [(x.data_ptr(), x.requires_grad) for x in state_of(net)]]


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | np.generic)
