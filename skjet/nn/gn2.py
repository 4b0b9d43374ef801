"""GN2, the transformer that ATLAS tags flavour with."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.attention import SelfAttention
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Linear
from skjet.nn.packing import Packing
from skjet.nn.per_collection import FeatureCounts, PerCollection, paired

_HIDDEN_RATIO = 2


def _mlp(widths: Sequence[int]) -> nn.Sequential:
    *hidden, last = pairwise(widths)
    return nn.Sequential(*(Linear(*size, activation="relu") for size in hidden), Linear(*last))


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = SelfAttention(width, heads, dropout)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.feed_forward = _mlp([width, _HIDDEN_RATIO * width, width])
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        p = self.dropout.p if self.training else 0.0
        x = ops.add_branch(x, self.attention(ops.row_norm(x, self.attention_norm), packing), p=p)
        return ops.add_branch(x, self.feed_forward(ops.row_norm(x, self.feed_forward_norm)), p=p)


class GN2(Backbone):
    """An MLP for each collection, pre-norm blocks, a projection, and pooling by a softmax gate.

    It needs no four-momenta. ``batch["jet_features"]`` is normalised and joined to each particle.
    The feed-forward layers are twice as wide as the blocks and use ReLU, which is skjet's choice.
    """

    def __init__(
        self,
        n_features: FeatureCounts,
        n_jet_features: int = 0,
        *,
        embedding: Sequence[int] = (256,),
        width: int = 256,
        depth: int = 4,
        heads: int = 8,
        output_width: int = 128,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.width = self.particle_width = output_width
        self.jet_norm = BatchNorm(n_jet_features) if n_jet_features else None
        self.embedding = PerCollection(
            n_features, lambda n: _mlp([n + n_jet_features, *embedding, width])
        )
        self.blocks = nn.ModuleList(_Block(width, heads, dropout) for _ in range(depth))
        self.output_norm, self.projection = nn.LayerNorm(width), Linear(width, output_width)
        self.gate = nn.Linear(output_width, 1, bias=False)  # the softmax would cancel a bias

    def forward(self, batch: JetBatch) -> Encoding:
        (x,) = ops.map_jets(self._transform, self._embed(batch), batch.packing)
        weights = ops.segment_softmax(self.gate(x), batch.packing)
        return Encoding(ops.segment_sum(weights * x, batch.packing), x)

    def _embed(self, batch: JetBatch) -> Tensor:
        if self.jet_norm is None:
            return self.embedding(batch)
        of_jet = self.jet_norm(batch["jet_features"])
        parts = []
        for mlp, collection in paired(self.embedding, batch):
            context = ops.segment_spread(of_jet, collection.packing)
            parts.append(mlp(torch.cat([collection["features"], context], dim=1)))
        return batch.join(parts)

    def _transform(self, x: Tensor, packing: Packing, _: Tensor | None) -> tuple[Tensor]:
        for block in self.blocks:
            x = block(x, packing)
        return (self.projection(ops.row_norm(x, self.output_norm)),)
