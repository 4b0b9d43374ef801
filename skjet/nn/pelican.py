"""PELICAN (arXiv:2307.16506), in the form that the pelican-lite package gives it.

A jet is a matrix with channels, xᵢⱼ. Its diagonal is held by particle and the rest by edge, so
just two of the 15 permutation-equivariant maps, xᵢⱼ and xⱼᵢ, take a product for each edge.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import Linear
from skjet.nn.ops.edge_memory import check_edges_fit
from skjet.nn.ops.reference.all_pairs import compress
from skjet.nn.ops.reference.edge_mixing import SLOPE, SummedEdges, normed_layer, summed
from skjet.nn.packing import Packing, full_precision
from skjet.nn.per_collection import FeatureCounts, by_collection
from skjet.nn.tokens import FourVector, count_columns, with_tokens, without_tokens
from skjet.physics.lorentz import minkowski

_BEAMS: list[FourVector] = [(0, 0, 1, 1), (0, 0, -1, 1)]
_N_POWERS = 8
_MIN_POWER = 0.002  # an exported graph has no expm1, and would lose precision below this
# The maps, in order: xᵢⱼ and xⱼᵢ; the five summaries of i; the first three of j; and the five
# again, on the diagonal alone.
_MAPS = [2, 5, 3, 5]


def _summaries(diagonal: Tensor, edges: SummedEdges, packing: Packing) -> tuple[Tensor, Tensor]:
    """For each particle, xᵢᵢ and the means of its row and column; for each jet, trace and total.

    They are ``(particles, 3 channels)`` and ``(jets, 2 channels)``. Both of a jet's are over n².
    """
    n = packing.counts.clamp(min=1)[packing.jet_index, None]
    rows, columns = (edges.rows + diagonal) / n, (edges.columns + diagonal) / n
    of_jets = ops.segment_mean(torch.cat([diagonal / n, rows], dim=1), packing)
    return torch.cat([diagonal, rows, columns], dim=1), of_jets


class _Mixing(nn.Module):
    """A linear combination of the 15 maps, with the paper's factorised coefficients."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        n_maps = sum(_MAPS)
        self.by_input = nn.Parameter(torch.randn(n_maps, 1, before) / n_maps**0.5)
        self.by_output = nn.Parameter(torch.randn(n_maps, after, 1) / n_maps**0.5)
        self.channels = nn.Parameter(torch.randn(2, after, before) / before**0.5)

    def forward(self) -> Tensor:
        """``(maps, after, before)``."""
        return self.by_input * self.channels[0] + self.by_output * self.channels[1]


class _Block(nn.Module):
    def __init__(self, width: int, message_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, message_width)
        self.norm_weight = nn.Parameter(torch.ones(message_width))
        self.mixing = _Mixing(message_width, width)


def _mix(
    diagonal: Tensor,
    edges: SummedEdges,
    coefficients: Tensor,
    packing: Packing,
    slope: float,
    layer: tuple[Tensor, Tensor] | None,
) -> tuple[Tensor, SummedEdges]:
    """:func:`skjet.nn.ops.mix_edges` with all 15 maps, and the same for the diagonal."""
    of_particles, of_jets = _summaries(diagonal, edges, packing)
    everything = torch.cat([of_particles, ops.segment_spread(of_jets, packing)], dim=1)
    of_pairs, *of_summaries = coefficients.split(_MAPS)
    own, other, on_diagonal = (
        ops.linear(x, weights.transpose(0, 1).flatten(1))
        for x, weights in zip((everything, of_particles, everything), of_summaries, strict=True)
    )
    y = F.leaky_relu(ops.linear(diagonal, of_pairs.sum(0)) + own + other + on_diagonal, slope)
    assert edges.values is not None
    edges = ops.mix_edges(edges.values, of_pairs, own, other, packing, slope, layer)
    return full_precision(y) if layer is None else normed_layer(y, *layer), edges


class PELICAN(Backbone):
    def __init__(
        self, n_features: FeatureCounts, width: int, message_width: int, depth: int, beams: bool
    ) -> None:
        super().__init__()
        self.width, self.particle_width = 2 * width, 3 * width
        self.n_features = by_collection(n_features)
        self.beams = _BEAMS if beams else []
        n_scalars = count_columns(self.n_features) + 2
        self.root_powers = nn.Parameter(torch.linspace(0.05, 0.5, _N_POWERS))
        # The five maps from particles to matrices: sᵢ and the mean; sⱼ; both on the diagonal.
        self.own, self.on_diagonal = (Linear(2 * n_scalars, n_scalars, False) for _ in range(2))
        self.other = Linear(n_scalars, n_scalars, bias=False)
        self.embedding = _Mixing(_N_POWERS + n_scalars, width)
        self.blocks = nn.ModuleList(_Block(width, message_width) for _ in range(depth))
        self.kept = depth * (3 * message_width + width), depth * message_width

    def forward(self, batch: JetBatch) -> Encoding:
        kept, by_cpu = self.kept
        check_edges_fit(
            batch.packing, self.root_powers, "PELICAN", kept=kept, kept_by_cpu_routes=by_cpu
        )
        packing, p4, features = with_tokens(batch, self.beams, 1.0, self.n_features)
        diagonal, edges = self._matrices(p4, features, packing)
        coefficients, slope = self.embedding(), 1.0  # no activation follows the embedding
        for block in self.blocks:
            assert isinstance(block, _Block)
            layer = block.linear.weight, block.linear.bias
            diagonal, edges = _mix(diagonal, edges, coefficients, packing, slope, layer)
            coefficients, slope = block.mixing() * block.norm_weight, SLOPE
        diagonal, edges = _mix(diagonal, edges, coefficients, packing, slope, None)
        of_particles, of_jets = _summaries(diagonal, edges, packing)
        return Encoding(of_jets, without_tokens(of_particles, batch, len(self.beams)))

    def _matrices(
        self, p4: Tensor, features: Tensor, packing: Packing
    ) -> tuple[Tensor, SummedEdges]:
        """Powers of all products pᵢ·pⱼ, beside the particles' scalars spread over the matrix."""
        dtype = features.dtype
        is_beam = (packing.positions < len(self.beams)).to(dtype)[:, None]
        scalars = torch.cat([is_beam, 1 - is_beam, features], dim=1)
        mean = ops.segment_spread(ops.segment_mean(scalars, packing), packing)
        with_mean = torch.cat([scalars, mean], dim=1)
        own, other = self.own(with_mean), self.other(scalars)
        squares = self._powers(compress(minkowski(p4, p4)).to(dtype)[:, None])
        diagonal = torch.cat([squares, own + other + self.on_diagonal(with_mean)], dim=1)
        products = self._powers(ops.edge_invariants(p4, packing, dtype)[:, 1:])
        from_own, from_other = ops.edge_ends(own, other, packing)
        return diagonal, summed(torch.cat([products, from_own + from_other], dim=1), packing)

    def _powers(self, compressed: Tensor) -> Tensor:
        """sign(d) ((1 + |d|)^β − 1) / β for each β, from sign(d) ln(1 + |d|)."""
        powers = _MIN_POWER + self.root_powers.square()
        return compressed.sign() * torch.expm1(compressed.abs() * powers) / powers
