"""The operations that networks are written in.

Each runs the fastest implementation that suits its arguments, and all give the same values and
gradients. A network that mixes particles only through them trains on any device, compiles and
exports to ONNX without further code.
"""

# Importing a back end registers its implementations.
import skjet.nn.ops.cpu.all_pairs
import skjet.nn.ops.cpu.attention
import skjet.nn.ops.cpu.dense
import skjet.nn.ops.cpu.edge_geometry
import skjet.nn.ops.cpu.edge_mixing
import skjet.nn.ops.cpu.lorentz
import skjet.nn.ops.cpu.neighbors
import skjet.nn.ops.cpu.pairs
import skjet.nn.ops.cpu.scales
import skjet.nn.ops.cpu.stacks
import skjet.nn.ops.export
import skjet.nn.ops.gpu.attention
import skjet.nn.ops.gpu.class_attention
import skjet.nn.ops.gpu.feed_forward
import skjet.nn.ops.gpu.lorentz
import skjet.nn.ops.gpu.neighbors
import skjet.nn.ops.gpu.pairs
import skjet.nn.ops.gpu.segments
import skjet.nn.ops.gpu.stacks
import skjet.nn.ops.large_jets  # noqa: F401
from skjet.nn.ops.reference.all_pairs import (
    MessageLayers,
    all_pairs_messages,
    edge_invariants,
    sum_differences,
)
from skjet.nn.ops.reference.attention import (
    PairBias,
    attention,
    class_attention,
    pair_matrices,
    self_attention,
)
from skjet.nn.ops.reference.dense import (
    add_branch,
    dropout,
    feed_forward,
    gated_feed_forward,
    linear,
    rms_norm,
    row_norm,
)
from skjet.nn.ops.reference.edge_mixing import SummedEdges, mix_edges
from skjet.nn.ops.reference.graphs import edge_ends, nearest_neighbors, sum_edges
from skjet.nn.ops.reference.moments import segment_outer
from skjet.nn.ops.reference.offset_attention import twice_normalized_attention
from skjet.nn.ops.reference.segments import (
    map_jets,
    segment_max,
    segment_mean,
    segment_softmax,
    segment_spread,
    segment_sum,
    sum_into_cells,
)
from skjet.nn.ops.reference.stacks import (
    Stack,
    apply_stack,
    edge_messages,
    embed_pairs,
    neighbor_features,
    pair_features,
)
from skjet.nn.ops.reference.trees import TreeEdges, tree_edges, tree_messages

__all__ = [
    "MessageLayers",
    "PairBias",
    "Stack",
    "SummedEdges",
    "TreeEdges",
    "add_branch",
    "all_pairs_messages",
    "apply_stack",
    "attention",
    "class_attention",
    "dropout",
    "edge_ends",
    "edge_invariants",
    "edge_messages",
    "embed_pairs",
    "feed_forward",
    "gated_feed_forward",
    "linear",
    "map_jets",
    "mix_edges",
    "nearest_neighbors",
    "neighbor_features",
    "pair_features",
    "pair_matrices",
    "rms_norm",
    "row_norm",
    "segment_max",
    "segment_mean",
    "segment_outer",
    "segment_softmax",
    "segment_spread",
    "segment_sum",
    "self_attention",
    "sum_differences",
    "sum_edges",
    "sum_into_cells",
    "tree_edges",
    "tree_messages",
    "twice_normalized_attention",
]
