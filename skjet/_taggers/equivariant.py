"""Taggers that move four-vectors equivariantly: LorentzNet, EGNN and L-GATr-slim."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import ClassVar

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._training.recipe import Recipe
from skjet._utils.sklearn_private import Interval
from skjet._utils.validation import POSITIVE_INT
from skjet.nn.backbone import Backbone
from skjet.nn.lgatr_slim import LGATrSlim
from skjet.nn.lorentznet import EGNN, LorentzNet

_MAX_PARTICLES = 512  # on a GPU, one such jet's edges take 3 GB in training


def on_all_edges(needs: Needs) -> Needs:
    """For a network in which each particle has an edge to every other."""
    return replace(needs, max_particles=_MAX_PARTICLES, particle_cost=6)


@dataclass(kw_only=True, repr=False, eq=False)
class Equivariant(JetNetwork):
    """Takes four-momenta, and a featurizer's features as scalars if there are any."""

    reference_vectors: bool = True

    _parameter_constraints: ClassVar[dict] = {
        "depth": [POSITIVE_INT],
        "reference_vectors": ["boolean"],
    }

    def _needs(self) -> Needs:
        needs = replace(super()._needs(), features="optional", momenta=True)
        return replace(needs, lorentz_invariant=not self.reference_vectors)


@dataclass(repr=False, eq=False)
class _LorentzNet(Equivariant):
    width: int = 72
    depth: int = 6
    _: KW_ONLY
    step: float = 0.005
    head: int | Sequence[int] = (72,)
    dropout: float = 0.2

    _kind: ClassVar[str] = "LorentzNet"
    # The batch is that of each of its four GPUs.
    _paper: ClassVar[Recipe] = Recipe("adamw", 1e-3, "cosine_restarts", 35, 32, 0.01)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _parameter_constraints: ClassVar[dict] = {
        "width": [POSITIVE_INT],
        "step": [Interval(Real, 0, None, closed="left")],
    }

    def _needs(self) -> Needs:
        return on_all_edges(super()._needs())

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        n_features = spec.n_features
        return LorentzNet(n_features, self.width, self.depth, self.step, self.reference_vectors)


@dataclass(repr=False, eq=False)
class LorentzNetClassifier(_LorentzNet, NetworkClassifier):
    """LorentzNet (arXiv:2201.08187), on jets as they are or after a featurizer.

    The defaults are the paper's network (224k parameters). Its cost grows with the square of the
    multiplicity, and jets over 512 particles are refused. The training parameters are described in
    :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    width : int, default=72
    depth : int, default=6
    step : float, default=0.005
        The paper's c, which scales the updates of the four-vectors.
    reference_vectors : bool, default=True
        Add the two beams to each jet. Without them and without kinematic features, scores are
        Lorentz invariant; with them, invariant under rotations about the beam.
    head : int or sequence of int, default=(72,)
    dropout : float, default=0.2
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class LorentzNetRegressor(_LorentzNet, NetworkRegressor):
    """The network of :class:`LorentzNetClassifier` as a regressor."""


@dataclass(repr=False, eq=False)
class _EGNN(_LorentzNet):
    _: KW_ONLY
    step: float = 1.0

    _kind: ClassVar[str] = "EGNN"

    def _needs(self) -> Needs:
        return replace(super()._needs(), lorentz_invariant=False)

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        return EGNN(spec.n_features, self.width, self.depth, self.step, self.reference_vectors)


@dataclass(repr=False, eq=False)
class EGNNClassifier(_EGNN, NetworkClassifier):
    """EGNN (arXiv:2102.09844) on four-momenta, on jets as they are or after a featurizer.

    The LorentzNet paper compares itself with it, to show what the wrong symmetry costs. The size,
    the recipe, the beams and the logarithm of the squared distances are taken from LorentzNet, and
    are skjet's choice. The cost grows with the square of the multiplicity, and jets over 512
    particles are refused. The training parameters are described in
    :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    width : int, default=72
    depth : int, default=6
    step : float, default=1
        Scales the updates of the four-vectors.
    reference_vectors : bool, default=True
        Add the two beams to each jet. Without them and without kinematic features, scores are
        invariant under E(4): the rotations, reflections and shifts of (px, py, pz, E) as a
        Euclidean space. With them, they are invariant under rotations about the beam.
    head : int or sequence of int, default=(72,)
    dropout : float, default=0.2
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class EGNNRegressor(_EGNN, NetworkRegressor):
    """The network of :class:`EGNNClassifier` as a regressor."""


@dataclass(repr=False, eq=False)
class _LGATrSlim(Equivariant):
    vectors: int = 16
    scalars: int = 64
    depth: int = 6
    heads: int = 4
    _: KW_ONLY
    dropout: float = 0.0

    _kind: ClassVar[str] = "LGATrSlim"
    _paper: ClassVar[Recipe] = Recipe("lion", 3e-4, "cosine", 20, 128, 0.2)
    _parameter_constraints: ClassVar[dict] = {
        "vectors": [POSITIVE_INT],
        "scalars": [POSITIVE_INT],
        "heads": [POSITIVE_INT],
    }

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        if self.vectors % self.heads or self.scalars % self.heads:
            raise ValueError(
                f"vectors={self.vectors} and scalars={self.scalars} must be multiples of "
                f"heads={self.heads}."
            )
        channels = (self.vectors, self.scalars)
        n_features = spec.n_features
        return LGATrSlim(n_features, channels, self.depth, self.heads, self.reference_vectors)


@dataclass(repr=False, eq=False)
class LGATrSlimClassifier(_LGATrSlim, NetworkClassifier):
    """L-GATr-slim (arXiv:2512.17011), on jets as they are or after a featurizer.

    The default has 268k parameters and trains with L-GATr's recipe for top tagging. The backbone
    runs in float32 whatever ``precision`` is. The training parameters are described in
    :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    vectors, scalars : int, default=16 and 64
        Channels of each kind; multiples of ``heads``.
    depth : int, default=6
    heads : int, default=4
    reference_vectors : bool, default=True
        Add both beams and the time direction as tokens. Without them and without kinematic
        features, scores are Lorentz invariant; with them, invariant under rotations about the beam.
    head : int or sequence of int, default=()
    dropout : float, default=0
        In the hidden layers of the head.
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class LGATrSlimRegressor(_LGATrSlim, NetworkRegressor):
    """The network of :class:`LGATrSlimClassifier` as a regressor."""
