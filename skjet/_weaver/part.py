"""weaver-core's Particle Transformer tensors under skjet's names."""

from typing import Any

import torch

from skjet._weaver.settings import Settings, untold
from skjet._weaver.tensors import Tensors

# A tensor that gives a variant away, and the option of weaver-core that causes it.
_VARIANTS = {
    "blocks.0.ls1.gamma": "layer_scale_init_values",
    "blocks.0.c_mask": "scale_attn_mask",
    "blocks.0.attn.q_norm.weight": "use_qk_norm (as in version 3.5 and 3.6)",
    "blocks.0.attn.gate_proj.weight": "an attention output gate",
    "embed.conv_embed.0.weight": "use_conv_embed",
    "pair_embed.fts_embed.0.weight": "pair_extra_dim",
}
_BLOCK_LAYERS = {
    "pre_attn_norm": "input_norm",
    "attn.in_proj": "attention.qkv",
    "attn.out_proj": "attention.output",
    "pre_fc_norm": "feed_forward.input_norm",
    "fc1": "feed_forward.expand",
    "fc2": "feed_forward.contract",
}
_GATE_LAYERS = {"fc1_g": "feed_forward.gate"}
_NORMFORMER_LAYERS = {
    "post_attn_norm": "attention_norm",
    "post_fc_norm": "feed_forward.hidden_norm",
}
# What version 3 trains with, which its tensors do not record.
_VERSION_3_TRAINING = {"dropout": 0.0, "stochastic_depth": 0.1}


def convert_part(tensors: Tensors, settings: Settings) -> dict[str, Any]:
    """Move every known tensor, and return the estimator's parameters that their shapes tell."""
    if variants := [option for name, option in _VARIANTS.items() if name in tensors]:
        raise ValueError(f"Cannot reproduce a ParT with {' and '.join(variants)}.")
    *embedding, width = _move_embeddings(tensors)
    blocks, class_blocks = tensors.indices("blocks"), tensors.indices("cls_blocks")
    if not class_blocks:
        raise ValueError("Cannot reproduce a ParT without class attention (num_cls_layers=0).")
    is_old = "blocks.0.attn.in_proj_weight" in tensors  # up to weaver-core 0.4
    style = _style(tensors)
    for source, target in (("blocks", "blocks"), ("cls_blocks", "class_blocks")):
        for i in tensors.indices(source):
            _move_block(tensors, f"{source}.{i}", f"backbone.{target}.{i}", style)
    tensors.moved["backbone.class_token"] = tensors.take("cls_token").flatten()
    tensors.move("norm", "backbone.output_norm")
    head, pairs = tensors.move_head(), _move_pairs(tensors, settings.use_pre_activation_pair)
    heads = _heads(tensors.moved, pairs["pair_channels"], width, settings.num_heads)
    scales_heads = style["normformer"] and 1 < heads < width
    if scales_heads and _has_interleaved_heads(tensors, settings, is_old):
        for name in [name for name in tensors.moved if name.endswith(".head_scale")]:
            _fold_interleaving(tensors.moved, name.removesuffix(".head_scale"))
    if head and settings.head_activation is None and not is_old:
        advice = " ('relu', unless the entries of fc_params end in 'gelu')"
        raise untold("head_activation", "the activation of its hidden head layers", advice)
    return {
        "width": width,
        "depth": len(blocks),
        "heads": heads,
        "class_depth": len(class_blocks),
        "embedding": None if embedding == [width, 4 * width] else tuple(embedding),
        "head": head,
        **pairs,
        **style,
    }


def _move_embeddings(tensors: Tensors) -> list[int]:
    """The widths, which a ParticleTransformerTagger's two collections share."""
    places = {"embed": ""}
    if "pf_embed.input_bn.weight" in tensors:
        places = {"pf_embed": ".0", "sv_embed": ".1"}
    for source, place in places.items():
        tensors.n_features.append(tensors.move(f"{source}.input_bn", f"backbone.input_norm{place}"))
        widths, target = [], f"backbone.embedding{place}"
        for i, index in enumerate(tensors.indices(f"{source}.embed")[::2]):
            tensors.move(f"{source}.embed.{index}", f"{target}.{i}.0")
            widths.append(tensors.move(f"{source}.embed.{index + 1}", f"{target}.{i}.1"))
    return widths


def _style(tensors: Tensors) -> dict[str, Any]:
    """By the first block. Another block that differs lacks tensors or leaves some."""
    style = {
        "feed_forward": "swiglu" if "blocks.0.fc1_g.weight" in tensors else "gelu",
        "normformer": "blocks.0.c_attn" in tensors,
        "norm": "layer" if "blocks.0.pre_attn_norm.bias" in tensors else "rms",
        "bias": "blocks.0.fc1.bias" in tensors,
    }
    return style | (_VERSION_3_TRAINING if style["norm"] == "rms" else {})


def _move_block(tensors: Tensors, source: str, target: str, style: dict[str, Any]) -> None:
    for name in ("weight", "bias"):
        if (old := f"{source}.attn.in_proj_{name}") in tensors:
            tensors.left[f"{source}.attn.in_proj.{name}"] = tensors.take(old)
    layers = _BLOCK_LAYERS | (_GATE_LAYERS if style["feed_forward"] == "swiglu" else {})
    if style["normformer"]:
        layers |= _NORMFORMER_LAYERS
        tensors.moved[f"{target}.head_scale"] = tensors.take(f"{source}.c_attn")
        tensors.moved[f"{target}.residual_scale"] = tensors.take(f"{source}.w_resid")
    for theirs, ours in layers.items():
        tensors.move(f"{source}.{theirs}", f"{target}.{ours}")


def _heads(
    weights: dict[str, torch.Tensor], pair_channels: Any, width: int, stated: int | None
) -> int:
    """Only the heads' scales and the pair embedding's last layer show how many there are."""
    last_norm = f"backbone.pair_embedding.norms.{len(pair_channels or ())}.weight"
    for name in ("backbone.blocks.0.head_scale", last_norm):
        if name in weights:
            if stated not in (None, heads := len(weights[name])):
                raise ValueError(f"The checkpoint has num_heads={heads}. Leave that argument out.")
            return heads
    if stated is None:
        error = untold("num_heads", "its number of attention heads")
        error.choices = [n for n in error.choices if width % n == 0]
        raise error
    return stated


def _has_interleaved_heads(tensors: Tensors, settings: Settings, is_old: bool) -> bool:
    if settings.interleaved_heads is not None:
        return settings.interleaved_heads
    if is_old:
        return True
    # The development branch has the tensors of 0.5 but the arithmetic of 0.4. Only the list of
    # modules tells them apart: every release since 0.5.0 has these two, and that branch neither.
    embedding = "pf_embed" if len(tensors.n_features) > 1 else "embed"
    traces = "blocks.0.attn.q_norm", f"{embedding}.conv_embed"
    recent = {name in tensors.modules for name in traces}
    if "blocks.0.attn" not in tensors.modules or len(recent) > 1:
        advice = " (False for weaver-core 0.5 or later, True for its branch dev/custom_train_eval)"
        raise untold("interleaved_heads", "the order of its attention heads' channels", advice)
    return not recent.pop()


def _fold_interleaving(weights: dict[str, torch.Tensor], block: str) -> None:
    """Fold into the attention's output layer what follows it in weaver-core before 0.5.

    That is the heads' scale, and a reordering from (heads, head_dim) to (head_dim, heads).
    """
    scale, layer = weights[f"{block}.head_scale"], f"{block}.{_BLOCK_LAYERS['attn.out_proj']}"
    width = len(weights[f"{layer}.weight"])
    order = torch.arange(width).view(len(scale), -1).T.flatten()
    factor = scale.repeat(width // len(scale))
    for name, shaped in ((f"{layer}.weight", factor[:, None]), (f"{layer}.bias", factor)):
        if name in weights:
            weights[name] = weights[name][order] * shaped
    weights[f"{block}.head_scale"] = torch.ones_like(scale)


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
        advice = " (False for the ParT paper's network, True for weaver-core's default)"
        what = "whether its pair embedding ends in an activation"
        raise untold("use_pre_activation_pair", what, advice)
    else:
        activation = not use_pre_activation_pair
    return {"pair_channels": tuple(widths[:-1]), "pair_activation": activation}
