"""The rotational Particle Convolution Network."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import ClassVar

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._training.recipe import Recipe
from skjet._utils.sklearn_private import Interval
from skjet._utils.validation import POSITIVE_INT, positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.rpcn import RPCN

_ORIENTATIONS_PER_PARTICLE = 2  # of equal cost in memory, for sizing batches


@dataclass(repr=False, eq=False)
class _RPCN(JetNetwork):
    channels: Sequence[int] = (128, 128)
    filters: int = 64
    depth: int = 2
    _: KW_ONLY
    modes: int = 6
    orientations: int = 24
    irc_safe: bool = False
    head: int | Sequence[int] = (128, 128)
    dropout: float = 0.0

    _kind: ClassVar[str] = "RPCN"
    _paper: ClassVar[Recipe] = Recipe("adam", 1e-3, "one_cycle", 20, 128)
    _parameter_constraints: ClassVar[dict] = {
        "channels": ["array-like"],
        "filters": [POSITIVE_INT],
        "depth": [Interval(Integral, 0, None, closed="left")],
        "modes": [POSITIVE_INT],
        "orientations": [Interval(Integral, 3, 360, closed="both")],
        "irc_safe": ["boolean"],
    }

    def _needs(self) -> Needs:
        return replace(
            super()._needs(),
            features="unused" if self.irc_safe else "optional",
            momenta=True,
            fixed_cost=self.orientations // _ORIENTATIONS_PER_PARTICLE,
        )

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        if self.orientations <= 2 * self.modes:
            raise ValueError(
                f"modes={self.modes} needs more than {2 * self.modes} orientations to tell the "
                f"harmonics apart; got orientations={self.orientations}."
            )
        return RPCN(
            spec.n_features,
            positive_ints(self.channels, "channels", 1),
            self.filters,
            self.depth,
            modes=self.modes,
            orientations=self.orientations,
            irc_safe=self.irc_safe,
        )


@dataclass(repr=False, eq=False)
class RPCNClassifier(_RPCN, NetworkClassifier):
    """Rotational Particle Convolution Network (arXiv:2107.02908), on jets as they are.

    Learned filters are turned about the jet's pT-weighted centroid in η and φ, and their responses
    are convolved and averaged over the angle. Turning a jet about that point, by any angle, leaves
    its score the same. A featurizer before it adds inputs, such as particle types; ``delta_eta``
    and ``delta_phi`` among them would break that symmetry.

    It has not been compared with the author's network. These are skjet's choices: steerable
    filters, at angles that count from the jet's pT-weighted mean direction; the sizes; and the
    recipe, Adam at 1e-3 in one cycle of 20 epochs with batches of 128. The training parameters are
    described in :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    channels : sequence of int, default=(128, 128)
        Hidden widths of the filters' radial part, a network on each particle.
    filters : int, default=64
    depth : int, default=2
        Residual blocks, each of two convolutions over three neighbouring orientations.
    modes : int, default=6
        The highest angular harmonic of a filter.
    orientations : int, default=24
        Angles at which each filter is applied; more than twice ``modes``.
    irc_safe : bool, default=False
        Weight each particle by its share of the pT, and show the filters only its position. That
        is infrared and collinear safe, and ignores features as :class:`EFNClassifier` does.
    head : int or sequence of int, default=(128, 128)
    dropout : float, default=0
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class RPCNRegressor(_RPCN, NetworkRegressor):
    """The network of :class:`RPCNClassifier` as a regressor."""
