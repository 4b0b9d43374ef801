"""The order in which an epoch reads files, so that every stretch of it is a fair sample.

Blocks are dealt into lanes, most of which hold one class. Each window of jets draws on every lane
in proportion to its length, so classes stay mixed however they are spread over the files.
"""

from collections.abc import Iterator

import numpy as np

from skjet._jets.blocks import Blocks
from skjet._jets.flat import ranges

_LANES = 8
_PURE = 0.9  # the share of one class that makes a block count as that class
_MIXED = -1


def make_lanes(
    blocks: Blocks, jets: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Positions in ``jets``, which are sorted numbers, in the order that each lane reads them."""
    edges = np.searchsorted(jets, blocks.edges)
    used = np.flatnonzero(np.diff(edges))
    starts, counts, file = edges[used], np.diff(edges)[used], blocks.file_of[used]
    tallies = [np.bincount(y[start : start + n]) for start, n in zip(starts, counts, strict=True)]
    kind = np.array([t.argmax() if t.max() >= _PURE * t.sum() else _MIXED for t in tallies])
    # Blocks that are cheap to read only after their predecessor stay behind it, in one run.
    seekable = np.diff(np.cumsum(blocks.seekable)[used], prepend=-1) > 0
    run = np.cumsum(seekable | (np.diff(kind, prepend=_MIXED) != 0))
    file_rank, run_rank = rng.random(file.max() + 1)[file], rng.random(run.max() + 1)[run]
    # Mixed files can still differ, as JetClass-II's do. Their mean label keeps like with like.
    label_sums = np.bincount(file, [t @ np.arange(len(t)) for t in tallies])
    flavour = np.where(kind == _MIXED, label_sums[file] / np.bincount(file, counts)[file], 0)

    lanes = []
    for value in np.unique(kind):
        members = np.flatnonzero(kind == value)
        members = members[np.lexsort((run_rank[members], file_rank[members], flavour[members]))]
        total = counts[members].sum()
        before = np.cumsum(counts[members]) - counts[members]
        run_start = np.maximum.accumulate(before * (np.diff(run[members], prepend=-1) != 0))
        lane = run_start * max(1, round(_LANES * total / len(jets))) // total
        for index in np.unique(lane):
            own = members[lane == index]
            own = own[np.lexsort((run_rank[own], file_rank[own]))]
            lanes.append(ranges(starts[own], counts[own]))
    return lanes


def deal(lanes: list[np.ndarray], sizes: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each size, that many items: the next ones of every lane, in proportion to its length."""
    lengths = np.array([len(lane) for lane in lanes])
    taken = np.zeros_like(lengths)
    for size in sizes:
        left = np.cumsum(lengths - taken)
        shares = np.diff(left * size // left[-1], prepend=0)
        yield [lane[a:b] for lane, a, b in zip(lanes, taken, taken + shares, strict=True)]
        taken = taken + shares
