"""ABCNet, the attention-based cloud network (arXiv:2001.05311)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Linear, normalized_layer
from skjet.nn.neighborhoods import Neighborhoods, at_neighbors, nearest
from skjet.nn.ops.reference.attention import MASKED
from skjet.nn.per_collection import FeatureCounts, embed_features, embedding_if_several

_LEAK = 0.2
_JET_WIDTH = 16


def _score(width: int) -> nn.Sequential:
    return nn.Sequential(Linear(width, 1, bias=False), BatchNorm(1))


class _Head(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.node = normalized_layer(before, width)
        self.edge, self.edge_norm = Linear(before, width, bias=False), BatchNorm(width)
        self.node_score, self.edge_score = _score(width), _score(width)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, graph: Neighborhoods) -> tuple[Tensor, Tensor]:
        """The attention's mean of each particle's edges, and their maximum."""
        shape = graph.rows.shape
        projected = self.edge(x)  # W(xᵢ − xⱼ) takes no product for each edge
        edges = projected[:, None] + at_neighbors(-projected, graph.rows)
        edges = self.edge_norm(edges.flatten(0, 1)).relu_()
        logits = self.node_score(self.node(x)) + self.edge_score(edges).view(shape)
        weights = F.leaky_relu(logits, _LEAK).where(graph.present, MASKED).softmax(1)
        edges = edges.unflatten(0, shape)
        return ((weights[:, None] @ edges)[:, 0] + self.bias).relu(), edges.amax(1)


class _Block(nn.Module):
    def __init__(self, before: int, n_inputs: int, heads: int, channels: int, width: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(_Head(before, channels) for _ in range(heads))
        self.first = normalized_layer(n_inputs + heads * channels, width)
        self.second = normalized_layer(width, width)

    def forward(self, x: Tensor, inputs: Tensor, graph: Neighborhoods) -> list[Tensor]:
        """Each head's maximum, and then the outputs of the two layers."""
        results = [head(x, graph) for head in self.heads]
        hidden = self.first(torch.cat([inputs, *(mean for mean, _ in results)], dim=1))
        return [*(largest for _, largest in results), hidden, self.second(hidden)]


class ABCNet(Backbone):
    """Blocks of graph attention, and the mean of a layer on all that they made."""

    def __init__(
        self,
        n_features: FeatureCounts,
        n_jet_features: int,
        k: int,
        heads: Sequence[int],
        channels: Sequence[int],
        width: int,
    ) -> None:
        super().__init__()
        self.k, self.width, self.particle_width = k, width, width
        self.embedding, n_inputs = embedding_if_several(n_features)
        sizes = list(zip(heads, channels, strict=True))
        self.blocks = nn.ModuleList(
            _Block(width if i else n_inputs, n_inputs, *size, width) for i, size in enumerate(sizes)
        )
        joined = sum(n * each + 2 * width for n, each in sizes)
        self.jet_embedding = None
        if n_jet_features:
            self.jet_embedding = nn.Sequential(
                BatchNorm(n_jet_features), normalized_layer(n_jet_features, _JET_WIDTH)
            )
            joined += _JET_WIDTH
        self.fusion = normalized_layer(joined, width)

    def forward(self, batch: JetBatch) -> Encoding:
        x = inputs = embed_features(self.embedding, batch)
        points, packing, parts = batch["points"], batch.packing, []
        for block in self.blocks:
            parts += block(x, inputs, nearest(points, packing, self.k))
            x = points = parts[-1]
        if self.jet_embedding is not None:
            parts.append(ops.segment_spread(self.jet_embedding(batch["jet_features"]), packing))
        x = self.fusion(torch.cat(parts, dim=1))
        return Encoding(ops.segment_mean(x, packing), x)
