"""The skorch net that every estimator trains through."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping
from skorch.history import History
from torch import Tensor

from skjet._training import data, heap, user_callbacks
from skjet._training.checkpoint import Checkpoint
from skjet._training.compiling import compiled
from skjet._training.cuda_graphs import RECORDERS
from skjet._training.data import Batch, Examples
from skjet._training.device import arithmetic, is_present, spare_bytes
from skjet._training.distributed import Processes
from skjet._training.fast_step import FastStep
from skjet._training.hidden_matrices import hidden_matrices
from skjet._training.loader import Loader, SkorchDataset
from skjet._training.optimizers import Muon
from skjet._training.shapes import RecurringShapes
from skjet._training.step_plan import paired_collections, plan_step
from skjet.nn.packing import full_precision

SECONDS_BETWEEN_SAVES = 300  # within an epoch over files
_VALIDATION_BATCHES = 20  # at least, since their scatter is the uncertainty of the loss
#: From some rows and their outputs to their results.
Finish = Callable[[np.ndarray, np.ndarray], np.ndarray] | None


class StopTraining(Exception):
    """Raised by a callback to end the fit normally. Ctrl-C, by contrast, ends it with no model."""


class TaggerNet(NeuralNet):
    """A ``NeuralNet`` on :class:`Examples`. Subclasses say what scoring callbacks get from it."""

    # Set only during training.
    _processes = Processes()
    _checkpoint: Checkpoint | None = None
    _users_callbacks = False
    _synced_module: Callable | None = None  # the module, sharing its gradients
    _fast_step: FastStep | None = None
    shapes: RecurringShapes | None = None
    _in_callbacks = False
    #: Losses that are still on the device, each with its batch's record and its name there.
    _pending: tuple[tuple[dict, str, Tensor], ...] = ()

    #: Whether the compiled network failed, or disagreed with the plain one, in training.
    distrusts_compiler = False

    def __init__(
        self,
        module: Any,
        criterion: Any,
        *,
        seed: int = 0,
        precision: str = "auto",
        sync_every: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(module, criterion, **kwargs)
        self.seed, self.precision, self.sync_every = seed, precision, sync_every

    @property
    def progress(self) -> float:
        """The fraction of this fit's steps that has been taken."""
        return self.steps_done / self.n_steps

    @property
    def history(self) -> History:
        """A callback that looks finds every step's loss. Only then is the device waited for."""
        if self._in_callbacks and self._pending:
            self._record_losses()
        return self.history_

    @history.setter
    def history(self, value: History) -> None:
        self.history_ = value

    def compiles(self, training: bool) -> bool:
        if training and self._fast_step:
            return self._fast_step.compiles
        return self.compile != "auto" and bool(self.compile) and not self.distrusts_compiler

    @property
    def must_leave_gradients(self) -> bool:
        """After an epoch's last step, a user's callback may read them."""
        steps_in_epoch = self.n_steps // self.max_epochs
        return self._users_callbacks and (self.steps_done + 1) % steps_in_epoch == 0

    def train(
        self,
        train: Examples,
        valid: Examples | None,
        checkpoint: Checkpoint | None,
        processes: Processes,
        users_callbacks: bool,
    ) -> Self:
        """Like ``partial_fit``, which would swallow Ctrl-C and return a half-trained model."""
        self._processes, self._checkpoint, self._users_callbacks = (
            processes,
            checkpoint,
            users_callbacks,
        )
        self.steps_done, self.stopped = 0, False
        self.n_steps = self.max_epochs * data.count_batches(len(train), self.batch_size)
        device = torch.device(self.device)
        for examples in filter(None, (train, valid)):
            examples.inputs.keep_on(device, spare_bytes(device))
        if isinstance(self.optimizer_, Muon):
            self.optimizer_.hidden = hidden_matrices(self.module_, self._small_batch(train).inputs)
        datasets = SkorchDataset(train), None if valid is None else SkorchDataset(valid)
        X, y = datasets[0].X, datasets[0].y
        self.notify("on_train_begin", X=X, y=y, dataset_valid=datasets[1])
        with self._stepping_fast(train), heap.reusing_memory(release=True):
            if checkpoint:
                checkpoint.restore(self)
            synced = processes.wrap(self.module_).__call__ if processes.count > 1 else None
            self._synced_module = synced
            while self.steps_done < self.n_steps and not self.stopped:
                try:
                    self.fit_loop(datasets, epochs=1)
                except StopTraining:
                    self.stopped = True
                if checkpoint:
                    checkpoint.save(self)
        self.notify("on_train_end", X=X, y=y)
        processes.adopt_leaders_weights(self.module_)
        del self._processes, self._checkpoint, self._users_callbacks, self._synced_module
        self.module_.zero_grad()
        # A warm start begins afresh, and callbacks that hold the optimiser must hold no tensors.
        self.optimizer_.state.clear()
        for group in self.optimizer_.param_groups:
            group["params"] = []
        self.module_.eval()
        if not all(x.isfinite().all() for x in self.module_.state_dict().values()):
            raise FloatingPointError("Training ended with NaN or inf weights. Lower lr.")
        return self

    @contextmanager
    def _stepping_fast(self, train: Examples) -> Iterator[None]:
        if torch.device(self.device).type in RECORDERS and self._processes.count == 1:
            plan = plan_step(self, jets := self._small_batch(train).inputs)
            paired = paired_collections(self, jets) if plan.records else []
            self._fast_step = FastStep(self, plan, paired) if any(plan) else None
            self.shapes = RecurringShapes(paired) if plan.records else None
        try:
            yield
        finally:  # the recordings hold much of the device's memory
            self._fast_step = self.shapes = None

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Tensor]:
        return self._fast_step(batch) if self._fast_step else self.plain_step(batch)

    def plain_step(self, batch: Any) -> dict[str, Tensor]:
        return super().train_step(batch)

    def _small_batch(self, examples: Examples) -> Batch:
        few = replace(examples, rows=examples.rows[:2], targets={})
        (batch, _), *_ = Loader(self, few, False, Processes())
        return batch

    def __getstate__(self) -> dict:
        state = super().__getstate__()
        for name in ("_fast_step", "_pending", "_in_callbacks"):
            state.pop(name, None)  # a callback may pickle the net in the middle of a fit
        return state | {k: user_callbacks.for_pickle(state[k]) for k in ("callbacks", "callbacks_")}

    def __setstate__(self, state: dict) -> None:
        if not is_present(state["device"]):  # skorch only notices if there is no GPU at all
            state = state | {"device": "cpu"}
        # torch 2.16 cannot load skorch's format as weights only. It is inside a pickle that is
        # being run anyway, and ``load_params`` stays restricted.
        super().__setstate__(state | {"torch_load_kwargs": {"weights_only": False}})
        self.torch_load_kwargs = state["torch_load_kwargs"]

    def save_within_epoch(self) -> None:
        checkpoint = self._checkpoint
        if checkpoint and time.monotonic() - checkpoint.saved_at >= SECONDS_BETWEEN_SAVES:
            checkpoint.save(self, within_epoch=True)

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        getattr(self, method_name)(self, **cb_kwargs)
        if self._pending and self._users_callbacks:
            self._in_callbacks = True
        try:
            stops = [
                self._call(callback, method_name, cb_kwargs) for _, callback in self.callbacks_
            ]
        finally:
            self.__dict__.pop("_in_callbacks", None)
        stop = any(stops)
        if self._users_callbacks and method_name in ("on_batch_end", "on_epoch_end"):
            stop = any(
                self._processes.gather(stop)
            )  # one process must not wait for another forever
        if stop:
            self._record_losses()
            raise StopTraining

    def _call(self, callback: Any, method_name: str, arguments: dict[str, Any]) -> bool:
        """Whether the callback ends the fit."""
        try:
            getattr(callback, method_name)(self, **arguments)
        except StopTraining:
            return True
        except KeyboardInterrupt:
            # skorch's own early stopping signals with the exception that Ctrl-C raises.
            if isinstance(callback, EarlyStopping) and callback.misses_ == callback.patience:
                return True
            raise
        return False

    def run_single_epoch(
        self, iterator: Loader | None, training: bool, prefix: str, step_fn: Callable, **_: Any
    ) -> None:
        """skorch's own would wait for the device at every step, to read the loss."""
        if iterator is None:
            return
        processes = self._processes
        with self._fast_step.epoch() if training and self._fast_step else nullcontext():
            for batch in iterator:
                self.notify("on_batch_begin", batch=batch, training=training)
                step = step_fn(batch)
                self.steps_done += training
                size = round(len(batch[0]) * iterator.processes.count / batch[0].share)
                record = self.history[-1]["batches"][-1]
                record[f"{prefix}_batch_size"] = size
                self._pending += ((record, f"{prefix}_loss", step["loss"].detach()),)
                if len(self._pending) >= self.sync_every:
                    self._record_losses()
                self.notify("on_batch_end", batch=batch, training=training, **step)
        self._record_losses()
        records = [record for record in self.history[-1]["batches"] if f"{prefix}_loss" in record]
        self.history.record(f"{prefix}_batch_count", len(records))
        if training:
            processes.average_statistics(self.module_)
        elif iterator.processes.count > 1:
            own = [(record["valid_loss"], record["valid_batch_size"]) for record in records]
            self.history[-1]["batches"] = [
                {"valid_loss": loss, "valid_batch_size": int(size)}
                for loss, size in _of_all(iterator.processes, own)
            ]

    def _record_losses(self) -> None:
        pending, self._pending = self._pending, ()
        if not pending:
            return
        # The processes' validation batches are not in step.
        processes = self._processes if pending[0][1] == "train_loss" else Processes()
        losses = processes.mean(torch.stack([loss for *_, loss in pending])).tolist()
        for (record, name, _), loss in zip(pending, losses, strict=True):
            if not math.isfinite(loss):
                raise FloatingPointError(
                    f"{name} became {loss} in epoch {len(self.history)}, so no model was fitted. "
                    "Lower lr, and check custom features and sample weights for huge values."
                )
            record[name] = loss

    def losses_on(self, dataset: SkorchDataset) -> list[list[float]]:
        """Each validation batch's loss and size."""
        batches = self.get_iterator(dataset)
        losses = [(float(self.validation_step(b)["loss"]), len(b[0])) for b in batches]
        return _of_all(batches.processes, losses)

    def torch_compile(self, module: Any, name: str) -> Any:
        """skorch would wrap the module and so rename its weights. Calls are compiled instead."""
        return module

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        return X

    def get_iterator(self, dataset: SkorchDataset, training: bool = False) -> Loader:
        # Users' callbacks score what their process has seen, so it has to see all the validation.
        shared = training or not (
            self._users_callbacks or len(dataset) < 2 * self._processes.count**2
        )
        processes = self._processes if shared else Processes()
        return Loader(self, dataset.examples, training, processes, _VALIDATION_BATCHES)

    def infer(self, x: Batch, **fit_params: Any) -> Any:
        return self._run(
            self._synced_module if self._synced_module and self.module_.training else self.module_,
            x,
        )

    def get_loss(
        self, y_pred: Tensor, y_true: Tensor, X: Any = None, training: bool = False
    ) -> Any:
        return self.criterion_(y_pred, y_true, X) * (X.share if training else 1)

    def evaluate(
        self, function: Callable[[Any], Tensor], inputs: data.InputRows, finish: Finish = None
    ) -> np.ndarray:
        """Apply a method of the module to all the inputs, and return the results in their order."""
        return self._evaluate(function, Examples.unlabelled(inputs), finish)

    def outputs(self, inputs: data.InputRows) -> Iterator[tuple[np.ndarray, Batch, Any]]:
        """A batch at a time: its rows among the inputs, itself, and the outputs of all heads."""
        self.module_.eval()
        for rows, window in inputs.in_order(Examples.unlabelled(inputs)):
            for batch, _ in Loader(self, window, False, Processes()):
                with torch.no_grad():
                    outputs = self._run(self.module_, batch)
                yield rows[batch.rows], batch, outputs

    def _evaluate(
        self, function: Callable[[Any], Tensor], examples: Examples, finish: Finish = None
    ) -> np.ndarray:
        """The examples' rows must ascend. Threads may call this at once: it changes no state."""
        result = None
        with torch.no_grad(), heap.reusing_memory():
            self.module_.eval()
            for rows, window in examples.inputs.in_order(examples):
                values = self._evaluate_window(function, window)
                values = finish(rows, values) if finish else values
                if result is None:
                    result = np.empty((len(examples), *values.shape[1:]), values.dtype)
                result[np.searchsorted(examples.rows, rows)] = values
        assert result is not None  # even no inputs make one window
        return result

    def _evaluate_window(self, function: Callable[[Any], Tensor], examples: Examples) -> np.ndarray:
        result, order, done = None, [], 0
        for batch, _ in Loader(self, examples, False, Processes()):
            values = self._run(function, batch)
            if result is None:
                result = values.new_empty(len(examples), *values.shape[1:])
            # Left on the device, so that the host can prepare the next batch meanwhile.
            result[done : done + len(batch)] = values
            order.append(batch.rows)
            done += len(batch)
        assert result is not None  # even no inputs make one batch
        return result.cpu().numpy()[np.argsort(np.concatenate(order))]

    def forward_iter(
        self, X: Examples | SkorchDataset | Batch, training: bool = False, device: Any = "cpu"
    ) -> Iterator[Tensor]:
        """For scoring callbacks. With caching, they replace it with the epoch's own outputs."""
        if isinstance(X, Batch):
            yield _main(self.evaluation_step((X, None))).to(device)
        else:
            examples = X.X if isinstance(X, SkorchDataset) else X
            yield torch.from_numpy(self._evaluate(self.module_.main_output, examples)).to(device)

    def validation_step(self, batch: Any, **fit_params: Any) -> dict[str, Tensor]:
        try:
            step = super().validation_step(batch, **fit_params)
        except torch.OutOfMemoryError:
            if not (self._fast_step and self._fast_step.release_memory()):
                raise
            step = None  # tried again below, once the error has let go of its tensors
        step = step or super().validation_step(batch, **fit_params)
        return step | {"y_pred": _main(step["y_pred"])}

    def train_step_single(self, batch: Any, **fit_params: Any) -> dict[str, Tensor]:
        step = super().train_step_single(batch, **fit_params)
        return step | {"y_pred": _main(step["y_pred"])}

    def _run(self, function: Callable, batch: Batch) -> Any:
        training = self.module_.training
        function = compiled(function) if self.compiles(training) else function
        with arithmetic(self.precision, torch.device(self.device), training):
            outputs = function(batch.inputs)
        is_tuple = isinstance(outputs, tuple)
        return tuple(map(full_precision, outputs)) if is_tuple else full_precision(outputs)


def _main(outputs: Any) -> Tensor:
    """All that callbacks see of the outputs."""
    return outputs[0] if isinstance(outputs, tuple) else outputs


def _of_all(processes: Processes, losses: list[tuple[float, int]]) -> list[list[float]]:
    """From the loss and size of each batch of this process, those of all the processes."""
    return np.concatenate(processes.gather(losses)).tolist()
