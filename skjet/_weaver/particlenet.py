"""weaver-core's ParticleNet tensors under skjet's names."""

from typing import Any

from skjet._weaver.tensors import Tensors


def convert_particlenet(tensors: Tensors) -> dict[str, Any]:
    """Move every known tensor, and return the estimator's parameters that their shapes tell."""
    params: dict[str, Any] = {"input_norm": "bn_fts.weight" in tensors}
    if params["input_norm"]:
        tensors.move("bn_fts", "backbone.input_norm")
    if "pf_conv.conv.0.weight" in tensors:  # a ParticleNetTagger
        for c, source in enumerate(("pf_conv", "sv_conv")):
            layers = [(f"{source}.conv.{i}", f"backbone.embedding.{c}.{i}") for i in range(3)]
            n_features, _, params["embedding"] = (tensors.move(*layer) for layer in layers)
            tensors.n_features.append(n_features)
    channels = []
    for b in tensors.indices("edge_convs"):
        source, target = f"edge_convs.{b}", f"backbone.blocks.{b}"
        widths = []
        for i in tensors.indices(f"{source}.convs"):
            widths.append(tensors.move(f"{source}.convs.{i}", f"{target}.linears.{i}"))
            tensors.move(f"{source}.bns.{i}", f"{target}.norms.{i}")
        if f"{source}.sc.weight" in tensors:
            tensors.move(f"{source}.sc", f"{target}.shortcut.0")
            tensors.move(f"{source}.sc_bn", f"{target}.shortcut.1")
        channels.append(tuple(widths))
    if not tensors.n_features:  # the first layer takes a particle and a neighbour
        tensors.n_features.append(tensors.moved["backbone.blocks.0.linears.0.weight"].shape[1] // 2)
    if fusion := "fusion_block.0.weight" in tensors:
        tensors.move("fusion_block.0", "backbone.fusion.0")
        tensors.move("fusion_block.1", "backbone.fusion.1")
    return params | {"channels": tuple(channels), "fusion": fusion, "head": tensors.move_head()}
