"""GN2."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._training.recipe import Recipe
from skjet._utils.validation import POSITIVE_INT, positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.gn2 import GN2


@dataclass(repr=False, eq=False)
class _GN2(JetNetwork):
    width: int = 256
    depth: int = 4
    heads: int = 8
    _: KW_ONLY
    embedding: Sequence[int] = (256,)
    output_width: int = 128
    head: int | Sequence[int] = (128, 64, 32)
    dropout: float = 0.0
    jet_features: Sequence[str] = ("jet_pt", "jet_eta")

    _kind: ClassVar[str] = "GN2"
    _paper: ClassVar[Recipe] = Recipe("adamw", 5e-4, "one_cycle", 20, 4000, 1e-4)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _parameter_constraints: ClassVar[dict] = {
        "width": [POSITIVE_INT],
        "depth": [POSITIVE_INT],
        "heads": [POSITIVE_INT],
        "embedding": ["array-like"],
        "output_width": [POSITIVE_INT],
    }

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        return GN2(
            spec.n_features,
            len(spec.stages[0].jet_features),
            embedding=positive_ints(self.embedding, "embedding"),
            width=self.width,
            depth=self.depth,
            heads=self.heads,
            output_width=self.output_width,
            dropout=self.dropout,
        )


@dataclass(repr=False, eq=False)
class GN2Classifier(_GN2, NetworkClassifier):
    """ATLAS's flavour tagger GN2, to follow a :class:`JetConstituentFeaturizer` on tracks.

    The tracks need no four-momenta. The sizes and ``recipe="paper"`` are those described for GN2,
    and have not been compared with ATLAS's own code; the feed-forward width is skjet's choice. For
    its auxiliary tasks, whose defaults are GN2's too, pass ``tasks={"origin":
    ParticleLabelTask("origin"), "vertices": VertexTask("vertex")}`` with your fields' names. The
    training parameters are described in :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    width : int, default=256
        A multiple of ``heads``.
    depth : int, default=4
    heads : int, default=8
    embedding : sequence of int, default=(256,)
        Widths of the track embedding before its last layer.
    output_width : int, default=128
        Of the encodings of tracks and of the jet.
    head : int or sequence of int, default=(128, 64, 32)
    dropout : float, default=0
    jet_features : sequence of str, default=("jet_pt", "jet_eta")
        Per-jet fields to normalise and join to each track, and to feed into the heads.
    """


@dataclass(repr=False, eq=False)
class GN2Regressor(_GN2, NetworkRegressor):
    """The network of :class:`GN2Classifier` as a regressor."""
