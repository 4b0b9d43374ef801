"""The Lorentz Group Network."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._taggers.equivariant import Equivariant, on_all_edges
from skjet._training.recipe import Recipe
from skjet._utils.validation import positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.lgn import LGN


@dataclass(repr=False, eq=False)
class _LGN(Equivariant):
    channels: Sequence[int] = (2, 4, 4, 2)
    _: KW_ONLY
    dropout: float = 0.0

    _kind: ClassVar[str] = "LGN"
    _paper: ClassVar[Recipe] = Recipe("adam", 1e-3, "cosine", 10, 8)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)
    _parameter_constraints: ClassVar[dict] = {"channels": ["array-like"]}

    def _needs(self) -> Needs:
        return on_all_edges(super()._needs())

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        channels = positive_ints(self.channels, "channels")
        if len(channels) < 2:
            raise ValueError(
                "channels needs a number for the input and one for each layer, so at least two; "
                f"got {self.channels!r}."
            )
        return LGN(spec.n_features, channels, self.reference_vectors)


@dataclass(repr=False, eq=False)
class LGNClassifier(_LGN, NetworkClassifier):
    """Lorentz Group Network (arXiv:2006.04780), on jets as they are or after a featurizer.

    Each particle holds complex tensors of the Lorentz group, up to rank two. A layer mixes them
    with their own tensor products, and with those of all other particles, so jets over 512
    particles are refused. The tensors are in float64 whatever ``precision`` is.

    The channels and ``recipe="paper"`` follow the authors' example, with Adam for AMSGrad. The
    details of a layer were chosen here: real filters made of ten bells, sums of the other
    particles' tensors both with and without the difference of momenta, and a rescaling of each
    tensor by its own invariant, which keeps real jets in range. So it is not the authors' network
    weight for weight. The training parameters are described in :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    channels : sequence of int, default=(2, 4, 4, 2)
        Tensors of each kind: at the input, and after each layer.
    reference_vectors : bool, default=True
        Add the two beams to each jet. Without them and without kinematic features, scores are
        invariant under all rotations and boosts; with them, under rotations about the beam.
    head : int or sequence of int, default=()
    dropout : float, default=0
        In the hidden layers of the head.
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@dataclass(repr=False, eq=False)
class LGNRegressor(_LGN, NetworkRegressor):
    """The network of :class:`LGNClassifier` as a regressor."""
