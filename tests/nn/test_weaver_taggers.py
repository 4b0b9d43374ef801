"""ParticleNet and ParT on two collections equal weaver-core's taggers in float64."""

import pytest
import torch
from weaver.nn.model.ParticleNet import ParticleNetTagger
from weaver.nn.model.ParticleTransformer import ParticleTransformerTagger

from skjet.nn import PairEmbedding
from skjet.nn.part import ParticleTransformer
from skjet.nn.particlenet import ParticleNet
from skjet.physics import P4
from skjet.physics.pairs import NOISY_SELF_PAIRS
from tests.helpers import randomize
from tests.nn.backbones import N_FEATURES, RandomJets

# weaver-core's norms count the padding, so in training there must be none.
COUNTS = {
    True: {"pf": [8] * 4, "sv": [3] * 4},
    False: {"pf": [9, 0, 7, 1, 2, 0], "sv": [3, 2, 0, 0, 1, 0]},
}
BLOCK_LAYERS = {
    "input_norm": "pre_attn_norm",
    "attention.qkv": "attn.in_proj",
    "attention.output": "attn.out_proj",
    "attention_norm": "post_attn_norm",
    "feed_forward.input_norm": "pre_fc_norm",
    "feed_forward.expand": "fc1",
    "feed_forward.hidden_norm": "post_fc_norm",
    "feed_forward.contract": "fc2",
    "head_scale": "c_attn",
    "residual_scale": "w_resid",
}


def compare(backbone, peer, head, names, fields, training):
    """``names`` has the peer's name for each of the backbone's layers."""

    def counterpart(name, tensors):
        layer, _, kind = name.rpartition(".")
        return tensors[names[name] if name in names else f"{names[layer]}.{kind}"]

    state = randomize(peer).double().train(training).state_dict()
    backbone.double().train(training).load_state_dict(
        {n: counterpart(n, state).view_as(x) for n, x in backbone.state_dict().items()}
    )
    jets, arguments = RandomJets(**COUNTS[training]), []
    for name, mask in jets.masks.items():
        own = jets.fields[name] | {"p4": torch.stack([jets.fields[name][n] for n in P4], dim=-1)}
        arguments += [(own[n] * mask[..., None]).mT.double() for n in fields]
        arguments.append(mask[:, None].double())
    batch = jets.packed().double()
    batch.pair_formulas = batch.pair_formulas | NOISY_SELF_PAIRS
    found, expected = head(backbone(batch).jet), peer(*arguments)
    assert expected.std(0).min() > 1e-3
    torch.testing.assert_close(found, expected, atol=1e-9, rtol=0)
    for logits in (found, expected):
        logits.square().sum().backward()
    gradients = {name: x.grad for name, x in peer.named_parameters()}
    for name, x in backbone.named_parameters():
        torch.testing.assert_close(x.grad, counterpart(name, gradients).view_as(x))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("input_norm", [False, True])
def test_particlenet(input_norm, training):
    torch.manual_seed(0)
    k, channels = [4, 3], [(8, 12), (16, 16)]
    blocks = list(zip(k, channels, strict=True))
    peer = ParticleNetTagger(5, 3, 2, blocks, [(8, 0)], use_fts_bn=input_norm, trim=False)
    names = {"input_norm": "pn.bn_fts"} | {f"fusion.{i}": f"pn.fusion_block.{i}" for i in (0, 1)}
    for c, collection in enumerate(N_FEATURES):
        names |= {f"embedding.{c}.{i}": f"{collection}_conv.conv.{i}" for i in range(3)}
    layers = {"shortcut.0": "sc", "shortcut.1": "sc_bn"}
    for i in (0, 1):
        layers |= {f"linears.{i}": f"convs.{i}", f"norms.{i}": f"bns.{i}"}
    for b in (0, 1):
        names |= {f"blocks.{b}.{n}": f"pn.edge_convs.{b}.{m}" for n, m in layers.items()}
    backbone = ParticleNet(N_FEATURES, k, channels, fusion=True, input_norm=input_norm)
    compare(backbone, peer, peer.pn.fc, names, ["points", "features"], training)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("pairs", [False, True])
def test_particle_transformer(pairs, training):
    torch.manual_seed(0)
    peer = ParticleTransformerTagger(
        *N_FEATURES.values(),
        num_classes=2,
        embed_dims=(12, 16),
        pair_embed_dims=(8,) if pairs else None,
        num_heads=2,
        num_layers=2,
        num_cls_layers=1,
        block_params={"dropout": 0, "attn_dropout": 0, "activation_dropout": 0},
        trim=False,
    )
    names = {"class_token": "part.cls_token", "output_norm": "part.norm"}
    for c, collection in enumerate(N_FEATURES):
        names[f"input_norm.{c}"] = f"{collection}_embed.input_bn"
        for i, j in [(0, 0), (0, 1), (1, 0), (1, 1)]:
            names[f"embedding.{c}.{i}.{j}"] = f"{collection}_embed.embed.{3 * i + j}"
    places = {"input_norm": 0, "linears.0": 1, "norms.0": 2, "linears.1": 4, "norms.1": 5}
    names |= {f"pair_embedding.{n}": f"part.pair_embed.embed.{i}" for n, i in places.items()}
    for block in ("blocks.0", "blocks.1", "class_blocks.0"):
        theirs = block.replace("class", "cls")
        names |= {f"{block}.{n}": f"part.{theirs}.{m}" for n, m in BLOCK_LAYERS.items()}
    embedding = PairEmbedding(4, [8, 2], final_activation=False) if pairs else None
    backbone = ParticleTransformer(N_FEATURES, [12, 16], embedding, 2, 1, 2, 0.0)
    compare(backbone, peer, peer.part.fc, names, ["features", "p4"], training)
