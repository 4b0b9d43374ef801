"""From a weaver-core checkpoint to a fitted pipeline."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skjet.classifiers import ParTClassifier, ParticleNetClassifier
from skjet.classifiers._fine_tuning import bare_copy
from skjet.preprocessing import JetConstituentFeaturizer, PairwiseInteractionEncoder
from skjet.pretrained._part import convert_part
from skjet.pretrained._particlenet import convert_particlenet
from skjet.pretrained._tensors import Tensors

# Options of weaver-core that leave no trace in the tensors, and the values that skjet computes.
_UNTRACEABLE = {
    "activation": "gelu",
    "block_ids_with_attn_mask": None,
    "remove_self_pair": False,
    "use_counts": True,
}
_PAPER_K = {((64,) * 3, (128,) * 3, (256,) * 3): 16, ((32,) * 3, (64,) * 3): 7}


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
    tensors = Tensors(_read_state(checkpoint))
    net = _convert(tensors, k, use_pre_activation_pair)
    if tensors.left:
        raise ValueError(f"Cannot reproduce a network with the tensors {list(tensors.left)[:5]}.")
    weights = {n: x.float() if x.is_floating_point() else x for n, x in tensors.moved.items()}

    featurizer = features
    if not isinstance(features, JetConstituentFeaturizer):
        featurizer = JetConstituentFeaturizer(features, max_particles)
    featurizer._validate_params()
    check_is_fitted(featurizer)
    steps: list[tuple[str, Any]] = [("features", featurizer)]
    spec: dict[str, Any] = {"features": featurizer._description()}
    _check_size("features", spec["features"], weights["backbone.input_norm.weight"])
    if (norm := weights.get("backbone.pair_embedding.input_norm.weight")) is not None:
        steps.append(("pairs", PairwiseInteractionEncoder(pair_features)))
        spec["pair features"] = steps[-1][1].get_feature_names_out().tolist()
        _check_size("pair_features", spec["pair features"], norm)

    labels = np.arange(len(weights["output.weight"])) if classes is None else np.asarray(classes)
    _check_size("classes", np.unique(labels), weights["output.weight"])
    _check_size("classes", labels, weights["output.weight"])
    if len(labels) < 2:
        raise ValueError("Cannot reproduce a network with a single output, such as a regression.")
    order = np.argsort(labels)
    weights |= {name: weights[name][order] for name in ("output.weight", "output.bias")}
    state = {"classes": labels[order], "inputs": spec, "architecture": net._architecture()}
    net._restore(state | {"weights": weights, "history": [], "seed": 0})
    net.pretrained = bare_copy(net)  # so that fit, on it or on a clone, fine-tunes
    return Pipeline([*steps, ("net", net)])


def _read_state(checkpoint: Any) -> Mapping[str, torch.Tensor]:
    state = checkpoint
    if not isinstance(checkpoint, Mapping):
        with open(checkpoint, "rb") as file:
            try:
                state = torch.load(file, map_location="cpu", weights_only=True)
            except Exception as error:  # torch raises a different kind for each way of failing
                raise ValueError(
                    f"{checkpoint} is truncated, or is not a file of plain tensors. Pass the "
                    "*_state.pt that weaver-core writes, not a pickled model."
                ) from error
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise ValueError("The checkpoint is not a state dict. Pass weaver-core's *_state.pt.")
    return state


def _convert(tensors: Tensors, k: Any, use_pre_activation_pair: bool | None) -> Any:
    if tensors.indices("blocks"):
        return ParTClassifier(**convert_part(tensors, use_pre_activation_pair))
    if not tensors.indices("edge_convs"):
        kinds = {"pn": "ParticleNetTagger", "part": "ParticleTransformerTagger"}
        found = sorted({name.split(".")[0] for name in tensors.left})
        kind = next((kinds[name] for name in found if name in kinds), f"network of {found}")
        raise ValueError(f"Cannot reproduce a {kind}; only ParticleNet and ParticleTransformer.")
    params = convert_particlenet(tensors)
    if k is None and (k := _PAPER_K.get(params["channels"])) is None:
        raise ValueError("The tensors cannot tell the number of neighbours. Pass k.")
    # One width stands for three equal layers, as users write it.
    channels = [w[0] if w == (w[0],) * 3 else w for w in params.pop("channels")]
    return ParticleNetClassifier(k, tuple(channels), **params)


def _check_size(argument: str, given: Any, tensor: torch.Tensor) -> None:
    if len(given) != len(tensor):
        raise ValueError(
            f"The checkpoint has {len(tensor)} {argument}, but the {argument} argument gives "
            f"{len(given)}. Pass those that it was trained with."
        )
