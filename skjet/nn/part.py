"""Particle Transformer (arXiv:2202.03772)."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Linear
from skjet.nn.packing import Packing
from skjet.nn.pair_embedding import PairEmbedding
from skjet.nn.part_blocks import BlockStyle, ClassBlock, ParticleBlock
from skjet.nn.per_collection import FeatureCounts, one_or_each, paired

_PAPER = BlockStyle()


def _embedding(widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(
        *(
            nn.Sequential(nn.LayerNorm(size[0]), Linear(*size, activation="gelu"))
            for size in pairwise(widths)
        )
    )


def _in_cache(layers: Any, x: Tensor, packing: Packing) -> Tensor:
    def embed(rows: Tensor, *_: object) -> tuple[Tensor]:
        for norm, linear in layers:
            rows = linear(ops.row_norm(rows, norm))
        return (rows,)

    return ops.map_jets(embed, x, packing)[0]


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
        style: BlockStyle = _PAPER,
    ) -> None:
        super().__init__()
        self.width = self.particle_width = width = embedding[-1]
        self.input_norm = one_or_each(n_features, BatchNorm)
        self.embedding = one_or_each(n_features, lambda n: _embedding([n, *embedding]))
        self.pair_embedding = pair_embedding
        self.blocks = nn.ModuleList(
            ParticleBlock(width, heads, dropout, style, i + 1) for i in range(depth)
        )
        self.class_blocks = nn.ModuleList(
            ClassBlock(width, heads, style) for _ in range(class_depth)
        )
        self.class_token = nn.Parameter(nn.init.normal_(torch.empty(width), std=0.02))
        self.output_norm = style.make_norm(width)

    def forward(self, batch: JetBatch, maps: list[Tensor] | None = None) -> Encoding:
        pairs = None if self.pair_embedding is None else self.pair_embedding(batch)
        transform = partial(self._transform, maps=maps)
        (x,) = ops.map_jets(transform, self._embed(batch), batch.packing, pairs)
        token = self.class_token.expand(batch.packing.n_jets, -1)
        for block in self.class_blocks:
            token = block(token, x, batch.packing, maps)
        return Encoding(self.output_norm(token), x if self.keeps_particles else None)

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
        return (x,)
