"""Particle Transformer."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar

import torch
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.inputs import Needs
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._training.recipe import Recipe
from skjet._utils.sklearn_private import Interval, StrOptions
from skjet._utils.validation import POSITIVE_INT, positive_ints
from skjet.nn.backbone import Backbone
from skjet.nn.pair_embedding import PairEmbedding
from skjet.nn.part import ParticleTransformer
from skjet.nn.part_blocks import FEED_FORWARDS, NORMS, BlockStyle
from skjet.nn.tagger import Tagger


@dataclass(repr=False, eq=False)
class _ParT(JetNetwork):
    width: int = 128
    depth: int = 8
    heads: int = 8
    pair_channels: Sequence[int] | None = (64, 64, 64)
    _: KW_ONLY
    class_depth: int = 2
    embedding: Sequence[int] | None = None
    pair_activation: bool = True
    feed_forward: str = "gelu"
    normformer: bool = True
    norm: str = "layer"
    bias: bool = True
    stochastic_depth: float = 0.0

    _kind: ClassVar[str] = "ParT"
    _paper: ClassVar[Recipe] = Recipe("ranger", 1e-3, "flat_decay", 20, 512, 0.01)
    _tuned: ClassVar[Recipe] = Recipe("muon", 1e-3, "one_cycle", 10, 512, 0.01)
    _parameter_constraints: ClassVar[dict] = {
        "width": [POSITIVE_INT],
        "depth": [POSITIVE_INT],
        "heads": [POSITIVE_INT],
        "pair_channels": ["array-like", None],
        "class_depth": [POSITIVE_INT],
        "embedding": ["array-like", None],
        "pair_activation": ["boolean"],
        "feed_forward": [StrOptions(set(FEED_FORWARDS))],
        "normformer": ["boolean"],
        "norm": [StrOptions(set(NORMS))],
        "bias": ["boolean"],
        "stochastic_depth": [Interval(Real, 0, 1, closed="left")],
    }

    def attention_maps(self, X: Any) -> list[Bunch]:
        """The attention weights of each transformed jet, for particles in the order of ``X``.

        Returns
        -------
        maps : list of Bunch
            ``particles`` is ``(depth, heads, n, n)``, with a row for each attending particle.
            ``class_token`` is ``(class_depth, heads, 1 + n)``, the token itself first. That is
            about 1 MB a jet; more than 8 GiB is refused.
        """
        check_is_fitted(self)
        depth, results = self.architecture_["depth"], []
        for n, maps in self._inspect(X, depth * self.architecture_["heads"]):
            particles, token = (torch.cat(m).cpu().numpy() for m in (maps[:depth], maps[depth:]))
            results.append(Bunch(particles=particles[..., :n, :n], class_token=token[..., : n + 1]))
        return results

    def _needs(self) -> Needs:
        return replace(super()._needs(), pairs=self.pair_channels is not None)

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}.")
        pair_embedding = None
        if self.pair_channels is not None:
            widths = (*positive_ints(self.pair_channels, "pair_channels"), self.heads)
            pair_embedding = PairEmbedding(
                len(spec.pair_features), widths, self.pair_activation, self.bias
            )
        embedding = (self.width, 4 * self.width) if self.embedding is None else self.embedding
        return ParticleTransformer(
            spec.n_features,
            (*positive_ints(embedding, "embedding"), self.width),
            pair_embedding,
            self.depth,
            self.class_depth,
            self.heads,
            self.dropout,
            BlockStyle(**{f.name: getattr(self, f.name) for f in fields(BlockStyle)}),
        )

    def _build_module(self, spec: InputSpec, n_outputs: int) -> Tagger:
        module = super()._build_module(spec, n_outputs)
        for layer in module.hidden.modules():
            if isinstance(layer, torch.nn.Linear) and not self.bias:
                layer.register_parameter("bias", None)
        return module


@dataclass(repr=False, eq=False)
class ParTClassifier(_ParT, NetworkClassifier):
    """Particle Transformer (arXiv:2202.03772), to follow the featurizer and the pair encoder.

    The default is the paper's network (2.14M parameters). The training parameters are described
    in :class:`skjet.NetworkEstimator`.

    weaver-core's version 2 is ``feed_forward="swiglu", normformer=False``. Its version 3 adds
    ``norm="rms", bias=False, dropout=0, stochastic_depth=0.1``. Both have 2.8M parameters, and
    there ``pair_activation`` is False by default.

    Parameters
    ----------
    width : int, default=128
        A multiple of ``heads``.
    depth : int, default=8
        Blocks of attention among particles.
    heads : int, default=8
    pair_channels : sequence of int or None, default=(64, 64, 64)
        Widths of the pair embedding. None is the plain transformer, which needs no encoder.
    class_depth : int, default=2
        Blocks of class attention.
    embedding : sequence of int, optional
        Widths of the particle embedding before its last layer; by default ``(width, 4 * width)``.
    pair_activation : bool, default=True
        Whether a GELU ends the pair embedding, as in the published weights.
    feed_forward : {"gelu", "swiglu"}, default="gelu"
        SwiGLU multiplies the hidden layer by a gate, which takes half as many weights again.
    normformer : bool, default=True
        Whether blocks have NormFormer's two extra norms and its scales on the heads and the
        residual. Otherwise they have just a norm before each layer.
    norm : {"layer", "rms"}, default="layer"
        In the blocks and after them.
    bias : bool, default=True
        Whether linear layers have biases. The particle embedding and the output always do.
    stochastic_depth : float, default=0
        In training, the chance that a jet skips a block's attention, and its feed-forward layer.
    head : int or sequence of int, default=()
        Widths of hidden layers before the output.
    dropout : float, default=0.1
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skjet import JetConstituentFeaturizer, PairwiseInteractionEncoder, ParTClassifier
    >>> from skjet.datasets import load_top_sample
    >>> X, y = load_top_sample(return_X_y=True)
    >>> net = ParTClassifier(width=16, depth=2, heads=2, max_epochs=1)
    >>> tagger = make_pipeline(JetConstituentFeaturizer(), PairwiseInteractionEncoder(), net)
    >>> tagger.fit(X[:100], y[:100]).transform(X[-3:]).shape
    (3, 16)
    """


@dataclass(repr=False, eq=False)
class ParTRegressor(_ParT, NetworkRegressor):
    """The network of :class:`ParTClassifier` as a regressor."""
