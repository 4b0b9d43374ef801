"""From a weaver-core checkpoint to a fitted network."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted

from skjet._fitted.inputs import InputSpec
from skjet._fitted.network import FittedNetwork
from skjet._jets.scale import PtRange
from skjet._weaver.outputs import Outputs, convert_outputs
from skjet._weaver.part import convert_part
from skjet._weaver.particlenet import convert_particlenet
from skjet._weaver.settings import Settings, untold
from skjet._weaver.tensors import Tensors
from skjet.preprocessing import JetConstituentFeaturizer, PairwiseInteractionEncoder

# Nothing is known of the training jets but that they were in GeV.
_ANY_JETS = PtRange(20.0, 2000.0)
_PAPER_K = {((64,) * 3, (128,) * 3, (256,) * 3): 16, ((32,) * 3, (64,) * 3): 7}


def read_checkpoint(checkpoint: str | os.PathLike | Mapping) -> Mapping[str, torch.Tensor]:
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


def convert_network(
    checkpoint: Mapping[str, torch.Tensor],
    featurizers: Sequence[JetConstituentFeaturizer],
    encoder: PairwiseInteractionEncoder,
    outputs: Outputs,
    settings: Settings,
    pt_range: PtRange = _ANY_JETS,
) -> FittedNetwork:
    """The network that was trained behind these transformers, a featurizer for each collection."""
    tensors = Tensors(checkpoint)
    kind, architecture = _move_tensors(tensors, settings)
    if architecture["head"] and settings.head_activation is not None:
        architecture["head_activation"] = settings.head_activation
    if tensors.left:
        raise ValueError(f"Cannot reproduce a network with the tensors {list(tensors.left)[:5]}.")
    weights = {n: x.float() if x.is_floating_point() else x for n, x in tensors.moved.items()}

    _check_featurizers(featurizers, tensors.n_features)
    if (pair_norm := weights.get("backbone.pair_embedding.input_norm.weight")) is not None:
        _check_size("pair_features", encoder.get_feature_names_out(), len(pair_norm))
    task, tasks = convert_outputs(outputs, weights, architecture)
    inputs = InputSpec(
        {f.collection: f._description() for f in featurizers},
        pair_features=() if pair_norm is None else tuple(encoder.get_feature_names_out()),
        expressions={f"{f.collection}.{n}": x for f in featurizers for n, x in f._expressions()},
        axis_columns={f.collection: f._axis_columns() for f in featurizers},
        pt_range=None if featurizers[0].configuration else pt_range,  # those have their own units
        noisy_self_pairs=True,
    )
    return FittedNetwork(kind, architecture, inputs, task, weights, tasks)


def _move_tensors(tensors: Tensors, settings: Settings) -> tuple[str, dict[str, Any]]:
    if tensors.indices("blocks"):
        return "ParT", convert_part(tensors, settings)
    if not tensors.indices("edge_convs"):
        found = sorted({name.split(".")[0] for name in tensors.left})
        raise ValueError(
            f"Cannot reproduce a network of {found}; only ParticleNet, ParticleTransformer and "
            "their Taggers."
        )
    params = convert_particlenet(tensors)
    if settings.k is None:
        raise untold("k", "the number of neighbours", usual=_PAPER_K.get(params["channels"]))
    # One width stands for three equal layers, as users write it.
    channels = tuple(w[0] if w == (w[0],) * 3 else w for w in params["channels"])
    return "ParticleNet", params | {"k": settings.k, "channels": channels}


def _check_featurizers(featurizers: Sequence[JetConstituentFeaturizer], sizes: list[int]) -> None:
    names = [featurizer.collection for featurizer in featurizers]
    if not len(set(names)) == len(names) == len(sizes):
        raise ValueError(
            f"The checkpoint takes {len(sizes)} collection(s), with {sizes} features, but the "
            f"inputs are of {names}. Pass the config that it was trained with, or as features a "
            "list with a JetConstituentFeaturizer for each collection."
        )
    for featurizer, size in zip(featurizers, sizes, strict=True):
        featurizer._validate_params()
        check_is_fitted(featurizer)
        whose = f" of {featurizer.collection!r}" * (len(names) > 1)
        _check_size(f"features{whose}", featurizer._description(), size)


def _check_size(what: str, given: Any, size: int) -> None:
    if len(given) != size:
        raise ValueError(
            f"The checkpoint has {size} {what}, but your argument gives {len(given)}. Pass those "
            "that it was trained with."
        )
