"""Particle and Energy Flow Networks."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import torch

from skjet._jets import FlatJets
from skjet._training.data import JetInputs
from skjet.classifiers._jet_base import JetClassifier, features_of, positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.deep_sets import EnergyFlow, ParticleFlow
from skjet.physics import P4


@dataclass(repr=False, eq=False)
class PFNClassifier(JetClassifier):
    """Particle Flow Network (arXiv:1810.05165), to follow a :class:`JetConstituentFeaturizer`.

    The defaults are the network of the ParticleNet paper's comparison (82k parameters). With
    particle types among the features it is PFN-Ex. The training parameters are described in
    :class:`skjet.classifiers.NetworkClassifier`.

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

    channels: Sequence[int] = (100, 100, 256)
    _: KW_ONLY
    head: int | Sequence[int] = (100, 100, 100)
    dropout: float = 0.0
    optimizer: str | Callable[..., torch.optim.Optimizer] = "adam"
    weight_decay: float = 0.0
    schedule: str | Callable[[float], float] = "constant"

    _paper_batch_size: ClassVar[int] = 500
    _parameter_constraints: ClassVar[dict] = JetClassifier._parameter_constraints | {
        "channels": ["array-like"]
    }

    def _build_backbone(self, spec: dict) -> Backbone:
        return ParticleFlow(len(spec["features"]), positive_ints(self.channels, "channels", 1))


@dataclass(repr=False, eq=False)
class EFNClassifier(PFNClassifier):
    """Energy Flow Network (arXiv:1810.05165): infrared and collinear safe.

    It takes jets as they are, and ignores a featurizer's features, which would break that safety;
    so does its truncation, unless ``max_particles=None``. The parameters are those of
    :class:`PFNClassifier`.
    """

    def _inputs(self, jets: FlatJets, name: str, architecture: dict) -> tuple[JetInputs, dict]:
        return JetInputs(jets, P4), {"features": features_of(jets)}

    def _build_backbone(self, spec: dict) -> Backbone:
        return EnergyFlow(positive_ints(self.channels, "channels", 1))
