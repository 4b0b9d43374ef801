"""Particle Transformer (arXiv:2202.03772)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from skjet.nn.attention import ClassAttention, PairBias, SelfAttention
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.cpu import fused, matmul, pairs, tiled
from skjet.nn.layers import BatchNorm, Dropout, Linear
from skjet.nn.packing import Packing
from skjet.physics.pairs import pair_features

_PARTICLES_PER_PIECE = 2500


class PairEmbedding(nn.Module):
    """Pair features to one attention bias per head: ``(pairs, heads)``."""

    def __init__(self, n_features: int, widths: Sequence[int], final_activation: bool) -> None:
        super().__init__()
        self.input_norm = BatchNorm(n_features)
        self.linears = nn.ModuleList(Linear(*size) for size in pairwise([n_features, *widths]))
        self.norms = nn.ModuleList(BatchNorm(width) for width in widths)
        self.final_activation = final_activation

    def forward(self, x: Tensor) -> Tensor:
        learning = torch.is_grad_enabled() and self.input_norm.weight.requires_grad
        if matmul.is_fast(x) and tiled.applies(len(x), self.input_norm.training, learning):
            last = "gelu" if self.final_activation else "none"
            activations = ["none", *["gelu"] * (len(self.norms) - 1), last]
            norms = [self.input_norm, *self.norms]
            return pairs.embed(x, tiled.Stack(list(self.linears), norms, activations))
        x = self.input_norm(x)
        for i, (layer, norm) in enumerate(zip(self.linears, self.norms, strict=True)):
            x = norm(layer(nn.functional.gelu(x) if i else x))
        return nn.functional.gelu(x) if self.final_activation else x


class _FeedForward(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.input_norm, self.expand = nn.LayerNorm(width), Linear(width, 4 * width)
        self.dropout = nn.Dropout(dropout)
        self.hidden_norm, self.contract = nn.LayerNorm(4 * width), Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x, norm = self.expand(self.input_norm(x)), self.hidden_norm
        if matmul.is_fast(x):
            p = self.dropout.p if self.training else 0.0
            parameters = *norm.parameters(), *self.contract.parameters()
            return fused.GeluDropoutNormLinear.apply(x, norm.eps, p, *parameters)
        return self.contract(norm(self.dropout(nn.functional.gelu(x))))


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

    def forward(self, x: Tensor, bias: PairBias, maps: list[Tensor] | None) -> Tensor:
        return self._update(x, self.attention(self.input_norm(x), bias, maps))


class ClassBlock(_Block):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(ClassAttention(width, heads), width, heads, 0.0)

    def forward(
        self, token: Tensor, x: Tensor, packing: Packing, maps: list[Tensor] | None
    ) -> Tensor:
        normed = self.input_norm(token), self.input_norm(x)
        return self._update(token, self.attention(token, *normed, packing, maps))


class ParticleTransformer(Backbone):
    def __init__(
        self,
        n_features: int,
        embedding: Sequence[int],
        pair_embedding: PairEmbedding | None,
        depth: int,
        class_depth: int,
        heads: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.width = self.particle_width = width = embedding[-1]
        self.input_norm = BatchNorm(n_features)
        self.embedding = nn.Sequential(
            *(
                nn.Sequential(nn.LayerNorm(size[0]), Linear(*size, activation="gelu"))
                for size in pairwise([n_features, *embedding])
            )
        )
        self.pair_embedding = pair_embedding
        self.blocks = nn.ModuleList(ParticleBlock(width, heads, dropout) for _ in range(depth))
        self.class_blocks = nn.ModuleList(ClassBlock(width, heads) for _ in range(class_depth))
        self.class_token = nn.Parameter(nn.init.normal_(torch.empty(width), std=0.02))
        self.output_norm = nn.LayerNorm(width)

    def forward(self, batch: JetBatch, maps: list[Tensor] | None = None) -> Encoding:
        packing, pair_values = batch.packing, self._embed_pairs(batch)
        x = self.input_norm(batch["features"])
        if not (matmul.is_fast(x) and self.training):
            return self._transform(x, PairBias(packing, pair_values), maps)
        # Only the norms above see the whole batch. On a CPU, the rest is faster in pieces.
        pieces = packing.pieces(_PARTICLES_PER_PIECE)
        particles = x.split([piece.n_particles for piece in pieces])
        pairs: Sequence[Tensor | None] = [None] * len(pieces)
        if pair_values is not None:
            pairs = pair_values.split([piece.n_pairs for piece in pieces])
        parts = zip(particles, map(PairBias, pieces, pairs), strict=True)
        jets, particles, _ = zip(*(self._transform(*part, maps) for part in parts), strict=True)
        return Encoding(torch.cat(jets), torch.cat(particles) if self.keeps_particles else None)

    def _transform(self, x: Tensor, bias: PairBias, maps: list[Tensor] | None) -> Encoding:
        x, packing = self.embedding(x), bias.packing
        for block in self.blocks:
            x = block(x, bias, maps)
        token = self.class_token.expand(packing.counts.shape[0], -1)
        for block in self.class_blocks:
            token = block(token, x, packing, maps)
        return Encoding(self.output_norm(token), x)

    def _embed_pairs(self, batch: JetBatch) -> Tensor | None:
        if self.pair_embedding is None:
            return None
        pairs = batch.packing.pairs
        return self.pair_embedding(
            pair_features(batch.pair_formulas, batch.scalar_fields(), *pairs)
        )
