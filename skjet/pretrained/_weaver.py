"""From a weaver-core checkpoint to a fitted pipeline."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from sklearn.pipeline import Pipeline

from skjet._configuration import WeaverConfig
from skjet._weaver.network import convert_network, read_checkpoint
from skjet._weaver.settings import Settings, UntoldSettingError
from skjet.preprocessing import PairwiseInteractionEncoder
from skjet.pretrained._check import matching_pipeline
from skjet.pretrained._inputs import check_groups, featurizers_of, note_names, outputs_of
from skjet.pretrained._pipeline import fitted_pipeline

# Options of weaver-core that leave no trace in the tensors, and the values that skjet computes.
_UNTRACEABLE = {
    "activation": "gelu",
    "block_ids_with_attn_mask": None,
    "remove_self_pair": False,
    "use_counts": True,
}


def from_weaver(
    checkpoint: str | os.PathLike | Mapping[str, torch.Tensor],
    features: Any = None,
    classes: Sequence[Any] | None = None,
    *,
    config: str | os.PathLike | WeaverConfig | None = None,
    targets: str | Sequence[str] | None = None,
    check: tuple[Any, Any] | None = None,
    check_tolerance: float = 1e-3,
    k: int | Sequence[int] | None = None,
    pair_features: Any = "pp",
    max_particles: int | None = 128,
    head_activation: str | None = None,
    interleaved_heads: bool | None = None,
    use_pre_activation_pair: bool | None = None,
    num_heads: int | None = None,
    **network_options: Any,
) -> Pipeline:
    """Turn a weaver-core checkpoint of ParticleNet or ParT into a fitted pipeline.

    That includes ``ParticleNetTagger``, ``ParticleTransformerTagger``, ParT's versions 2 and 3, and
    regressions. The architecture is read from the tensors; the arguments say what they cannot tell.
    Pass ``check`` whenever you can: nothing else shows that the inputs and options are right.

    Parameters
    ----------
    checkpoint : path or state dict
        A ``*_state.pt`` file. It is opened with ``weights_only=True``.
    features : str, list or JetConstituentFeaturizer, optional
        Instead of ``config``: the inputs, in their order and with their scaling. For a Tagger,
        a list of two featurizers: the particles', then the vertices'.
    classes : sequence, optional
        The label of each class, in the order of the outputs; by default ``config``'s, or 0, 1, ….
        The pipeline's ``classes_``, and so its columns, are sorted, as scikit-learn requires.
    config : path or WeaverConfig, optional
        The data configuration, its ``.auto.yaml`` or a ``preprocess.json``. It gives the inputs,
        ``classes`` and ``targets``. Read jets for the result with ``read_jets(..., inputs_of=)``.
    targets : str or sequence of str, optional
        The names of the regressed values, which are the last outputs. Without classes, the result
        is a regressor. With classes, it is a classifier with a task of each name.
    check : (jets, outputs), optional
        A few dozen jets, and weaver-core's outputs for them: the softmax of the classes in its
        order, then any regressed values. They settle ``k`` and the settings after
        ``max_particles`` where those are left open. A network that misses them is refused.
    check_tolerance : float, default=0.001
        The difference in probability that 99% of those jets must stay within. For a regressed
        value, it is a share of its mean size, if that is above 1.
    k : int or sequence of int, optional
        ParticleNet's neighbours; ``check`` tries 1 to 32, alike in all blocks. With neither, the
        widths of ParticleNet and ParticleNet-Lite get the paper's 16 and 7, with a warning.
    pair_features : str or list, default="pp"
        ParT's, as for :class:`skjet.PairwiseInteractionEncoder`.
    max_particles : int, default=128
        Unless there is a ``config`` or a featurizer, which have their own.
    head_activation : {"relu", "gelu"}, optional
        Of the hidden layers in ``fc_params``. Needed for a ParT that has any, unless it is from
        weaver-core 0.4 or earlier.
    interleaved_heads : bool, optional
        Whether ParT's blocks interleave the channels of their attention heads, as they do before
        weaver-core 0.5 and on its development branch. Needed only if the state dict has lost its
        module list.
    use_pre_activation_pair : bool, optional
        ParT's option of that name; needed only if the state dict has lost its module list.
    num_heads : int, optional
        Needed only for a ParT of version 2 or 3 without pair features.
    **network_options
        ``activation``, ``block_ids_with_attn_mask``, ``remove_self_pair`` or ``use_counts``, if
        you changed them in weaver-core. Values that skjet does not compute are refused.

    Returns
    -------
    pipeline : Pipeline
        With the steps ``features``, ``sv_features`` or the like for a second collection, ``pairs``
        (for ParT with pair features) and ``net``. Fitting it fine-tunes the checkpoint.
    """
    for name, value in network_options.items():
        if name not in _UNTRACEABLE:
            raise TypeError(f"Unknown option {name!r}; only {list(_UNTRACEABLE)} need stating.")
        if value != _UNTRACEABLE[name]:
            raise ValueError(f"Cannot reproduce a network with {name}={value!r}.")
    if config is not None and not isinstance(config, WeaverConfig):
        config = WeaverConfig(config)
    featurizers = featurizers_of(config, features, max_particles)
    outputs = outputs_of(config, classes, targets)
    if classes is not None or targets is not None:
        note_names(featurizers, outputs)
    transformers = featurizers, PairwiseInteractionEncoder(pair_features)
    state = read_checkpoint(checkpoint)
    settings = Settings(k, interleaved_heads, head_activation, use_pre_activation_pair, num_heads)

    def build(settings: Settings) -> Pipeline:
        network = convert_network(state, *transformers, outputs, settings)
        check_groups(network, featurizers)
        return fitted_pipeline(network, *transformers)

    if check is not None:
        if not 0 < check_tolerance < 1:
            raise ValueError(f"check_tolerance must be in (0, 1); got {check_tolerance!r}.")
        return matching_pipeline(build, settings, outputs, check, check_tolerance)
    try:
        return build(settings)
    except UntoldSettingError as untold:
        if untold.usual is None:
            raise
        message = f"Taking the paper's {untold.name}={untold.usual}. {untold}"
        settings = replace(settings, **{untold.name: untold.usual})
    pipeline = build(settings)
    warnings.warn(message, stacklevel=2)
    return pipeline
