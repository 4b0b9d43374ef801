"""From a weaver-core checkpoint to a fitted pipeline."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from sklearn.pipeline import Pipeline

from skjet._weaver.network import convert_network, read_checkpoint
from skjet.preprocessing import JetConstituentFeaturizer, PairwiseInteractionEncoder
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
    features: Any,
    classes: Sequence[Any] | None = None,
    *,
    k: int | Sequence[int] | None = None,
    pair_features: Any = "pp",
    max_particles: int | None = 128,
    use_pre_activation_pair: bool | None = None,
    **network_options: Any,
) -> Pipeline:
    """Turn a weaver-core checkpoint of ParticleNet or ParT into a fitted pipeline.

    The architecture is read from the tensors; the arguments say what they cannot tell.

    Parameters
    ----------
    checkpoint : path or state dict
        A ``*_state.pt`` file. It is opened with ``weights_only=True``.
    features : str, list or JetConstituentFeaturizer
        The inputs that the network was trained on, in their order and with their scaling.
    classes : sequence, optional
        The label of each output, in the order of weaver's data configuration; by default 0, 1, ….
        The pipeline's ``classes_``, and so its columns, are sorted, as scikit-learn requires.
    k : int or sequence of int, optional
        ParticleNet's neighbours. Required unless the widths are those of ParticleNet (16) or
        ParticleNet-Lite (7).
    pair_features : str or list, default="pp"
        ParT's, as for :class:`skjet.PairwiseInteractionEncoder`.
    max_particles : int, default=128
        Unless ``features`` is a featurizer, which has its own.
    use_pre_activation_pair : bool, optional
        ParT's option of that name; needed only if the state dict has lost its module list.
    **network_options
        ``activation``, ``block_ids_with_attn_mask``, ``remove_self_pair`` or ``use_counts``, if
        you changed them in weaver-core. Values that skjet does not compute are refused.

    Returns
    -------
    pipeline : Pipeline
        With the steps ``features``, ``pairs`` (for ParT with pair features) and ``net``. Fitting it
        fine-tunes the checkpoint.
    """
    for name, value in network_options.items():
        if name not in _UNTRACEABLE:
            raise TypeError(f"Unknown option {name!r}; only {list(_UNTRACEABLE)} need stating.")
        if value != _UNTRACEABLE[name]:
            raise ValueError(f"Cannot reproduce a network with {name}={value!r}.")
    featurizer = features
    if not isinstance(features, JetConstituentFeaturizer):
        featurizer = JetConstituentFeaturizer(features, max_particles)
    transformers = featurizer, PairwiseInteractionEncoder(pair_features)
    network = convert_network(
        read_checkpoint(checkpoint),
        *transformers,
        classes,
        k=k,
        use_pre_activation_pair=use_pre_activation_pair,
    )
    return fitted_pipeline(network, *transformers)
