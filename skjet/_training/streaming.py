"""Inputs that are read from files, one window of jets at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from skjet._jets.blocks import Cursor
from skjet._jets.flat import FlatJets
from skjet._jets.stream import FileBackedJets
from skjet._training.data import Examples, JetInputs, Source, Window
from skjet._training.lanes import deal, make_lanes

_T = TypeVar("_T")


@dataclass
class StreamedInputs(Source):
    jets: FileBackedJets
    to_inputs: Callable[[FlatJets], JetInputs]

    def __len__(self) -> int:
        return len(self.jets)

    def load(self) -> JetInputs:
        """All the inputs at once, in the order of the jets."""
        positions, parts = zip(*self.jets._map(self.to_inputs), strict=True)
        return JetInputs.concatenate(parts).reordered(np.argsort(np.concatenate(positions)))

    def identity(self) -> Any:
        return self.jets._identity()

    def summary(self) -> Any:
        return self.jets._numbers()

    def in_order(self, examples: Examples) -> Iterator[tuple[np.ndarray, Examples]]:
        def windows() -> Iterator[tuple[np.ndarray, Examples]]:
            numbers, rows = self._sorted(examples)
            with Cursor(self.jets.blocks) as cursor:
                for start in range(0, len(rows), self.jets.buffer_size):
                    part = slice(start, start + self.jets.buffer_size)
                    yield rows[part], self._load(examples, rows[part], [(cursor, numbers[part])])

        return _prefetched(windows())

    def shuffled(
        self, examples: Examples, shares: np.ndarray, rank: int, seed: list[int], first_batch: int
    ) -> Iterator[Window]:
        return _prefetched(self._windows(examples, shares, rank, seed, first_batch))

    def _windows(
        self, examples: Examples, shares: np.ndarray, rank: int, seed: list[int], first_batch: int
    ) -> Iterator[Window]:
        numbers, rows = self._sorted(examples)
        lanes = make_lanes(self.jets.blocks, numbers, examples.y[rows], np.random.default_rng(seed))
        # Each process gets a stretch of every lane, and reads no other.
        lanes, sizes = list(deal(lanes, shares.sum(axis=1)))[rank], shares[rank]
        n_windows = min(-(-shares[0].sum() // self.jets.buffer_size), len(sizes))
        firsts = np.arange(n_windows + 1) * len(sizes) // n_windows
        with ExitStack() as stack:
            cursors = [stack.enter_context(Cursor(self.jets.blocks)) for _ in lanes]
            for index, parts in enumerate(deal(lanes, np.add.reduceat(sizes, firsts[:-1]))):
                start, stop = firsts[index : index + 2]
                if start >= first_batch:
                    reads = [(c, numbers[p]) for c, p in zip(cursors, parts, strict=True) if len(p)]
                    window = self._load(examples, rows[np.concatenate(parts)], reads)
                    order = np.random.default_rng([*seed, index, rank]).permutation(len(window))
                    yield Window(window, order, sizes[start:stop], int(start))
                    del window

    def _sorted(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """The examples' numbers in the files, ascending, and their rows."""
        numbers = self.jets._numbers()[examples.rows]
        if (numbers[1:] >= numbers[:-1]).all():
            return numbers, examples.rows
        order = np.argsort(numbers, kind="stable")
        return numbers[order], examples.rows[order]

    def _load(
        self, examples: Examples, rows: np.ndarray, reads: list[tuple[Cursor, np.ndarray]]
    ) -> Examples:
        parts = [part for read in reads for part in self.jets._read(*read, self.to_inputs)]
        return replace(
            examples,
            inputs=JetInputs.concatenate(parts),
            rows=np.arange(len(rows)),
            y=examples.y[rows],
            weight=examples.weight[rows],
            targets=None if examples.targets is None else examples.targets[rows],
        )


def _prefetched(items: Any) -> Iterator[_T]:
    """Produce the next item on a thread while the caller works on this one."""
    with closing(items), ThreadPoolExecutor(1, "skjet-reader") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
