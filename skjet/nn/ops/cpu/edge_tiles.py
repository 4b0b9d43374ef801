"""What the routes over all edges share: the jets of each thread, and the layout of weights.

The kernels take a jet at a time and a few dozen edges at a time, so that all that they form stays
in cache. Every row of theirs has one length, the ``step``, and is filled to it with zeros.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from skjet.nn.ops.cpu import launch
from skjet.nn.packing import Packing

#: Edges in a tile of ``mix_edges``.
MIXING_ROWS = 96
_LONGEST_VECTOR = 16
_VALUES_PER_EDGE = 32  # a rough cost, for choosing the number of threads


def count_edges(packing: Packing) -> int:
    return 2 * (packing.n_pairs - packing.n_particles)


def shares(packing: Packing) -> tuple[np.ndarray, int]:
    """For each jet its thread, first particle, size and first edge; and the number of threads."""
    threads = launch.threads_for(count_edges(packing) * _VALUES_PER_EDGE)
    threads = min(threads, max(packing.n_jets, 1))
    if (key := f"edge shares of {threads}") not in packing.cache:
        sizes = packing.host_counts.numpy().astype(np.int64)
        edges, owners, loads = sizes * (sizes - 1), np.zeros_like(sizes), np.zeros(threads)
        for jet in np.argsort(-sizes, kind="stable") if threads > 1 else ():
            owners[jet] = loads.argmin()
            loads[owners[jet]] += edges[jet]
        columns = owners, sizes.cumsum() - sizes, sizes, edges.cumsum() - edges
        packing.cache[key] = np.stack(columns, axis=1)
    return packing.cache[key], threads


def step_for(*widths: int) -> int:
    """Whole vectors. Rows a large power of two apart would evict each other from the cache."""
    step = max(widths) + -max(widths) % _LONGEST_VECTOR
    return step if step % 128 else step + _LONGEST_VECTOR


def widened(x: Tensor, step: int) -> Tensor:
    return F.pad(x, (0, step - x.shape[1])).contiguous()


def table(layers: Sequence[tuple[Tensor, Tensor | None]], step: int) -> Tensor:
    """``(layers, 1 + step, step)``: each bias, and below it the matrix ``(before, after)``."""
    blocks = []
    for matrix, bias in layers:
        block = F.pad(matrix, (0, step - matrix.shape[1], 1, step - len(matrix)))
        if bias is not None:
            block[0, : len(bias)] = bias
        blocks.append(block)
    return torch.stack(blocks)


def transposed(weights: Tensor) -> Tensor:
    """A :func:`table` with its matrices transposed."""
    return torch.cat([weights[:, :1], weights[:, 1:].mT], dim=1)
