"""PELICAN."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._taggers.equivariant import Equivariant, on_all_edges
from skjet._training.recipe import Recipe
from skjet._utils.validation import POSITIVE_INT
from skjet.nn.backbone import Backbone
from skjet.nn.pelican import PELICAN


@dataclass(repr=False, eq=False)
class _PELICAN(Equivariant):
    width: int = 60
    message_width: int = 35
    depth: int = 5
    _: KW_ONLY
    dropout: float = 0.0

    _kind: ClassVar[str] = "PELICAN"
    _paper: ClassVar[Recipe] = Recipe("adamw", 2.5e-3, "cosine_restarts", 35, 64, 0.005)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _parameter_constraints: ClassVar[dict] = {
        "width": [POSITIVE_INT],
        "message_width": [POSITIVE_INT],
    }

    def _needs(self) -> Needs:
        return on_all_edges(super()._needs())

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        sizes = self.width, self.message_width, self.depth
        return PELICAN(spec.n_features, *sizes, self.reference_vectors)


@dataclass(repr=False, eq=False)
class PELICANClassifier(_PELICAN, NetworkClassifier):
    """PELICAN (arXiv:2307.16506), on jets as they are or after a featurizer.

    This is the network of the ``pelican-lite`` package, with the paper's factorised coefficients
    and its learned powers of the products pᵢ·pⱼ. Unlike the paper's, it has RMS norms for batch
    norms, plain means, and no dropout on pairs. The defaults are the widths of the paper's middle
    network; its largest has 132 and 78. The eight powers, the weight decay and the schedule, which
    is LorentzNet's, are skjet's choice.

    The cost grows with the square of the multiplicity, and jets over 512 particles are refused.
    The paper keeps the leading 80, as a featurizer with ``max_particles=80`` does. The training
    parameters are described in :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    width : int, default=60
        Channels of each pair between the blocks.
    message_width : int, default=35
        Channels that enter a block's 15 equivariant maps.
    depth : int, default=5
    reference_vectors : bool, default=True
        Add the two beams to each jet. Without them and without kinematic features, scores are
        Lorentz invariant; with them, invariant under rotations about the beam.
    head : int or sequence of int, default=()
    dropout : float, default=0
        In the hidden layers of the head.
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class PELICANRegressor(_PELICAN, NetworkRegressor):
    """The network of :class:`PELICANClassifier` as a regressor."""
