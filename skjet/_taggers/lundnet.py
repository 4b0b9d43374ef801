"""LundNet."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import ClassVar

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._jets.tree import TREE
from skjet._training.recipe import Recipe
from skjet._utils.validation import POSITIVE_INT, positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.lundnet import LundNet


@dataclass(repr=False, eq=False)
class _LundNet(JetNetwork):
    channels: Sequence[int | Sequence[int]] = (32, 32, 64, 64, 128, 128)
    width: int = 384
    _: KW_ONLY
    head: int | Sequence[int] = (256,)

    _kind: ClassVar[str] = "LundNet"
    _paper: ClassVar[Recipe] = Recipe("adam", 1e-3, "steps", 30, 256)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _parameter_constraints: ClassVar[dict] = {"channels": ["array-like"], "width": [POSITIVE_INT]}

    def _needs(self) -> Needs:
        return replace(super()._needs(), tree=True)

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        channels = [
            positive_ints(widths, "channels", 1) * (2 if isinstance(widths, Integral) else 1)
            for widths in self.channels
        ]
        if not channels:
            raise ValueError("channels needs a width for each block, and at least one block.")
        return LundNet(len(spec.stages[0].features[TREE]), channels, self.width)


@dataclass(repr=False, eq=False)
class LundNetClassifier(_LundNet, NetworkClassifier):
    """LundNet (arXiv:2012.08526), to follow a :class:`LundTreeEncoder`.

    The defaults are the paper's network (392k parameters). It sees the tree alone, and
    a jet without any splitting as one node of zeros. The training parameters are described in
    :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    channels : sequence, default=(32, 32, 64, 64, 128, 128)
        For each EdgeConv block, the width of its two layers or a tuple of widths.
    width : int, default=384
        Of the layer that combines all blocks' outputs before pooling.
    head : int or sequence of int, default=(256,)
        Widths of the hidden layers after pooling.
    dropout : float, default=0.1
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skjet import LundNetClassifier, LundTreeEncoder
    >>> from skjet.datasets import load_top_sample
    >>> X, y = load_top_sample(return_X_y=True)
    >>> net = LundNetClassifier((16, 16), 32, max_epochs=1)
    >>> tagger = make_pipeline(LundTreeEncoder(kt_min=1), net).fit(X[:200], y[:200])
    >>> tagger.predict_proba(X[-3:]).shape
    (3, 2)
    """


@dataclass(repr=False, eq=False)
class LundNetRegressor(_LundNet, NetworkRegressor):
    """The network of :class:`LundNetClassifier` as a regressor."""
