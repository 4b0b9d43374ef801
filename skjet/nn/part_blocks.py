"""The Particle Transformer's blocks, in the paper's style and in later ones."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.attention import ClassAttention, SelfAttention
from skjet.nn.layers import Dropout, Linear, RMSNorm
from skjet.nn.packing import Packing

NORMS = {"layer": nn.LayerNorm, "rms": RMSNorm}
FEED_FORWARDS = ("gelu", "swiglu")


@dataclass(frozen=True)
class BlockStyle:
    """The parameters of :class:`skjet.ParTClassifier` by these names. The default is the paper."""

    feed_forward: str = "gelu"
    normformer: bool = True
    norm: str = "layer"
    bias: bool = True
    stochastic_depth: float = 0.0

    def make_norm(self, width: int) -> nn.Module:
        return NORMS[self.norm](width)


class _FeedForward(nn.Module):
    def __init__(self, width: int, dropout: float, style: BlockStyle) -> None:
        super().__init__()
        self.input_norm, self.expand = style.make_norm(width), Linear(width, 4 * width, style.bias)
        self.gate = Linear(width, 4 * width, style.bias) if style.feed_forward == "swiglu" else None
        self.dropout = nn.Dropout(dropout)
        self.hidden_norm = style.make_norm(4 * width) if style.normformer else nn.Identity()
        self.contract = Linear(4 * width, width, style.bias)

    def forward(self, x: Tensor) -> Tensor:
        x, p = self.input_norm(x), self.dropout.p if self.training else 0.0
        if self.gate is None:
            return ops.feed_forward(x, self.expand, self.hidden_norm, self.contract, p)
        return ops.gated_feed_forward(x, self.gate, self.expand, self.hidden_norm, self.contract, p)


class _Block(nn.Module):
    """An attention layer and a feed-forward one, each after a norm and added to its input."""

    def __init__(
        self, attention: SelfAttention | ClassAttention, width: int, p: float, style: BlockStyle
    ) -> None:
        super().__init__()
        self.style = style
        self.input_norm, self.attention = style.make_norm(width), attention
        if style.normformer:
            self.head_scale = nn.Parameter(torch.ones(attention.heads))
            self.attention_norm = style.make_norm(width)
            self.residual_scale = nn.Parameter(torch.ones(width))
        self.feed_forward = _FeedForward(width, p, style)
        self.dropout = Dropout(p)

    def _update(self, x: Tensor, attended: Tensor, n_jets: int, jet_index: Tensor | None) -> Tensor:
        """Without a ``jet_index``, each row is a jet."""
        if self.style.normformer:
            scale = self.head_scale[:, None].expand(-1, x.shape[1] // len(self.head_scale))
            attended = self.attention_norm(attended * scale.flatten())
        x = x + self._thinned(attended, n_jets, jet_index)
        branch = self._thinned(self.feed_forward(x), n_jets, jet_index)
        return branch.addcmul(x, self.residual_scale) if self.style.normformer else x + branch

    def _thinned(self, branch: Tensor, n_jets: int, jet_index: Tensor | None) -> Tensor:
        """After dropout, and stochastic depth, which leaves the branch out for whole jets."""
        branch, p = self.dropout(branch), self.style.stochastic_depth
        if not (self.training and p):
            return branch
        kept = torch.dropout(branch.new_ones(n_jets, 1), p, True)
        return branch * (kept if jet_index is None else kept.index_select(0, jet_index))


class ParticleBlock(_Block):
    """``layer`` counts from 1."""

    def __init__(self, width: int, heads: int, p: float, style: BlockStyle, layer: int) -> None:
        super().__init__(SelfAttention(width, heads, p, style.bias), width, p, style)
        if not style.normformer:  # no norm ends the branches, so deeper ones start smaller
            with torch.no_grad():
                for last in (self.attention.output, self.feed_forward.contract):
                    last.weight.mul_((2 * layer) ** -0.5)

    def forward(
        self, x: Tensor, packing: Packing, bias: ops.PairBias | None, maps: list[Tensor] | None
    ) -> Tensor:
        attended = self.attention(self.input_norm(x), packing, bias, maps)
        return self._update(x, attended, packing.n_jets, packing.jet_index)


class ClassBlock(_Block):
    def __init__(self, width: int, heads: int, style: BlockStyle) -> None:
        super().__init__(ClassAttention(width, heads, style.bias), width, 0.0, style)

    def forward(
        self, token: Tensor, x: Tensor, packing: Packing, maps: list[Tensor] | None
    ) -> Tensor:
        normed = self.input_norm(token), self.input_norm(x)
        attended = self.attention(token, *normed, packing, maps)
        return self._update(token, attended, packing.n_jets, None)
