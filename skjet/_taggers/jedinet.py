"""JEDI-net."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import ClassVar

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._taggers.equivariant import on_all_edges
from skjet._training.recipe import Recipe
from skjet._utils.sklearn_private import Interval
from skjet._utils.validation import POSITIVE_INT
from skjet.nn.backbone import Backbone
from skjet.nn.jedinet import JEDINet


@dataclass(repr=False, eq=False)
class _JEDINet(JetNetwork):
    width: int = 256
    edge_width: int = 64
    output_width: int = 32
    _: KW_ONLY
    head: int | Sequence[int] = (256, 128)
    dropout: float = 0.0

    _kind: ClassVar[str] = "JEDINet"
    _paper: ClassVar[Recipe] = Recipe("adam", 1e-4, "constant", 20, 64)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _parameter_constraints: ClassVar[dict] = {
        "width": [Interval(Integral, 2, None, closed="left")],
        "edge_width": [POSITIVE_INT],
        "output_width": [POSITIVE_INT],
    }

    def _needs(self) -> Needs:
        return on_all_edges(super()._needs())

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        return JEDINet(spec.n_features, self.width, self.edge_width, self.output_width)


@dataclass(repr=False, eq=False)
class JEDINetClassifier(_JEDINet, NetworkClassifier):
    """JEDI-net (arXiv:1908.05318), to follow a :class:`JetConstituentFeaturizer`.

    The defaults are its authors' sizes for top jets, and their optimiser. They choose among three
    activations and stop early; the ReLUs and the number of epochs are skjet's choice. Their sums
    include the padding, and these do not. The cost grows with the square of the multiplicity, and
    jets over 512 particles are refused. The training parameters are described in
    :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    width : int, default=256
        Of the first layers of f_R, on each pair, and of f_O, on each particle. Their second layers
        are half as wide.
    edge_width, output_width : int, default=64 and 32
        Of their last layers.
    head : int or sequence of int, default=(256, 128)
        Widths of f_C, the network on the sum.
    dropout : float, default=0
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class JEDINetRegressor(_JEDINet, NetworkRegressor):
    """The network of :class:`JEDINetClassifier` as a regressor."""
