"""EdgeConv on a tree, whose nodes have different numbers of neighbours."""

from typing import NamedTuple

import torch
from torch import Tensor

from skjet.nn.ops.reference.dense import linear
from skjet.nn.ops.reference.stacks import Stack, apply_stack, split_edge_weight
from skjet.nn.ops.registry import operation
from skjet.nn.packing import Packing, full_precision, with_zero_row


class TreeEdges(NamedTuple):
    """Edges from ``other`` to ``centre``. The row ``n_particles`` stands for no node."""

    #: ``(edges,)``: the row that gets each message.
    centre: Tensor
    #: ``(edges,)``: the row that sends it.
    other: Tensor
    #: ``(nodes, 1)``: how many messages each row gets, or 1 if none.
    degrees: Tensor

    @classmethod
    def between(cls, children: Tensor, parents: Tensor, n_nodes: int) -> "TreeEdges":
        """Both ways between these rows."""
        centre, other = torch.cat([children, parents]), torch.cat([parents, children])
        ones = torch.ones_like(centre, dtype=torch.float32)[:, None]
        degrees = ones.new_zeros(n_nodes + 1, 1).index_add(0, centre, ones)
        return cls(centre, other, degrees[:-1].clamp(min=1))


@operation
def tree_edges(parents: Tensor, packing: Packing) -> TreeEdges:
    """The edges between each node and its parent, in both directions.

    ``parents`` is ``(nodes,)``: places within the jet. Every jet needs a first node, its root,
    whose entry is not read.
    """
    n_children = packing.n_particles - packing.n_jets
    jet = torch.repeat_interleave(packing.counts - 1, output_size=n_children)
    children = torch.arange(n_children, device=jet.device) + jet + 1
    above = packing.starts.index_select(0, jet) + parents.index_select(0, children)
    return TreeEdges.between(children, above, packing.n_particles)


@operation
def tree_messages(x: Tensor, edges: TreeEdges, weight: Tensor, stack: Stack) -> Tensor:
    """:func:`edge_messages` along :func:`tree_edges`. A node without neighbours gets 0."""
    x = with_zero_row(x)
    centre, other = (linear(x, part) for part in split_edge_weight(weight, x.shape[1])[:2])
    h = centre.index_select(0, edges.centre) + other.index_select(0, edges.other)
    h = full_precision(apply_stack(h, stack))
    return h.new_zeros(x.shape[0], h.shape[1]).index_add(0, edges.centre, h)[:-1] / edges.degrees
