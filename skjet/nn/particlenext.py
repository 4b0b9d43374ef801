"""ParticleNeXt (H. Qu, ML4Jets 2021), as weaver-core has it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Linear
from skjet.nn.neighborhoods import Neighborhoods, by_distance, nearest
from skjet.nn.ops.reference.scales import Scale, edge_layer, fit_norm, pool_scales
from skjet.nn.packing import Packing, full_precision
from skjet.nn.per_collection import FeatureCounts, embed_features, linear_embedding

_EMBEDDING, _EDGE_EMBEDDING = 32, 8
_SQUEEZE = 16
_FIRST_GAIN = 1e-5


class Messages(NamedTuple):
    """How each block forms and pools its messages."""

    width: int
    #: Numbers of nearest neighbours.
    scales: Sequence[int]
    heads: int


def _preactivated(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(BatchNorm(before), nn.ReLU(True), Linear(before, after, bias=False))


def _excitation(width: int) -> nn.Sequential:
    hidden = max(1, width // _SQUEEZE)
    return nn.Sequential(
        Linear(width, hidden, False, "relu"), Linear(hidden, width, bias=False), nn.Sigmoid()
    )


def _as_neighbor(norm: BatchNorm, x: Tensor, rows: Tensor) -> Tensor:
    """``norm(x)`` with the statistics of ``x[rows]``, which is never formed."""
    n_edges = rows.numel()
    if not norm.training or n_edges <= 1:
        scale, shift = norm.as_affine()
    else:
        x, rows = full_precision(x), rows.flatten()
        counts = x.new_zeros(x.shape[0]).index_add(0, rows, x.new_ones(n_edges))
        share = counts[:, None] / n_edges
        mean = (share * x).sum(0)
        scale, shift = fit_norm(norm, mean, (share * (x - mean).square()).sum(0), n_edges)
    return torch.addcmul(shift, x, scale)


class _Block(nn.Module):
    def __init__(self, before: int, width: int, n_edge_features: int, messages: Messages) -> None:
        super().__init__()
        size, half, self.scales = messages.width, messages.width // 2, tuple(messages.scales)
        self.shrink = nn.Identity() if before == half else _preactivated(before, half)
        # Norm, ReLU and a linear layer on [hᵢ, hⱼ, edge], in parts: two of them are per particle.
        self.own_norm, self.other_norm = BatchNorm(half), BatchNorm(half)
        self.edge_norm = BatchNorm(n_edge_features) if n_edge_features else None
        self.parts = [half, half, n_edge_features]
        self.first = Linear(sum(self.parts), size, bias=False)
        self.hidden_norm, self.second = BatchNorm(size), Linear(size, size, bias=False)
        self.edge_gate = _excitation(size)
        self.attention_norms = nn.ModuleList(BatchNorm(size) for _ in self.scales)
        self.attentions = nn.ModuleList(Linear(size, messages.heads, False) for _ in self.scales)
        self.update = _preactivated(len(self.scales) * size, width) + _preactivated(width, width)
        self.node_gate = _excitation(width)
        self.shortcut = nn.Identity() if before == width else Linear(before, width, bias=False)
        self.gain = nn.Parameter(torch.full((width,), _FIRST_GAIN))

    def forward(
        self, x: Tensor, edges: Tensor | None, graph: Neighborhoods, packing: Packing
    ) -> Tensor:
        h, (for_own, for_other, for_edge) = self.shrink(x), self.first.weight.split(self.parts, 1)
        own = ops.linear(self.own_norm(h).relu(), for_own)
        other = ops.linear(_as_neighbor(self.other_norm, h, graph.rows).relu(), for_other)
        features = None if self.edge_norm is None else (self.edge_norm(edges).relu_(), for_edge)
        messages = self.second(edge_layer(own, other, graph.rows, self.hidden_norm, features))

        def gate_of(sums: Tensor) -> Tensor:
            """From the mean over a jet's edges, of which each of its particles has equally many."""
            means = ops.segment_mean(sums / graph.present.sum(1, keepdim=True), packing)
            return ops.segment_spread(self.edge_gate(means), packing)

        weights = [layer.get_parameter("weight") for layer in self.attentions]
        scales = [Scale(*s) for s in zip(self.scales, self.attention_norms, weights, strict=True)]
        pooled = pool_scales(
            messages.unflatten(0, graph.rows.shape), graph.present, gate_of, scales
        )
        update = self.update(pooled)
        gate = self.gain * self.node_gate(ops.segment_mean(update, packing))
        return self.shortcut(x) + update * ops.segment_spread(gate, packing)


class ParticleNeXt(Backbone):
    """Blocks on one graph of neighbours in angle, and pooling by attention."""

    def __init__(
        self,
        n_features: FeatureCounts,
        n_pair_features: int,
        width: int,
        depth: int,
        messages: Messages,
        pooling_heads: int,
    ) -> None:
        super().__init__()
        self.k, self.width, self.particle_width = max(messages.scales), width, width
        self.embedding = linear_embedding(n_features, _EMBEDDING)
        self.edge_embedding, n_edge_features = None, 0
        if n_pair_features:
            self.edge_embedding = linear_embedding(n_pair_features, _EDGE_EMBEDDING)
            n_edge_features = _EDGE_EMBEDDING
        self.blocks = nn.ModuleList(
            _Block(width if i else _EMBEDDING, width, n_edge_features, messages)
            for i in range(depth)
        )
        self.output_norm = BatchNorm(width)
        self.pooling = Linear(width, pooling_heads, bias=False)

    def forward(self, batch: JetBatch) -> Encoding:
        points, packing, edges = batch["points"], batch.packing, None
        graph = by_distance(nearest(points, packing, self.k), points)
        if self.edge_embedding is not None:
            features = ops.neighbor_features(batch.pair_formulas, batch.scalar_fields(), graph.rows)
            edges = self.edge_embedding(features.flatten(0, 1))
        x = embed_features(self.embedding, batch)
        for block in self.blocks:
            x = block(x, edges, graph, packing)
        x = self.output_norm(x).relu()
        weights = ops.segment_softmax(self.pooling(x), packing)
        weighted = x.unflatten(1, (-1, weights.shape[1])) * weights[:, None]
        return Encoding(ops.segment_sum(weighted.flatten(1), packing), x)
