"""The Lorentz-equivariant taggers: LorentzNet and L-GATr-slim."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import ClassVar

import torch
from sklearn.utils._param_validation import Interval

from skjet._jets import FlatJets
from skjet._training.data import JetInputs
from skjet.classifiers._base import POSITIVE_INT
from skjet.classifiers._jet_base import JetClassifier, features_of
from skjet.nn.backbone import Backbone
from skjet.nn.lgatr_slim import LGATrSlim
from skjet.nn.lorentznet import LorentzNet
from skjet.physics import P4

_MAX_LORENTZNET_PARTICLES = 512  # one such jet's edges take 3 GB in training


@dataclass(kw_only=True, repr=False, eq=False)
class _EquivariantClassifier(JetClassifier):
    """Takes four-momenta, and a featurizer's features as scalars if there are any."""

    reference_vectors: bool = True

    _paper_batch_size: ClassVar[int] = 128
    _parameter_constraints: ClassVar[dict] = JetClassifier._parameter_constraints | {
        "depth": [POSITIVE_INT],
        "reference_vectors": ["boolean"],
    }

    def _inputs(self, jets: FlatJets, name: str, architecture: dict) -> tuple[JetInputs, dict]:
        features = features_of(jets) if "features" in jets.particles else []
        return JetInputs(jets, (*P4, "features") if features else P4), {"features": features}


@dataclass(repr=False, eq=False)
class LorentzNetClassifier(_EquivariantClassifier):
    """LorentzNet (arXiv:2201.08187), on jets as they are or after a featurizer.

    The defaults are the paper's network (224k parameters) and recipe. Its cost grows with the
    square of the multiplicity, and jets over 512 particles are refused. The training parameters
    are described in :class:`skjet.classifiers.NetworkClassifier`.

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

    width: int = 72
    depth: int = 6
    _: KW_ONLY
    step: float = 0.005
    head: int | Sequence[int] = (72,)
    dropout: float = 0.2
    max_epochs: int = 35
    weight_decay: float = 0.01
    schedule: str | Callable[[float], float] = "cosine_restarts"

    _paper_batch_size: ClassVar[int] = 32  # on each of its four GPUs; 128 jets would take 15 GB
    _parameter_constraints: ClassVar[dict] = _EquivariantClassifier._parameter_constraints | {
        "width": [POSITIVE_INT],
        "step": [Interval(Real, 0, None, closed="left")],
    }

    def _inputs(self, jets: FlatJets, name: str, architecture: dict) -> tuple[JetInputs, dict]:
        if (counts := jets.counts).max(initial=0) > _MAX_LORENTZNET_PARTICLES:
            raise ValueError(
                f"Jet {counts.argmax()} of {name} has {counts.max()} particles; LorentzNet's limit "
                f"is {_MAX_LORENTZNET_PARTICLES}. Keep the hardest with JetConstituentFeaturizer()."
            )
        inputs, spec = super()._inputs(jets, name, architecture)
        inputs.particle_cost = 6  # each has an edge to every other
        return inputs, spec

    def _build_backbone(self, spec: dict) -> Backbone:
        n_features = len(spec["features"])
        return LorentzNet(n_features, self.width, self.depth, self.step, self.reference_vectors)


@dataclass(repr=False, eq=False)
class LGATrSlimClassifier(_EquivariantClassifier):
    """L-GATr-slim (arXiv:2512.17011), on jets as they are or after a featurizer.

    The default has 268k parameters and trains with L-GATr's recipe for top tagging. The backbone
    runs in float32 whatever ``precision`` is. The training parameters are described in
    :class:`skjet.classifiers.NetworkClassifier`.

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

    vectors: int = 16
    scalars: int = 64
    depth: int = 6
    heads: int = 4
    _: KW_ONLY
    dropout: float = 0.0
    optimizer: str | Callable[..., torch.optim.Optimizer] = "lion"
    weight_decay: float = 0.2
    schedule: str | Callable[[float], float] = "cosine"

    _paper_lr: ClassVar[float] = 3e-4
    _parameter_constraints: ClassVar[dict] = _EquivariantClassifier._parameter_constraints | {
        "vectors": [POSITIVE_INT],
        "scalars": [POSITIVE_INT],
        "heads": [POSITIVE_INT],
    }

    def _build_backbone(self, spec: dict) -> Backbone:
        if self.vectors % self.heads or self.scalars % self.heads:
            raise ValueError(
                f"vectors={self.vectors} and scalars={self.scalars} must be multiples of "
                f"heads={self.heads}."
            )
        channels = (self.vectors, self.scalars)
        n_features = len(spec["features"])
        return LGATrSlim(n_features, channels, self.depth, self.heads, self.reference_vectors)
