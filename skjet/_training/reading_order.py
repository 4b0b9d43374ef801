"""The order in which an epoch reads files, so that every stretch of it is a fair sample.

The files' blocks are sorted into a few sequences, most of which hold one class. These are read side
by side, each in proportion to its length, so classes stay mixed however the files divide them.
"""

from collections.abc import Iterator

import numpy as np

from skjet._jets.blocks import Blocks, ByBlock
from skjet._jets.flat import offsets_from

_N_SEQUENCES = 8
_PURE = 0.9  # the share of one class that makes a block count as that class
_MIXED = -1


class BlockSequence:
    """Some blocks' rows, one block after another. A ``range`` picks a stretch of them."""

    def __init__(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> None:
        self._rows, self._starts, self._offsets = rows, starts, offsets_from(counts)

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def parts(self, stretch: range) -> list[np.ndarray]:
        """Its rows in each block."""
        cuts = self._offsets.clip(stretch.start, stretch.stop)
        counts, starts = np.diff(cuts), self._starts + cuts[:-1] - self._offsets[:-1]
        return [self._rows[starts[i] : starts[i] + counts[i]] for i in np.flatnonzero(counts)]


def block_sequences(
    blocks: Blocks, jets: ByBlock, strata: np.ndarray, rng: np.random.Generator
) -> list[BlockSequence]:
    rows, edges = jets
    used = np.flatnonzero(np.diff(edges))
    starts, counts, file = edges[used], np.diff(edges)[used], blocks.file_of[used]
    tallies = [np.bincount(strata[part]) for part in jets.parts()]
    kind = np.array([t.argmax() if t.max() >= _PURE * t.sum() else _MIXED for t in tallies])
    # Blocks that are cheap to read only after their predecessor stay behind it, in one run.
    seekable = np.diff(np.cumsum(blocks.seekable)[used], prepend=-1) > 0
    run = np.cumsum(seekable | (np.diff(kind, prepend=_MIXED) != 0))
    file_rank, run_rank = rng.random(file.max() + 1)[file], rng.random(run.max() + 1)[run]
    # Mixed files can still differ, as JetClass-II's do. Their mean label keeps like with like.
    label_sums = np.bincount(file, [t @ np.arange(len(t)) for t in tallies])
    flavour = np.where(kind == _MIXED, label_sums[file] / np.bincount(file, counts)[file], 0)

    sequences = []
    for value in np.unique(kind):
        members = np.flatnonzero(kind == value)
        members = members[np.lexsort((run_rank[members], file_rank[members], flavour[members]))]
        total = counts[members].sum()
        before = np.cumsum(counts[members]) - counts[members]
        run_start = np.maximum.accumulate(before * (np.diff(run[members], prepend=-1) != 0))
        sequence = run_start * max(1, round(_N_SEQUENCES * total / len(rows))) // total
        for index in np.unique(sequence):
            own = members[sequence == index]
            own = own[np.lexsort((run_rank[own], file_rank[own]))]
            sequences.append(BlockSequence(rows, starts[own], counts[own]))
    return sequences


def take_in_proportion(sequences: list[range], sizes: np.ndarray) -> Iterator[list[range]]:
    """For each size, that many items: the next of every sequence, in proportion to its length."""
    lengths = np.array([len(sequence) for sequence in sequences])
    taken = np.zeros_like(lengths)
    for size in sizes:
        left = np.cumsum(lengths - taken)
        shares = np.diff(left * size // left[-1], prepend=0)
        yield [
            sequence[a:b] for sequence, a, b in zip(sequences, taken, taken + shares, strict=True)
        ]
        taken = taken + shares
