"""Particle Transformer (arXiv:2202.03772)."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.attention import ClassAttention, SelfAttention
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Dropout, Linear
from skjet.nn.packing import Packing
from skjet.nn.pair_embedding import PairEmbedding
from skjet.nn.per_collection import FeatureCounts, one_or_each, paired


class _FeedForward(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.input_norm, self.expand = nn.LayerNorm(width), Linear(width, 4 * width)
        self.dropout = nn.Dropout(dropout)
        self.hidden_norm, self.contract = nn.LayerNorm(4 * width), Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        p = self.dropout.p if self.training else 0.0
        return ops.feed_forward(self.input_norm(x), self.expand, self.hidden_norm, self.contract, p)


class _Block(nn.Module):
    """NormFormer's norms and scales around an attention layer and a feed-forward one."""

    def __init__(self, attention: nn.Module, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.input_norm, self.attention = nn.LayerNorm(width), attention
        self.head_scale = nn.Parameter(torch.ones(heads))
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward = _FeedForward(width, dropout)
        self.residual_scale = nn.Parameter(torch.ones(width))
        self.dropout = Dropout(dropout)

    def _update(self, x: Tensor, attended: Tensor) -> Tensor:
        scale = self.head_scale[:, None].expand(-1, x.shape[1] // len(self.head_scale)).flatten()
        x = x + self.dropout(self.attention_norm(attended * scale))
        return torch.addcmul(self.dropout(self.feed_forward(x)), x, self.residual_scale)


class ParticleBlock(_Block):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(SelfAttention(width, heads, dropout), width, heads, dropout)

    def forward(
        self, x: Tensor, packing: Packing, bias: ops.PairBias | None, maps: list[Tensor] | None
    ) -> Tensor:
        return self._update(x, self.attention(self.input_norm(x), packing, bias, maps))


class ClassBlock(_Block):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(ClassAttention(width, heads), width, heads, 0.0)

    def forward(
        self, token: Tensor, x: Tensor, packing: Packing, maps: list[Tensor] | None
    ) -> Tensor:
        normed = self.input_norm(token), self.input_norm(x)
        return self._update(token, self.attention(token, *normed, packing, maps))


def _embedding(widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(
        *(
            nn.Sequential(nn.LayerNorm(size[0]), Linear(*size, activation="gelu"))
            for size in pairwise(widths)
        )
    )


def _in_cache(layers: nn.Module, x: Tensor, packing: Packing) -> Tensor:
    return ops.map_jets(lambda rows, *_: (layers(rows),), x, packing)[0]


class ParticleTransformer(Backbone):
    """Each collection has its own embedding; attention and pair features cross them."""

    def __init__(
        self,
        n_features: FeatureCounts,
        embedding: Sequence[int],
        pair_embedding: PairEmbedding | None,
        depth: int,
        class_depth: int,
        heads: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.width = self.particle_width = width = embedding[-1]
        self.input_norm = one_or_each(n_features, BatchNorm)
        self.embedding = one_or_each(n_features, lambda n: _embedding([n, *embedding]))
        self.pair_embedding = pair_embedding
        self.blocks = nn.ModuleList(ParticleBlock(width, heads, dropout) for _ in range(depth))
        self.class_blocks = nn.ModuleList(ClassBlock(width, heads) for _ in range(class_depth))
        self.class_token = nn.Parameter(nn.init.normal_(torch.empty(width), std=0.02))
        self.output_norm = nn.LayerNorm(width)

    def forward(self, batch: JetBatch, maps: list[Tensor] | None = None) -> Encoding:
        pairs = None if self.pair_embedding is None else self.pair_embedding(batch)
        transform = partial(self._transform, maps=maps)
        return Encoding(*ops.map_jets(transform, self._embed(batch), batch.packing, pairs))

    def _embed(self, batch: JetBatch) -> Tensor:
        normed = [norm(part["features"]) for norm, part in paired(self.input_norm, batch)]
        embeddings = zip(paired(self.embedding, batch), normed, strict=True)
        return batch.join([_in_cache(layers, x, part.packing) for (layers, part), x in embeddings])

    def _transform(
        self, x: Tensor, packing: Packing, pairs: Tensor | None, maps: list[Tensor] | None
    ) -> tuple[Tensor, ...]:
        bias = None if pairs is None else ops.PairBias(pairs, packing)
        for block in self.blocks:
            x = block(x, packing, bias, maps)
        token = self.class_token.expand(packing.n_jets, -1)
        for block in self.class_blocks:
            token = block(token, x, packing, maps)
        return (self.output_norm(token), x) if self.keeps_particles else (self.output_norm(token),)
