"""Particle and Energy Flow Networks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._training.recipe import Recipe
from skjet._utils.validation import positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.deep_sets import EnergyFlow, ParticleFlow


@dataclass(repr=False, eq=False)
class _PFN(JetNetwork):
    channels: Sequence[int] = (100, 100, 256)
    _: KW_ONLY
    head: int | Sequence[int] = (100, 100, 100)
    dropout: float = 0.0

    _kind: ClassVar[str] = "PFN"
    _paper: ClassVar[Recipe] = Recipe("adam", 1e-3, "constant", 20, 500)
    _parameter_constraints: ClassVar[dict] = {"channels": ["array-like"]}

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        return ParticleFlow(spec.n_features, positive_ints(self.channels, "channels", 1))


@dataclass(repr=False, eq=False)
class PFNClassifier(_PFN, NetworkClassifier):
    """Particle Flow Network (arXiv:1810.05165), to follow a :class:`JetConstituentFeaturizer`.

    The defaults are the network of the ParticleNet paper's comparison (82k parameters). With
    particle types among the features it is PFN-Ex. The training parameters are described in
    :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    channels : sequence of int, default=(100, 100, 256)
        Widths of Φ, the network on each particle.
    head : int or sequence of int, default=(100, 100, 100)
        Widths of F, the network on the sum.
    dropout : float, default=0
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class PFNRegressor(_PFN, NetworkRegressor):
    """The network of :class:`PFNClassifier` as a regressor."""


@dataclass(repr=False, eq=False)
class _EFN(_PFN):
    _kind: ClassVar[str] = "EFN"
    _tuned: ClassVar[Recipe] = _PFN._paper.with_muon(3e-3)

    def _needs(self) -> Needs:
        return replace(super()._needs(), features="unused", momenta=True)

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        return EnergyFlow(positive_ints(self.channels, "channels", 1))


@dataclass(repr=False, eq=False)
class EFNClassifier(_EFN, NetworkClassifier):
    """Energy Flow Network (arXiv:1810.05165): infrared and collinear safe.

    It takes jets as they are, and ignores a featurizer's features, which would break that safety;
    so does its truncation, unless ``max_particles=None``. The parameters are those of
    :class:`PFNClassifier`.
    """


@dataclass(repr=False, eq=False)
class EFNRegressor(_EFN, NetworkRegressor):
    """The network of :class:`EFNClassifier` as a regressor."""
