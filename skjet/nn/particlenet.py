"""ParticleNet (arXiv:1902.08570)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.edge_conv import EdgeConv
from skjet.nn.layers import BatchNorm, Linear
from skjet.nn.per_collection import FeatureCounts, PerCollection, by_collection


def _embedding(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(
        BatchNorm(before), Linear(before, after, bias=False), BatchNorm(after), nn.ReLU()
    )


class ParticleNet(Backbone):
    """EdgeConv blocks and a mean over particles; with ``fusion``, of all blocks' outputs.

    Several collections are each embedded to ``embedding`` channels, and neighbours cross them.
    With ``n_pair_features``, each edge also has the batch's pair features of its two ends.
    """

    def __init__(
        self,
        n_features: FeatureCounts,
        k: Sequence[int],
        channels: Sequence[Sequence[int]],
        fusion: bool = False,
        *,
        embedding: int = 32,
        input_norm: bool = True,
        n_pair_features: int = 0,
    ) -> None:
        super().__init__()
        self.k, self.n_pair_features = tuple(k), n_pair_features
        before, *others = by_collection(n_features).values()
        self.embedding = None
        if others:
            self.embedding = PerCollection(n_features, lambda n: _embedding(n, embedding))
            before = embedding
        self.input_norm = BatchNorm(before) if input_norm else nn.Identity()
        outputs = [widths[-1] for widths in channels]
        self.blocks = nn.ModuleList(
            EdgeConv(n, widths, n_pair_features)
            for n, widths in zip([before, *outputs], channels, strict=False)
        )
        self.width = outputs[-1]
        self.fusion = None
        if fusion:
            self.width = min(max(sum(outputs) // 128 * 128, 128), 1024)
            self.fusion = nn.Sequential(
                Linear(sum(outputs), self.width, bias=False), BatchNorm(self.width), nn.ReLU()
            )
        self.particle_width = self.width

    def forward(self, batch: JetBatch, graphs: list[Tensor] | None = None) -> Encoding:
        """Each block's neighbours are appended to ``graphs``."""
        x = batch["features"] if self.embedding is None else self.embedding(batch)
        x, points = self.input_norm(x), batch["points"]
        outputs, edges, fields = [], None, batch.scalar_fields() if self.n_pair_features else {}
        for block, k in zip(self.blocks, self.k, strict=True):
            neighbors = ops.nearest_neighbors(points, batch.packing, k)
            if graphs is not None:
                graphs.append(neighbors)
            if self.n_pair_features:
                edges = ops.neighbor_features(batch.pair_formulas, fields, neighbors)
            x = points = block(x, neighbors, edges)
            outputs.append(x)
        if self.fusion is not None:
            x = self.fusion(torch.cat(outputs, dim=1))
        return Encoding(ops.segment_mean(x, batch.packing), x)
