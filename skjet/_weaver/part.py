"""weaver-core's Particle Transformer tensors under skjet's names."""

from typing import Any

import torch

from skjet._weaver.tensors import Tensors

# A tensor that gives a variant away, and the option of weaver-core that causes it.
_VARIANTS = {
    "blocks.0.fc1_g.weight": "SwiGLU blocks (version > 1)",
    "blocks.0.ls1.gamma": "layer_scale_init_values",
    "blocks.0.c_mask": "scale_attn_mask",
    "blocks.0.attn.q_norm.weight": "use_qk_norm",
    "blocks.0.attn.gate_proj.weight": "an attention output gate",
    "embed.conv_embed.0.weight": "use_conv_embed",
    "pair_embed.fts_embed.0.weight": "pair_extra_dim",
}
_BLOCK_LAYERS = {
    "pre_attn_norm": "input_norm",
    "attn.in_proj": "attention.qkv",
    "attn.out_proj": "attention.output",
    "post_attn_norm": "attention_norm",
    "pre_fc_norm": "feed_forward.input_norm",
    "fc1": "feed_forward.expand",
    "post_fc_norm": "feed_forward.hidden_norm",
    "fc2": "feed_forward.contract",
}


def convert_part(tensors: Tensors, use_pre_activation_pair: bool | None) -> dict[str, Any]:
    """Move every known tensor, and return the classifier parameters that their shapes tell."""
    if variants := [option for name, option in _VARIANTS.items() if name in tensors]:
        raise ValueError(f"Cannot reproduce a ParT with {' and '.join(variants)}.")
    tensors.move("embed.input_bn", "backbone.input_norm")
    widths = []
    for i, index in enumerate(tensors.indices("embed.embed")[::2]):
        tensors.move(f"embed.embed.{index}", f"backbone.embedding.{i}.0")
        widths.append(tensors.move(f"embed.embed.{index + 1}", f"backbone.embedding.{i}.1"))
    blocks, class_blocks = tensors.indices("blocks"), tensors.indices("cls_blocks")
    if not class_blocks:
        raise ValueError("Cannot reproduce a ParT without class attention (num_cls_layers=0).")
    heads = [_move_block(tensors, f"blocks.{i}", f"backbone.blocks.{i}") for i in blocks]
    for i in class_blocks:
        _move_block(tensors, f"cls_blocks.{i}", f"backbone.class_blocks.{i}")
    tensors.moved["backbone.class_token"] = tensors.take("cls_token").flatten()
    tensors.move("norm", "backbone.output_norm")
    *embedding, width = widths
    return {
        "width": width,
        "depth": len(blocks),
        "heads": heads[0],
        "class_depth": len(class_blocks),
        "embedding": None if embedding == [width, 4 * width] else tuple(embedding),
        "head": tensors.move_head(),
    } | _move_pairs(tensors, use_pre_activation_pair)


def _move_block(tensors: Tensors, source: str, target: str) -> int:
    scale = tensors.take(f"{source}.c_attn")
    if f"{source}.attn.in_proj_weight" in tensors:
        # Before 0.5, channels were reordered from (heads, head_dim) to (head_dim, heads) after
        # the output layer and the heads' scale. Both fold into that layer.
        width = len(tensors.left[f"{source}.attn.in_proj_weight"]) // 3
        order = torch.arange(width).view(len(scale), -1).T.flatten()
        factor = scale.repeat(width // len(scale))
        for name in ("weight", "bias"):
            projection = tensors.take(f"{source}.attn.in_proj_{name}")
            output = tensors.take(f"{source}.attn.out_proj.{name}")[order]
            tensors.left[f"{source}.attn.in_proj.{name}"] = projection
            tensors.left[f"{source}.attn.out_proj.{name}"] = output * (
                factor[:, None] if name == "weight" else factor
            )
        scale = torch.ones_like(scale)
    tensors.moved[f"{target}.head_scale"] = scale
    tensors.moved[f"{target}.residual_scale"] = tensors.take(f"{source}.w_resid")
    for theirs, ours in _BLOCK_LAYERS.items():
        tensors.move(f"{source}.{theirs}", f"{target}.{ours}")
    return len(scale)


def _move_pairs(tensors: Tensors, use_pre_activation_pair: bool | None) -> dict[str, Any]:
    source, target = "pair_embed.embed", "backbone.pair_embedding"
    if not (indices := tensors.indices(source)):
        return {"pair_channels": None}
    tensors.move(f"{source}.0", f"{target}.input_norm")
    widths = []
    for i, index in enumerate(indices[1::2]):
        widths.append(tensors.move(f"{source}.{index}", f"{target}.linears.{i}"))
        tensors.move(f"{source}.{index + 1}", f"{target}.norms.{i}")
    # The last activation has no tensors, but a state dict also lists the modules without any.
    if f"{source}.{indices[-1]}" in tensors.modules:
        activation = f"{source}.{indices[-1] + 1}" in tensors.modules
        if use_pre_activation_pair == activation:
            raise ValueError(
                f"The checkpoint was made with use_pre_activation_pair={not activation}. "
                "Leave that argument out."
            )
    elif use_pre_activation_pair is None:
        raise ValueError(
            "This checkpoint does not record whether its pair embedding ends in an activation. "
            "Pass use_pre_activation_pair: False for the ParT paper's network, True for "
            "weaver-core's default."
        )
    else:
        activation = not use_pre_activation_pair
    return {"pair_channels": tuple(widths[:-1]), "pair_activation": activation}
