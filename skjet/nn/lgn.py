"""The Lorentz Group Network (arXiv:2006.04780)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.irreps import SCALAR, VECTOR, Irrep, Mixing, Product, as_spinors, dimension
from skjet.nn.layers import Linear
from skjet.nn.memory import check_pairs_fit
from skjet.nn.ops.reference.bells import bell_sums
from skjet.nn.packing import Packing, full_precision, without_autocast
from skjet.nn.per_collection import FeatureCounts, by_collection
from skjet.nn.tokens import FourVector, count_columns, with_tokens, without_tokens
from skjet.physics.lorentz import boost_toward_rest, minkowski

_UNIT = 4.0  # GeV, about a particle's energy in the rest frame of a jet
_BEAMS: list[FourVector] = [(0, 0, sign / _UNIT, math.sqrt(2) / _UNIT) for sign in (1, -1)]
_BELLS = 10
_FIRST_WIDTHS = 10 / _UNIT**2, 1e5 / _UNIT**2  # of the narrowest and the widest bell
_SUM_SCALE = 1 / 16  # on each sum over particles
_MLP_DEPTH = 3


def _as_rows(x: Tensor) -> Tensor:
    """From ``(components, 2, channels, particles)`` to ``(particles, all else)``."""
    return x.flatten(0, 2).T


class _Layer(nn.Module):
    def __init__(self, irreps: Sequence[Irrep], before: int, after: int) -> None:
        super().__init__()
        narrowest, widest = map(math.log, _FIRST_WIDTHS)
        self.log_widths = nn.Parameter(torch.linspace(narrowest, widest, _BELLS))
        self.filters = nn.Linear(_BELLS, before)
        self.square, self.message = Product(irreps), Product([VECTOR], irreps)
        once = dict.fromkeys(irreps, 1)
        self.mixing = Mixing([once, self.square.paths, once, self.message.paths], before, after)
        self.irreps = self.mixing.irreps
        # In the order of the irreps, each one's square.
        self.norms = Product(self.irreps[1:], wanted=[SCALAR])
        widths = [2 * after, *[4 * after] * _MLP_DEPTH]
        hidden = [x for size in pairwise(widths) for x in (Linear(*size), nn.LeakyReLU())]
        self.mlp = nn.Sequential(*hidden, Linear(widths[-1], 2 * after))
        self.n_invariants = 2 * after * len(self.irreps)

    def forward(self, x: Tensor, p4: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """The new tensors, and their invariants as ``(particles, n_invariants)``."""
        # Σⱼ f (pᵢ − pⱼ) ⊗ xⱼ = pᵢ ⊗ Σⱼ f xⱼ − Σⱼ f pⱼ ⊗ xⱼ: no product for each pair.
        p = as_spinors(p4)
        sent = torch.cat([x, self.message(p, x)]).flatten(0, 1).permute(2, 1, 0)
        filters = (_SUM_SCALE * weight for weight in self.filters.parameters())
        sums = bell_sums(sent, p4, packing, self.log_widths.exp(), *filters)
        sums = sums.permute(2, 1, 0).contiguous().unflatten(0, (-1, 2))
        plain, moved = sums.split([x.shape[0], sums.shape[0] - x.shape[0]])
        x = self.mixing([x, self.square(x), plain, self.message(p, plain) - moved])

        # Each layer squares its inputs, so their sizes are reined in, by invariants alone.
        scalars, tensors = x.split([1, x.shape[0] - 1])
        norms = self.norms(tensors)
        sizes = (1 + norms.square().sum(1, keepdim=True)).sqrt().sqrt()
        parts = tensors.split([dimension(irrep) for irrep in self.irreps[1:]])
        tamed = [part / size for part, size in zip(parts, sizes.unbind(), strict=True)]
        s, squares = (_as_rows(v).to(self.log_widths.dtype).asinh() for v in (scalars, norms))
        s = s + self.mlp(s)
        scalars = s.T.to(x.dtype).unflatten(0, (1, 2, -1))
        return torch.cat([scalars, *tamed]), torch.cat([s, squares], dim=1)


class LGN(Backbone):
    """Its tensors are in float64: their invariants are differences of nearly equal numbers."""

    def __init__(self, n_features: FeatureCounts, channels: Sequence[int], beams: bool) -> None:
        super().__init__()
        self.n_features, self.beams = by_collection(n_features), _BEAMS if beams else []
        self.scalars = Linear(count_columns(self.n_features) + 2, 2 * channels[0])
        self.vectors = Mixing([{VECTOR: 1}], 1, channels[0])
        irreps, self.layers, self.width = [SCALAR, VECTOR], nn.ModuleList(), 2 * channels[0]
        for size in pairwise(channels):
            self.layers.append(layer := _Layer(irreps, *size))
            irreps, self.width = layer.irreps, self.width + layer.n_invariants
        self.particle_width = self.width
        # In both directions, the bells and then the filters, which take two values each.
        self.kept_per_pair = 2 * sum(_BELLS + 2 * n for n in channels[:-1])

    def forward(self, batch: JetBatch) -> Encoding:
        if self.scalars.weight.requires_grad:
            check_pairs_fit(batch.packing, self.kept_per_pair, "LGN")
        packing, p4, features = with_tokens(batch, self.beams, _UNIT, self.n_features)
        with without_autocast(p4):
            # No invariant depends on the frame, but they cancel least in the jet's own.
            p4 = boost_toward_rest(p4, ops.segment_spread(ops.segment_sum(p4, packing), packing))
            features = full_precision(features)
            own = [minkowski(p4, p4), packing.positions < len(self.beams)]
            own = [v.to(features.dtype)[:, None] for v in own]
            invariants = [self.scalars(torch.cat([own[0].asinh(), own[1], features], dim=1))]
            scalars = invariants[0].T.double().unflatten(0, (1, 2, -1))
            x = torch.cat([scalars, self.vectors([as_spinors(p4)])])
            for layer in self.layers:
                x, found = layer(x, p4, packing)
                invariants.append(found)
        rows = torch.cat(invariants, dim=1)
        jets = _SUM_SCALE * ops.segment_sum(rows, packing)
        return Encoding(jets, without_tokens(rows, batch, len(self.beams)))
