"""Pair features to a bias for attention, as in the Particle Transformer."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Linear
from skjet.nn.memory import check_pairs_fit


class PairEmbedding(nn.Module):
    """The batch's pair features through a batch norm and linear-norm-GELU layers.

    Parameters
    ----------
    n_features : int
        The number of ``batch.pair_formulas``.
    widths : sequence of int
        Of each layer. For a :class:`skjet.nn.ops.PairBias`, the last is the number of heads.
    final_activation : bool, default=True
        Whether the last layer has a GELU too.
    bias : bool, default=True
        Whether the linear layers have biases.
    """

    def __init__(
        self,
        n_features: int,
        widths: Sequence[int],
        final_activation: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.input_norm = BatchNorm(n_features)
        sizes = pairwise([n_features, *widths])
        self.linears = nn.ModuleList(Linear(*size, bias=bias) for size in sizes)
        self.norms = nn.ModuleList(BatchNorm(width) for width in widths)
        self.activations = ["none", *["gelu"] * (len(widths) - 1)]
        self.activations.append("gelu" if final_activation else "none")
        self.kept_per_pair = n_features + sum(widths)

    def forward(self, batch: JetBatch) -> Tensor:
        """``(pairs, widths[-1])``, with a row for each of ``batch.packing.pairs``."""
        if self.input_norm.weight.requires_grad:
            check_pairs_fit(batch.packing, self.kept_per_pair, "a network with pair features")
        features = partial(ops.pair_features, batch.pair_formulas, batch.scalar_fields())
        stack = ops.Stack(list(self.linears), [self.input_norm, *self.norms], self.activations)
        return ops.embed_pairs(features, batch.packing, stack)
