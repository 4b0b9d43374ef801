"""P-CNN and ResNeXt."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import ClassVar

import torch
from sklearn.utils._param_validation import Interval

from skjet._jets import FlatJets
from skjet._training.data import JetInputs
from skjet.classifiers._base import POSITIVE_INT
from skjet.classifiers._jet_base import JetClassifier, positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.convolutional import ResNeXt, SequenceCNN

_PIXELS_PER_PARTICLE = 64  # of equal cost in memory, for sizing batches


@dataclass(kw_only=True, repr=False, eq=False)
class _ConvolutionalClassifier(JetClassifier):
    """The recipe that the ParticleNet paper uses for both."""

    dropout: float = 0.5
    max_epochs: int = 30
    optimizer: str | Callable[..., torch.optim.Optimizer] = "adam"
    weight_decay: float = 0.0
    schedule: str | Callable[[float], float] = "steps"

    _parameter_constraints: ClassVar[dict] = JetClassifier._parameter_constraints | {
        "channels": ["array-like"],
        "stem": [POSITIVE_INT],
    }


@dataclass(repr=False, eq=False)
class PCNNClassifier(_ConvolutionalClassifier):
    """P-CNN on the pT-ordered particles, to follow a :class:`JetConstituentFeaturizer`.

    The defaults are those of the ParticleNet paper (348k parameters). The training parameters are
    described in :class:`skjet.classifiers.NetworkClassifier`.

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

    length: int = 100
    channels: Sequence[int] = (64, 64, 128)
    _: KW_ONLY
    stem: int = 32
    head: int | Sequence[int] = (512,)

    _paper_batch_size: ClassVar[int] = 1024
    _parameter_constraints: ClassVar[dict] = _ConvolutionalClassifier._parameter_constraints | {
        "length": [Interval(Integral, 1, 4096, closed="both")]
    }

    def _inputs(self, jets: FlatJets, name: str, architecture: dict) -> tuple[JetInputs, dict]:
        inputs, spec = super()._inputs(jets, name, architecture)
        inputs.fixed_cost = architecture["length"] // 4
        return inputs, spec

    def _build_backbone(self, spec: dict) -> Backbone:
        channels = positive_ints(self.channels, "channels", 1)
        return SequenceCNN(len(spec["features"]), self.length, self.stem, channels)


@dataclass(repr=False, eq=False)
class ResNeXtClassifier(_ConvolutionalClassifier):
    """ResNeXt-50 on jet images, to follow a :class:`JetImager`.

    The defaults are those of the ParticleNet paper (1.46M parameters). The training parameters are
    described in :class:`skjet.classifiers.NetworkClassifier`.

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

    channels: Sequence[int] = (64, 128, 256, 512)
    units: Sequence[int] = (3, 4, 6, 3)
    _: KW_ONLY
    groups: int = 32
    stem: int = 64

    _paper_lr: ClassVar[float] = 1e-2
    _paper_batch_size: ClassVar[int] = 256
    _drops_embedding: ClassVar[bool] = True
    _parameter_constraints: ClassVar[dict] = _ConvolutionalClassifier._parameter_constraints | {
        "units": ["array-like"],
        "groups": [POSITIVE_INT],
    }

    def _inputs(self, jets: FlatJets, name: str, architecture: dict) -> tuple[JetInputs, dict]:
        if (image := jets.constituents.schema.image) is None or "pixel" not in jets.particles:
            raise self._missing_step(name, "images", "JetImager()")
        inputs = JetInputs(jets, ("pixel", "pixel_values"))
        inputs.fixed_cost = image.size**2 // _PIXELS_PER_PARTICLE
        return inputs, {"image": image._asdict() | {"channels": list(image.channels)}}

    def _build_backbone(self, spec: dict) -> Backbone:
        channels, units = (
            positive_ints(self.channels, "channels", 1),
            positive_ints(self.units, "units"),
        )
        if len(units) != len(channels) or any(width % (2 * self.groups) for width in channels):
            raise ValueError(
                f"Each stage needs a number of units and a width that is a multiple of 2 * groups; "
                f"got channels={channels}, units={units} and groups={self.groups}."
            )
        image = spec["image"]
        return ResNeXt(
            len(image["channels"]), image["size"], self.stem, channels, units, self.groups
        )
