"""ParticleNet and ParticleNet-Lite."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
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
from skjet.nn.backbone import Backbone
from skjet.nn.particlenet import ParticleNet


@dataclass(repr=False, eq=False)
class _ParticleNet(JetNetwork):
    k: int | Sequence[int] = 16
    channels: Sequence[int | Sequence[int]] = (64, 128, 256)
    _: KW_ONLY
    head: int | Sequence[int] = (256,)
    fusion: bool = False
    embedding: int = 32
    input_norm: bool = True
    pair_features: bool = False

    _kind: ClassVar[str] = "ParticleNet"
    _paper: ClassVar[Recipe] = Recipe("adamw", 3e-3, "one_cycle", 20, 384, 1e-4)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)._replace(max_epochs=10)
    _parameter_constraints: ClassVar[dict] = {
        "k": [Interval(Integral, 1, 4096, closed="left"), "array-like"],
        "channels": ["array-like"],
        "fusion": ["boolean"],
        "embedding": [POSITIVE_INT],
        "input_norm": ["boolean"],
        "pair_features": ["boolean"],
    }

    def neighbor_graphs(self, X: Any) -> list[np.ndarray]:
        """The neighbours in each transformed jet, for particles in the order of ``X``.

        Returns
        -------
        graphs : list of ndarray
            Booleans of shape ``(blocks, n, n)``, in which row i marks the neighbours of particle i.
        """
        results = []
        for n, blocks in self._inspect(X, 1):
            empty = torch.zeros(n, n + 1, dtype=torch.bool)  # the last column is "no particle"
            results.append(np.stack([empty.scatter(1, b.cpu(), True)[:, :n] for b in blocks]))
        return results

    def _needs(self) -> Needs:
        pairs = bool(self.pair_features)
        return replace(super()._needs(), points=True, pairs=pairs, no_pairs="pair_features=False")

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        channels = [
            positive_ints(widths, "channels") * (3 if isinstance(widths, Integral) else 1)
            for widths in self.channels
        ]
        k = positive_ints(self.k, "k") * (len(channels) if isinstance(self.k, Integral) else 1)
        if not channels or not all(channels) or len(k) != len(channels):
            raise ValueError(
                "channels needs a width for each block, and k one number or one for each block; "
                f"got channels={self.channels!r} and k={self.k!r}."
            )
        if max(k) >= MAX_PARTICLES:
            raise ValueError(f"k must be below {MAX_PARTICLES}; got {self.k!r}.")
        return ParticleNet(
            spec.n_features,
            k,
            channels,
            self.fusion,
            embedding=self.embedding,
            input_norm=self.input_norm,
            n_pair_features=len(spec.pair_features) if self.pair_features else 0,
        )


@dataclass(repr=False, eq=False)
class ParticleNetClassifier(_ParticleNet, NetworkClassifier):
    """ParticleNet (arXiv:1902.08570), to follow a :class:`JetConstituentFeaturizer`.

    The default is the paper's network (366k parameters). The training parameters are described in
    :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    k : int or sequence of int, default=16
        Neighbours of each particle, for all blocks or for each.
    channels : sequence, default=(64, 128, 256)
        For each EdgeConv block, the width of its three layers or a tuple of widths.
    head : int or sequence of int, default=(256,)
        Widths of the hidden layers after pooling.
    dropout : float, default=0.1
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    fusion : bool, default=False
        Pool a combination of all blocks' outputs rather than the last block's.
    embedding : int, default=32
        With several collections, the width to which each is embedded before they are joined.
    input_norm : bool, default=True
        Whether a batch norm comes before the first block.
    pair_features : bool, default=False
        Whether each edge also gets the features that a :class:`PairwiseInteractionEncoder`, earlier
        in the pipeline, defines for its two ends. They are formed for the neighbours only.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skjet import JetConstituentFeaturizer, ParticleNetClassifier
    >>> from skjet.datasets import load_top_sample
    >>> X, y = load_top_sample(return_X_y=True)
    >>> net = ParticleNetClassifier(k=7, channels=(16, 32), max_epochs=1)
    >>> tagger = make_pipeline(JetConstituentFeaturizer(), net).fit(X[:500], y[:500])
    >>> tagger.predict_proba(X[-3:]).shape
    (3, 2)
    """


@dataclass(repr=False, eq=False)
class ParticleNetRegressor(_ParticleNet, NetworkRegressor):
    """The network of :class:`ParticleNetClassifier` as a regressor."""


@dataclass(repr=False, eq=False)
class _ParticleNetLite(_ParticleNet):
    k: int | Sequence[int] = 7
    channels: Sequence[int | Sequence[int]] = (32, 64)
    _: KW_ONLY
    head: int | Sequence[int] = (128,)

    _paper: ClassVar[Recipe] = Recipe("adamw", 5e-3, "one_cycle", 20, 1024, 1e-4)
    _tuned: ClassVar[Recipe] = _paper.with_muon(3e-3)._replace(weight_decay=0.3)


@dataclass(repr=False, eq=False)
class ParticleNetLiteClassifier(_ParticleNetLite, NetworkClassifier):
    """:class:`ParticleNetClassifier` with ParticleNet-Lite's network (26k parameters)."""


@dataclass(repr=False, eq=False)
class ParticleNetLiteRegressor(_ParticleNetLite, NetworkRegressor):
    """The network of :class:`ParticleNetLiteClassifier` as a regressor."""
