"""P-CNN and ResNeXt."""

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
from skjet.nn.convolutional import ResNeXt, SequenceCNN


@dataclass(kw_only=True, repr=False, eq=False)
class _Convolutional(JetNetwork):
    """The two baselines of the ParticleNet paper."""

    dropout: float = 0.5

    _parameter_constraints: ClassVar[dict] = {
        "channels": ["array-like"],
        "stem": [POSITIVE_INT],
    }


@dataclass(repr=False, eq=False)
class _PCNN(_Convolutional):
    length: int = 100
    channels: Sequence[int] = (64, 64, 128)
    _: KW_ONLY
    stem: int = 32
    head: int | Sequence[int] = (512,)

    _kind: ClassVar[str] = "PCNN"
    _paper: ClassVar[Recipe] = Recipe("adam", 1e-3, "steps", 30, 1024)
    _parameter_constraints: ClassVar[dict] = {
        "length": [Interval(Integral, 1, 4096, closed="both")]
    }

    def _needs(self) -> Needs:
        return replace(super()._needs(), fixed_cost=self.length // 4)

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        channels = positive_ints(self.channels, "channels", 1)
        return SequenceCNN(spec.n_features, self.length, self.stem, channels)


@dataclass(repr=False, eq=False)
class PCNNClassifier(_PCNN, NetworkClassifier):
    """P-CNN on the pT-ordered particles, to follow a :class:`JetConstituentFeaturizer`.

    The defaults are those of the ParticleNet paper (348k parameters). The training parameters are
    described in :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    length : int, default=100
        Jets are cut or zero-padded to this many particles.
    channels : sequence of int, default=(64, 64, 128)
        Widths of the stages of two residual units. Each stage after the first halves the length.
    stem : int, default=32
    head : int or sequence of int, default=(512,)
    dropout : float, default=0.5
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class PCNNRegressor(_PCNN, NetworkRegressor):
    """The network of :class:`PCNNClassifier` as a regressor."""


@dataclass(repr=False, eq=False)
class _ResNeXt(_Convolutional):
    channels: Sequence[int] = (64, 128, 256, 512)
    units: Sequence[int] = (3, 4, 6, 3)
    _: KW_ONLY
    groups: int = 32
    stem: int = 64

    _kind: ClassVar[str] = "ResNeXt"
    _paper: ClassVar[Recipe] = Recipe("adam", 1e-2, "steps", 30, 256)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _drops_embedding: ClassVar[bool] = True
    _parameter_constraints: ClassVar[dict] = {
        "units": ["array-like"],
        "groups": [POSITIVE_INT],
    }

    def _needs(self) -> Needs:
        return replace(super()._needs(), features="unused", image=True, several_collections=False)

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        channels, units = (
            positive_ints(self.channels, "channels", 1),
            positive_ints(self.units, "units"),
        )
        if len(units) != len(channels) or any(width % (2 * self.groups) for width in channels):
            raise ValueError(
                f"Each stage needs a number of units and a width that is a multiple of 2 * groups; "
                f"got channels={channels}, units={units} and groups={self.groups}."
            )
        assert spec.image is not None
        shape = len(spec.image.channels), spec.image.size
        return ResNeXt(*shape, self.stem, channels, units, self.groups)


@dataclass(repr=False, eq=False)
class ResNeXtClassifier(_ResNeXt, NetworkClassifier):
    """ResNeXt-50 on jet images, to follow a :class:`JetImager`.

    The defaults are those of the ParticleNet paper (1.46M parameters). The training parameters are
    described in :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    channels : sequence of int, default=(64, 128, 256, 512)
        Output width of each stage, a multiple of ``2 * groups``.
    units : sequence of int, default=(3, 4, 6, 3)
        Bottleneck units in each stage.
    groups : int, default=32
    stem : int, default=64
    head : int or sequence of int, default=()
    dropout : float, default=0.5
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class ResNeXtRegressor(_ResNeXt, NetworkRegressor):
    """The network of :class:`ResNeXtClassifier` as a regressor."""
