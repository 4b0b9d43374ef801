"""Inputs that are read from files, one window of jets at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from skjet._jets.blocks import Cursor
from skjet._jets.flat import FlatJets
from skjet._jets.stream import FileBackedJets
from skjet._training.data import Examples, InputRows, Window
from skjet._training.jet_inputs import JetInputs, JoinedInputs
from skjet._training.prefetch import prefetched
from skjet._training.reading_order import BlockSequence, block_sequences, take_in_proportion
from skjet._utils.threads import readers

_MAX_READERS = 4  # threads; more would only wait for Python's lock


@dataclass
class StreamedInputs(InputRows):
    jets: FileBackedJets
    to_inputs: Callable[[FlatJets], JetInputs]

    def __len__(self) -> int:
        return len(self.jets)

    def load(self) -> JetInputs:
        """All the inputs at once, in the order of the jets."""
        positions, parts = zip(*self.jets._map(self.to_inputs), strict=True)
        return JetInputs.concatenate(parts).select(np.argsort(np.concatenate(positions)))

    def identity(self) -> Any:
        return self.jets._identity()

    def summary(self) -> Any:
        return self.jets._numbers()

    def in_order(self, examples: Examples) -> Iterator[tuple[np.ndarray, Examples]]:
        def windows() -> Iterator[tuple[np.ndarray, Examples]]:
            ordered = self.jets._by_block(examples.rows)
            rows = ordered.rows
            with Cursor(self.jets.blocks) as cursor:
                queue = _Queue(self.jets._read(cursor, ordered.parts(), self.to_inputs))
                for start in range(0, len(rows), self.jets.buffer_size):
                    part = rows[start : start + self.jets.buffer_size]
                    yield part, _in_memory(examples, part, queue.take(len(part)))

        return prefetched(windows())

    def shuffled(
        self, examples: Examples, shares: np.ndarray, rank: int, seed: list[int], first_batch: int
    ) -> Iterator[Window]:
        n_readers = min(torch.get_num_threads(), _MAX_READERS)
        return prefetched(self._windows(examples, shares, rank, seed, first_batch, n_readers))

    def _windows(
        self,
        examples: Examples,
        shares: np.ndarray,
        rank: int,
        seed: list[int],
        first_batch: int,
        n_readers: int,
    ) -> Iterator[Window]:
        ordered, rng = self.jets._by_block(examples.rows), np.random.default_rng(seed)
        sequences = block_sequences(self.jets.blocks, ordered, examples.strata, rng)
        # Each process gets a stretch of every sequence, and reads no other.
        wholes, sizes = [range(len(sequence)) for sequence in sequences], shares[rank]
        stretches = list(take_in_proportion(wholes, shares.sum(axis=1)))[rank]
        n_windows = min(-(-shares[0].sum() // self.jets.buffer_size), len(sizes))
        firsts = np.arange(n_windows + 1) * len(sizes) // n_windows
        plan = list(take_in_proportion(stretches, np.add.reduceat(sizes, firsts[:-1])))
        done = int(np.searchsorted(firsts, first_batch))
        with ExitStack() as stack:
            queues = []
            for sequence, *coming in zip(sequences, *plan[done:], strict=True):
                left = sequence.parts(range(coming[0].start, coming[-1].stop)) if coming else []
                cursor = stack.enter_context(Cursor(self.jets.blocks))
                queues.append(_Queue(self.jets._read(cursor, left, self.to_inputs)))
            pool = stack.enter_context(readers(n_readers))
            for index, parts in enumerate(plan[done:], done):
                inputs = chain.from_iterable(pool.map(_Queue.take, queues, map(len, parts)))
                own = np.concatenate(
                    [*chain.from_iterable(map(BlockSequence.parts, sequences, parts))]
                )
                order = np.random.default_rng([*seed, index, rank]).permutation(len(own))
                start, stop = firsts[index : index + 2].tolist()
                yield Window(_in_memory(examples, own, inputs), order, sizes[start:stop], start)


class _Queue:
    """Inputs that arrive a block at a time, and leave in any amounts."""

    def __init__(self, blocks: Iterator[JetInputs]) -> None:
        self._blocks = blocks
        self._left: JetInputs | None = None

    def take(self, count: int) -> list[JetInputs]:
        parts = []
        while count:
            block = self._left or next(self._blocks)
            rows = np.arange(len(block))
            parts.append(block.select(rows[:count]))
            self._left, count = block.select(rows[count:]), count - len(parts[-1])
        return parts


def _in_memory(examples: Examples, rows: np.ndarray, parts: Iterable[JetInputs]) -> Examples:
    return examples.on(JoinedInputs(list(parts)), rows)
