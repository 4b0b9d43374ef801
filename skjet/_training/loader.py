"""One pass over some examples, as the batches that skorch iterates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor

from skjet._training import data
from skjet._training.data import Batch, Examples
from skjet._training.device import seed_torch
from skjet._training.distributed import Processes
from skjet._training.prefetch import prefetched

_PREPARED_AHEAD = ("cuda",)


class SkorchDataset(Dataset):
    """Examples as skorch's callbacks need them: an ``X`` to predict, and the ``y`` of its rows."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples
        self.X = replace(examples, targets={})
        self.y = examples.y[self.X.rows]

    def __len__(self) -> int:
        return len(self.examples)


@dataclass
class Loader:
    """Can be iterated once in every epoch."""

    net: Any
    examples: Examples
    training: bool
    #: The processes that share the examples out.
    processes: Processes
    #: Outside training, batches are split until there are about this many.
    min_batches: int = 1

    def __iter__(self) -> Iterator[tuple[Batch, Tensor]]:
        if self.training or (self.examples.targets and self.net.criterion_.compares_jets):
            return self._shuffled()
        return self._by_size()

    def _shuffled(self) -> Iterator[tuple[Batch, Tensor]]:
        net, processes, device = self.net, self.processes, torch.device(self.net.device)
        sizes = data.batch_sizes(len(self.examples), net.batch_size)
        # All randomness follows from the seed and the step, so none has to be carried over.
        seed = [net.seed, len(net.history) if self.training else 0]
        first = net.steps_done % len(sizes) if self.training else 0
        inputs, earlier_steps = self.examples.inputs, net.steps_done - first if self.training else 0
        for window in inputs.shuffled(
            self.examples, processes.shares(sizes), processes.rank, seed, first
        ):
            entropy = np.random.SeedSequence([*seed, window.first_batch, processes.rank])
            if self.training:
                if window.first_batch > first:
                    net.save_within_epoch()
                seed_torch(int(entropy.generate_state(1)[0]), device)
            load = self._loading(window.examples)
            if self.training and inputs.augmenter:
                steps = earlier_steps + window.first_batch + 1 + np.arange(len(window.sizes))
                own_seed, progress = [*seed, processes.rank], steps / net.n_steps
                loaded = inputs.augmenter.batches(window, load, net.shapes, own_seed, progress)
            else:
                shapes = net.shapes if self.training else None
                loaded = (load(rows) for rows in window.batches(shapes, entropy))
            for i, (batch, y) in enumerate(self._ahead(loaded), window.first_batch):
                yield replace(batch, share=len(batch) * processes.count / int(sizes[i])), y

    def _by_size(self) -> Iterator[tuple[Batch, Tensor]]:
        device, processes = torch.device(self.net.device), self.processes
        own = replace(
            self.examples, rows=np.array_split(self.examples.rows, processes.count)[processes.rank]
        )
        for _, examples in own.inputs.in_order(own):
            batches = data.inference_batches(examples, device, self.min_batches)
            load = self._loading(examples)
            yield from self._ahead(load(rows) for rows in batches)

    def _loading(self, examples: Examples) -> Callable[..., tuple[Batch, Tensor]]:
        device = torch.device(self.net.device)
        few_widths = self.net.compiles(self.training) or (self.training and bool(self.net.shapes))
        return lambda rows, kept=None: data.load(examples, rows, device, few_widths, kept)

    def _ahead(self, loaded: Iterator[tuple[Batch, Tensor]]) -> Iterator[tuple[Batch, Tensor]]:
        """For a GPU, a thread prepares each batch while the one before is launched."""
        device = torch.device(self.net.device)
        if device.type not in _PREPARED_AHEAD:
            return loaded
        return prefetched(
            loaded, torch.cuda.current_stream(device) if device.type == "cuda" else None
        )
