"""Layers of attention within each jet."""

from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn import ops
from skjet.nn.layers import Linear
from skjet.nn.ops.reference.attention import Affine
from skjet.nn.packing import Packing


class _Projections(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool = True) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"width={width} must be a multiple of heads={heads}.")
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.qkv, self.output = Linear(width, 3 * width, bias), Linear(width, width, bias)
        nn.init.xavier_uniform_(self.qkv.weight)
        if bias:
            nn.init.zeros_(self.qkv.bias)
            nn.init.zeros_(self.output.bias)


class SelfAttention(_Projections):
    """Multi-head attention among the particles of each jet, with dropout on its weights."""

    def __init__(self, width: int, heads: int, dropout: float = 0.0, bias: bool = True) -> None:
        super().__init__(width, heads, bias)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        bias: ops.PairBias | None = None,
        maps: list[Tensor] | None = None,
        gain: Tensor | None = None,
    ) -> Tensor:
        """``(particles, width)``, to the same, times any ``gain`` for each channel.

        Each group's weights are appended to ``maps``.
        """
        p = self.dropout.p if self.training else 0.0
        output = Affine(self.output.weight, self.output.bias)
        if gain is not None:  # in the weights, it costs nothing for each particle
            shift = None if output.bias is None else output.bias * gain
            output = Affine(output.weight * gain[:, None], shift)
        return ops.self_attention(x, packing, self.qkv, output, self.heads, bias, p, maps)


class ClassAttention(_Projections):
    """One query per jet, over the class token and the particles.

    With a single query, projecting it back through the keys' weights and pooling before the
    values' replaces both per-particle projections. The keys' bias cancels in the softmax.
    """

    def forward(
        self,
        query: Tensor,
        token: Tensor,
        x: Tensor,
        packing: Packing,
        maps: list[Tensor] | None = None,
    ) -> Tensor:
        """``query``, ``token`` and the result are ``(jets, width)``; ``x`` has the particles."""
        w_q, w_k, w_v = self.qkv.weight.unflatten(0, (3, self.heads, -1))
        b_q, _, b_v = (None,) * 3 if self.qkv.bias is None else self.qkv.bias.chunk(3)
        q = F.linear(query, w_q.flatten(0, 1), b_q).unflatten(1, w_q.shape[:2])
        pooled = ops.class_attention(_by_head(q * self.scale, w_k), token, x, packing, maps)
        values = _by_head(pooled, w_v.mT).flatten(1)
        return self.output(values if b_v is None else values + b_v)


def _by_head(x: Tensor, weight: Tensor) -> Tensor:
    """``(jets, heads, a)`` times ``(heads, a, b)``. ONNX Runtime is slow at an einsum."""
    return (x.transpose(0, 1) @ weight).transpose(0, 1)
