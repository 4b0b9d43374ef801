"""The Point Cloud Transformer for jets (arXiv:2102.05073)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.edge_conv import EdgeConv
from skjet.nn.layers import BatchNorm, Linear, normalized_layer
from skjet.nn.memory import check_pairs_fit
from skjet.nn.neighborhoods import with_self
from skjet.nn.packing import Packing
from skjet.nn.per_collection import FeatureCounts, embed_features, embedding_if_several

_KEPT_PER_PAIR = 4  # by a layer: the weights before and after masking, in both directions


class _OffsetAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        key_width = max(1, width // 4)
        self.sizes = [key_width, key_width, width]
        total = sum(self.sizes)
        self.qkv = nn.Sequential(Linear(width, total, bias=False), BatchNorm(total))
        self.update = normalized_layer(width, width)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        q, k, v = self.qkv(x).split(self.sizes, dim=1)
        return x + self.update(x - ops.twice_normalized_attention(q, k, v, packing))


class PointCloudTransformer(Backbone):
    """EdgeConvs, offset attention, and the mean of a layer on all that attention saw and made."""

    def __init__(
        self, n_features: FeatureCounts, k: int, channels: Sequence[int], depth: int, width: int
    ) -> None:
        super().__init__()
        self.k, self.width, self.particle_width = k, width, width
        self.embedding, n_inputs = embedding_if_several(n_features)
        self.convolutions = nn.ModuleList(
            EdgeConv(before, (after, after), shortcut=False)
            for before, after in pairwise([n_inputs, *channels])
        )
        self.attentions = nn.ModuleList(_OffsetAttention(channels[-1]) for _ in range(depth))
        self.fusion = normalized_layer((depth + 1) * channels[-1], width)

    def forward(self, batch: JetBatch) -> Encoding:
        packing = batch.packing
        if next(self.fusion.parameters()).requires_grad:
            check_pairs_fit(packing, _KEPT_PER_PAIR * len(self.attentions), "PCT")
        x, points = embed_features(self.embedding, batch), batch["points"]
        for convolution in self.convolutions:
            others = ops.nearest_neighbors(points, packing, self.k - 1)
            x = points = convolution(x, with_self(others))
        stages = [x]
        for attention in self.attentions:
            stages.append(attention(stages[-1], packing))
        x = self.fusion(torch.cat(stages, dim=1))
        return Encoding(ops.segment_mean(x, packing), x)
