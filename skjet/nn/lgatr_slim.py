"""L-GATr-slim (arXiv:2512.17011).

Vectors are ``(tokens, 4, channels)`` and scalars ``(tokens, channels)``.
"""

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import Linear
from skjet.nn.ops.reference.lorentz import (
    lorentz_gate,
    lorentz_heads,
    lorentz_join_heads,
    lorentz_norm,
)
from skjet.nn.packing import Packing, without_autocast
from skjet.nn.per_collection import FeatureCounts, by_collection
from skjet.nn.tokens import FourVector, count_columns, with_tokens, without_tokens
from skjet.physics.lorentz import boost_toward_rest

_CLASS_TOKEN: FourVector = (0, 0, 0, 0)
_REFERENCES: list[FourVector] = [(0, 0, 1, 1), (0, 0, -1, 1), (0, 0, 0, 1)]  # beams and time
_UNIT = 20.0  # GeV
_MLP_RATIO = 2

Channels = tuple[int, int]  # vectors, scalars


class _Mix(nn.Module):
    """Linear maps among the vectors and among the scalars."""

    def __init__(
        self, before: Channels, after: Channels, gain: float = 1, bias: bool = True
    ) -> None:
        super().__init__()
        self.vectors, self.scalars = (
            Linear(before[0], after[0], False),
            Linear(before[1], after[1], bias),
        )
        with torch.no_grad():
            self.vectors.weight *= gain
            self.scalars.weight *= gain
            if bias:
                self.scalars.bias.zero_()

    def forward(self, v: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        return self.vectors(v.flatten(0, 1)).unflatten(0, (-1, 4)), self.scalars(s)


class _Norm(nn.Module):
    def __init__(self, channels: Channels) -> None:
        super().__init__()
        self.vectors, self.scalars = (nn.Parameter(torch.ones(n)) for n in channels)

    def forward(self, v: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        return lorentz_norm(v, s, self.vectors, self.scalars)


class _Block(nn.Module):
    def __init__(self, channels: Channels, heads: int) -> None:
        super().__init__()
        n_v, n_s = channels
        self.heads = heads
        self.attention_norm, self.mlp_norm = _Norm(channels), _Norm(channels)
        self.qkv = _Mix(channels, (3 * n_v, 3 * n_s), gain=0.1, bias=False)
        self.attention_output = _Mix(channels, channels, gain=0.1)
        self.gated = _Mix(channels, (3 * _MLP_RATIO * n_v, 2 * _MLP_RATIO * n_s))
        self.mlp_output = _Mix((_MLP_RATIO * n_v, _MLP_RATIO * n_s), channels)

    def forward(self, v: Tensor, s: Tensor, packing: Packing, last: bool) -> tuple[Tensor, Tensor]:
        """With ``last``, only each jet's class token is returned, since nothing reads the rest."""
        dv, ds = self.attention_norm(v, s)
        dv, ds = self.attention_output(*self._attend(dv, ds, packing, last))
        if last:
            v, s = v[packing.starts], s[packing.starts]
        v, s = v + dv, s + ds
        dv, ds = self.mlp_output(*lorentz_gate(*self.gated(*self.mlp_norm(v, s))))
        return v + dv, s + ds

    def _attend(self, v: Tensor, s: Tensor, packing: Packing, last: bool) -> tuple[Tensor, Tensor]:
        v, s = self.qkv(v, s)
        result = ops.attention(lorentz_heads(v, s, self.heads), packing, first_only=last)
        return lorentz_join_heads(result, v.shape[-1] // (3 * self.heads))


class LGATrSlim(Backbone):
    def __init__(
        self,
        n_features: FeatureCounts,
        channels: Channels,
        depth: int,
        heads: int,
        references: bool,
    ) -> None:
        super().__init__()
        self.width = self.particle_width = channels[1]
        self.n_features = by_collection(n_features)
        self.extra = [_CLASS_TOKEN, *(_REFERENCES if references else [])]
        self.embedding = _Mix((1, count_columns(self.n_features) + 2), channels)
        self.blocks = nn.ModuleList(_Block(channels, heads) for _ in range(depth))

    def tokens(self, batch: JetBatch) -> tuple[Packing, Tensor, Tensor]:
        """Each token's four-vector and scalars, which flag the class token and the particles."""
        packing, p4, features = with_tokens(batch, self.extra, _UNIT, self.n_features)
        flags = torch.stack([packing.positions == 0, packing.positions >= len(self.extra)], dim=1)
        return packing, p4, torch.cat([flags.to(features.dtype), features], dim=1)

    def forward(self, batch: JetBatch) -> Encoding:
        packing, p4, s = self.tokens(batch)
        # Boosting all tokens alike changes nothing but the rounding, which is least at rest.
        p4 = boost_toward_rest(p4, ops.segment_sum(batch.p4(), batch.packing)[packing.jet_index])
        with without_autocast(s):
            v, s = self.embedding(p4.to(s.dtype)[:, :, None], s)
            for block in self.blocks:
                v, s = block(v, s, packing, block is self.blocks[-1] and not self.keeps_particles)
        if not self.keeps_particles:
            return Encoding(s)
        return Encoding(s[packing.starts], without_tokens(s, batch, len(self.extra)))
