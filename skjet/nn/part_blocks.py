"""The Particle Transformer's blocks, in the paper's style and in later ones."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.attention import ClassAttention, SelfAttention
from skjet.nn.layers import Linear, RMSNorm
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
        x, p = ops.row_norm(x, self.input_norm), self.dropout.p if self.training else 0.0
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
        self.dropout = nn.Dropout(p)

    def _head_gain(self) -> Tensor | None:
        """For each channel of the attention's output."""
        if not self.style.normformer:
            return None
        channels = len(self.residual_scale) // len(self.head_scale)
        return self.head_scale[:, None].expand(-1, channels).flatten()

    def _update(self, x: Tensor, attended: Tensor, n_jets: int, jet_index: Tensor | None) -> Tensor:
        """Without a ``jet_index``, each row is a jet."""

        def add(x: Tensor, branch: Tensor, norm: nn.Module | None, scale: Tensor | None) -> Tensor:
            if self.training and (skipped := self.style.stochastic_depth):  # for whole jets
                kept = torch.dropout(branch.new_ones(n_jets, 1), skipped, True)
                kept = kept if jet_index is None else kept.index_select(0, jet_index)
                branch, norm = (
                    (branch if norm is None else ops.row_norm(branch, norm)) * kept,
                    None,
                )
            return ops.add_branch(x, branch, norm, self.dropout.p if self.training else 0.0, scale)

        x = add(x, attended, self.attention_norm if self.style.normformer else None, None)
        return add(
            x, self.feed_forward(x), None, self.residual_scale if self.style.normformer else None
        )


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
        normed = ops.row_norm(x, self.input_norm)
        attended = self.attention(normed, packing, bias, maps, self._head_gain())
        return self._update(x, attended, packing.n_jets, packing.jet_index)


class ClassBlock(_Block):
    def __init__(self, width: int, heads: int, style: BlockStyle) -> None:
        super().__init__(ClassAttention(width, heads, style.bias), width, 0.0, style)

    def forward(
        self, token: Tensor, x: Tensor, packing: Packing, maps: list[Tensor] | None
    ) -> Tensor:
        normed = self.input_norm(token), ops.row_norm(x, self.input_norm)
        attended = self.attention(token, *normed, packing, maps)
        if (gain := self._head_gain()) is not None:
            attended = attended * gain
        return self._update(token, attended, packing.n_jets, None)
