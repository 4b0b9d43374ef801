"""weaver-core's ParticleNet tensors under skjet's names."""

from typing import Any

from skjet._weaver.tensors import Tensors


def convert_particlenet(tensors: Tensors) -> dict[str, Any]:
    """Move every known tensor, and return the classifier parameters that their shapes tell."""
    if "bn_fts.weight" not in tensors:
        raise ValueError("Cannot reproduce a ParticleNet without input batch norm (use_fts_bn).")
    tensors.move("bn_fts", "backbone.input_norm")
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
    if fusion := "fusion_block.0.weight" in tensors:
        tensors.move("fusion_block.0", "backbone.fusion.0")
        tensors.move("fusion_block.1", "backbone.fusion.1")
    return {"channels": tuple(channels), "fusion": fusion, "head": tensors.move_head()}
