"""ParticleNeXt."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._training.recipe import Recipe
from skjet._utils.limits import MAX_PARTICLES
from skjet._utils.validation import POSITIVE_INT, positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.particlenext import Messages, ParticleNeXt


@dataclass(repr=False, eq=False)
class _ParticleNeXt(JetNetwork):
    k: int | Sequence[int] = (4, 8, 16, 32)
    width: int = 256
    depth: int = 3
    _: KW_ONLY
    message_width: int = 64
    heads: int = 8
    pooling_heads: int = 4
    pair_features: bool = True
    head: int | Sequence[int] = (256,)

    _kind: ClassVar[str] = "ParticleNeXt"
    _paper: ClassVar[Recipe] = Recipe("adamw", 3e-3, "one_cycle", 20, 128, 1e-4)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _parameter_constraints: ClassVar[dict] = {
        "k": [POSITIVE_INT, "array-like"],
        "width": [POSITIVE_INT],
        "depth": [POSITIVE_INT],
        "message_width": [POSITIVE_INT],
        "heads": [POSITIVE_INT],
        "pooling_heads": [POSITIVE_INT],
        "pair_features": ["boolean"],
    }

    def _needs(self) -> Needs:
        pairs = bool(self.pair_features)
        needs = replace(super()._needs(), points=True, particle_cost=2)
        return replace(needs, pairs=pairs, no_pairs="pair_features=False")

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        scales = positive_ints(self.k, "k", 1)
        if not 1 < max(scales) < MAX_PARTICLES:
            raise ValueError(
                f"The largest k must be from 2 to {MAX_PARTICLES - 1}; got {self.k!r}."
            )
        if self.message_width % 2 or self.message_width % self.heads:
            raise ValueError(
                f"message_width={self.message_width} must be even, and a multiple of "
                f"heads={self.heads}."
            )
        if self.width % self.pooling_heads:
            raise ValueError(
                f"width={self.width} must be a multiple of pooling_heads={self.pooling_heads}."
            )
        messages = Messages(self.message_width, scales, self.heads)
        n_inputs = spec.n_features, len(spec.pair_features)
        return ParticleNeXt(*n_inputs, self.width, self.depth, messages, self.pooling_heads)


@dataclass(repr=False, eq=False)
class ParticleNeXtClassifier(_ParticleNeXt, NetworkClassifier):
    """ParticleNeXt (H. Qu, ML4Jets 2021), to follow the featurizer and the pair encoder.

    The default is weaver-core's network (551k parameters), and gives its outputs with its weights.
    In training, its batch norms see no padding; in a small jet, they count a particle's edge to
    itself for each missing neighbour. No recipe could be confirmed, so ParticleNet's was chosen,
    with batches of 128. The training parameters are described in :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    k : int or sequence of int, default=(4, 8, 16, 32)
        A particle pools the messages of this many nearest neighbours, itself included, once for
        each number.
    width : int, default=256
        A multiple of ``pooling_heads``.
    depth : int, default=3
    message_width : int, default=64
        Even, and a multiple of ``heads``.
    heads : int, default=8
        Of the attention over neighbours.
    pooling_heads : int, default=4
        Of the attention over a jet's particles.
    pair_features : bool, default=True
        Whether edges get the features of the :class:`PairwiseInteractionEncoder`. They are formed
        for the neighbours only. Without them, no encoder is needed.
    head : int or sequence of int, default=(256,)
        Widths of the hidden layers after pooling.
    dropout : float, default=0.1
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class ParticleNeXtRegressor(_ParticleNeXt, NetworkRegressor):
    """The network of :class:`ParticleNeXtClassifier` as a regressor."""
