"""PCT and ABCNet, which share their authors, their graphs and their recipe."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import torch

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._training.recipe import Recipe
from skjet._utils.limits import MAX_PARTICLES
from skjet._utils.sklearn_private import Interval
from skjet._utils.validation import POSITIVE_INT, positive_ints
from skjet.nn.abcnet import ABCNet
from skjet.nn.backbone import Backbone
from skjet.nn.layers import BatchNorm
from skjet.nn.pct import PointCloudTransformer
from skjet.nn.tagger import Tagger

_MAX_PCT_PARTICLES = 1024


@dataclass(kw_only=True, repr=False, eq=False)
class _PointCloud(JetNetwork):
    """Finds neighbours by their angles, and has batch norms in its head."""

    _parameter_constraints: ClassVar[dict] = {
        "k": [Interval(Integral, 2, MAX_PARTICLES, closed="left")],
        "channels": ["array-like"],
        "width": [POSITIVE_INT],
    }

    def _needs(self) -> Needs:
        return replace(super()._needs(), points=True)

    def _build_module(self, spec: InputSpec, n_outputs: int) -> Tagger:
        module = super()._build_module(spec, n_outputs)
        layers: Any
        for layers in module.hidden:
            layers[0].register_parameter("bias", None)  # the norm would cancel it
            layers.insert(1, BatchNorm(layers[0].out_features))
        return module


@dataclass(repr=False, eq=False)
class _PCT(_PointCloud):
    k: int = 20
    channels: Sequence[int] = (128, 64)
    depth: int = 3
    width: int = 256
    _: KW_ONLY
    head: int | Sequence[int] = (128,)
    dropout: float = 0.5

    _kind: ClassVar[str] = "PCT"
    _paper: ClassVar[Recipe] = Recipe("adam", 1e-3, "staircase", 50, 32)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _parameter_constraints: ClassVar[dict] = {"depth": [POSITIVE_INT]}

    def _needs(self) -> Needs:
        return replace(super()._needs(), max_particles=_MAX_PCT_PARTICLES)

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        channels = positive_ints(self.channels, "channels", 1)
        return PointCloudTransformer(spec.n_features, self.k, channels, self.depth, self.width)


@dataclass(repr=False, eq=False)
class PCTClassifier(_PCT, NetworkClassifier):
    """Point Cloud Transformer (arXiv:2102.05073), to follow a :class:`JetConstituentFeaturizer`.

    EdgeConvs without shortcuts, and then attention among all of a jet's particles, so jets over
    1,024 particles are refused. The layers and the batch size are those of the authors' code,
    which come to 170k parameters; the 193k quoted for the paper could not be confirmed. The 50
    epochs, with the rate multiplied by 0.7 after each tenth, were chosen here. The training
    parameters are described in :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    k : int, default=20
        Neighbours of each particle, itself included.
    channels : sequence of int, default=(128, 64)
        The width of each EdgeConv's two layers. The first finds neighbours by their angles, and
        the others by their features. Attention has the last width.
    depth : int, default=3
        Layers of offset attention.
    width : int, default=256
        Of the layer that joins them before pooling.
    head : int or sequence of int, default=(128,)
        Widths of the hidden layers after pooling, each with a batch norm.
    dropout : float, default=0.5
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class PCTRegressor(_PCT, NetworkRegressor):
    """The network of :class:`PCTClassifier` as a regressor."""


@dataclass(repr=False, eq=False)
class _ABCNet(_PointCloud):
    k: int = 10
    channels: Sequence[int] = (32, 64)
    heads: Sequence[int] = (1, 2)
    width: int = 128
    _: KW_ONLY
    head: int | Sequence[int] = (128, 256)
    dropout: float = 0.4
    inner_dropout: float = 0.1

    _kind: ClassVar[str] = "ABCNet"
    _paper: ClassVar[Recipe] = Recipe("adam", 1e-3, "staircase", 50, 64)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _parameter_constraints: ClassVar[dict] = {
        "heads": ["array-like"],
        "inner_dropout": [Interval(Real, 0, 1, closed="left")],
    }

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        channels = positive_ints(self.channels, "channels", 1)
        heads = positive_ints(self.heads, "heads", 1)
        if len(heads) != len(channels):
            raise ValueError(
                "channels and heads each need one number for each block; got "
                f"channels={self.channels!r} and heads={self.heads!r}."
            )
        n_jet_features = len(spec.stages[0].jet_features)
        return ABCNet(spec.n_features, n_jet_features, self.k, heads, channels, self.width)

    def _build_module(self, spec: InputSpec, n_outputs: int) -> Tagger:
        module = super()._build_module(spec, n_outputs)
        dropouts = [x for x in module.hidden.modules() if isinstance(x, torch.nn.Dropout)]
        for dropout in dropouts[:-1]:
            dropout.p = self.inner_dropout
        return module


@dataclass(repr=False, eq=False)
class ABCNetClassifier(_ABCNet, NetworkClassifier):
    """ABCNet (arXiv:2001.05311), to follow a :class:`JetConstituentFeaturizer`.

    Each particle attends to its nearest neighbours. The sizes and ``recipe="paper"`` are the
    authors' for quarks and gluons, except that the rate's factor of 0.7 was chosen to come after
    each tenth of the training. The two scores in the attention are added before any activation:
    their code rectifies each, which cancels the particle's own. The training parameters are
    described in :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    k : int, default=10
        Neighbours of each particle, itself included.
    channels : sequence of int, default=(32, 64)
        For each block, the width of a head of attention. The first block finds neighbours by
        their angles, and the others by their features.
    heads : sequence of int, default=(1, 2)
        For each block, the number of heads.
    width : int, default=128
        Of each block's two layers, and of the layer that joins everything before pooling.
    head : int or sequence of int, default=(128, 256)
        Widths of the hidden layers after pooling, each with a batch norm.
    dropout : float, default=0.4
        After the last of them.
    inner_dropout : float, default=0.1
        After the others.
    jet_features : sequence of str, default=()
        Per-jet fields, of which the authors have two. They are embedded beside each particle, and
        also fed into the head.
    """


@dataclass(repr=False, eq=False)
class ABCNetRegressor(_ABCNet, NetworkRegressor):
    """The network of :class:`ABCNetClassifier` as a regressor."""
