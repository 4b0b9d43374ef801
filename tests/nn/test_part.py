from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.pipeline import make_pipeline

from benchmarks.peers import padded_arguments, weaver_part
from skjet import JetConstituentFeaturizer, PairwiseInteractionEncoder, ParTClassifier
from skjet._weaver.part import convert_part
from skjet._weaver.settings import Settings
from skjet._weaver.tensors import Tensors
from skjet.nn.layers import Dropout
from skjet.nn.packing import Packing
from skjet.nn.part_blocks import BlockStyle, ParticleBlock
from skjet.pretrained import from_weaver
from tests.classifiers.taggers import PART_VERSION_2, PART_VERSION_3, make_tagger
from tests.helpers import batch_of, randomize, truncated
from tests.pretrained.test_from_weaver import in_float64

NO_DROPOUT = {"dropout": 0, "attn_dropout": 0, "activation_dropout": 0, "drop_path_rate": 0}
SMALL = {"embed_dims": (24,), "num_heads": 3, "num_layers": 2, "fc_params": [(8, 0)]}
COUNTS = [0, 1, 2, 7, *[128] * 5]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("options", "pair_features"),
    [
        ({}, "pp"),
        (SMALL | {"use_pre_activation_pair": True}, "pp"),
        (SMALL | {"pair_input_type": "ee"}, "ee"),
        (SMALL | {"pair_embed_dims": None}, "pp"),
        (SMALL | {"version": 2}, "pp"),
        (SMALL | {"version": 3}, "pp"),
    ],
)
def test_outputs_and_gradients_equal_weavers_in_float64(X, options, pair_features, training):
    torch.manual_seed(0)
    blocks = {"block_params": NO_DROPOUT, "cls_block_params": NO_DROPOUT}
    peer = randomize(weaver_part(trim=False, **blocks, **options)).train(training)
    tagger = from_weaver(
        peer.state_dict(), "kin", pair_features=pair_features, head_activation="relu"
    )
    module = tagger[-1].module_.double().train(training)
    for layer in module.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
        elif hasattr(layer, "style"):
            layer.style = replace(layer.style, stochastic_depth=0)
    # In training, weaver-core's input norm counts the padding, so there must be none.
    jets = tagger[:-1].transform(truncated(X, [12] * 6 if training else COUNTS))
    arguments = padded_arguments(peer, jets, 12 if training else 128)
    expected = peer.double()(*(x.double() for x in arguments))
    found = module(batch_of(tagger[-1], jets).double())
    torch.testing.assert_close(found, expected, atol=1e-8, rtol=0)
    for logits in (found, expected):
        logits.square().sum().backward()
    state = peer.state_dict()
    state.update({name: x.grad for name, x in peer.named_parameters()})
    gradients = Tensors(state)
    convert_part(gradients, Settings(head_activation="relu"))
    for name, parameter in module.named_parameters():
        torch.testing.assert_close(parameter.grad, gradients.moved[name], atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_float32_is_within_the_stated_tolerance_of_weavers_float64(X, device, version):
    torch.manual_seed(0)
    peer = randomize(weaver_part(version=version)).eval()
    tagger = from_weaver(peer.state_dict(), "kin").set_params(net__device=device)
    arguments = padded_arguments(peer, tagger[0].transform(X[:16]))
    with torch.no_grad():
        expected = in_float64(peer)(*(x.double() for x in arguments)).softmax(1).numpy()
    np.testing.assert_allclose(tagger.predict_proba(X[:16]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("version", "params", "size"),
    [(2, PART_VERSION_2, 2_789_806), (3, PART_VERSION_3 | {"dropout": 0}, 2_770_278)],
)
def test_later_versions_are_recognised_and_have_weavers_size(version, params, size):
    peer = weaver_part(17, 10, version=version)
    net = from_weaver(peer.state_dict(), "full")[-1]
    assert net.architecture_ == ParTClassifier(**params)._architecture()
    assert [sum(x.numel() for x in m.parameters()) for m in (peer, net.module_)] == [size, size]


def test_stochastic_depth_skips_each_branch_for_its_share_of_whole_jets():
    torch.manual_seed(0)
    style, n_jets = BlockStyle("swiglu", False, stochastic_depth=0.25), 4000
    block, packing = ParticleBlock(8, 2, 0, style, 1), Packing.from_counts(torch.full([n_jets], 3))
    x = torch.randn(3, 8).repeat(n_jets, 1)
    outcomes, counts = torch.unique(
        (block(x, packing, None, None) - x).view(n_jets, -1).abs().sum(1).round(decimals=3),
        return_counts=True,
    )
    assert outcomes[0] == 0
    np.testing.assert_allclose(
        counts.sort().values / n_jets, np.array([1, 3, 3, 9]) / 16, atol=0.02
    )
    # What is kept is scaled up, so that a branch keeps its mean.
    torch.nn.init.zeros_(block.attention.output.weight)
    trained, plain = (block.train(mode)(x, packing, None, None) - x for mode in (True, False))
    assert (trained.abs().sum() / plain.abs().sum()).item() == pytest.approx(1, abs=0.03)


def test_without_the_encoder_it_is_an_error_not_the_plain_transformer(X, y):
    with pytest.raises(ValueError, match="Add PairwiseInteractionEncoder.*pair_channels=None"):
        make_pipeline(JetConstituentFeaturizer(), ParTClassifier()).fit(X, y)


def test_other_pair_features_than_in_fit_are_refused(X, y):
    tagger = make_tagger("part").fit(X, y)
    jets = PairwiseInteractionEncoder(["ln_z", "ln_kt", "ln_delta", "ln_m2"]).transform(
        tagger[0].transform(X)
    )
    with pytest.raises(ValueError, match="pair features .* was trained on"):
        tagger[-1].predict(jets)


def test_attention_maps_are_the_softmax_of_weavers_logits(X):
    torch.manual_seed(0)
    peer = randomize(weaver_part(**SMALL)).eval()
    tagger = from_weaver(peer.state_dict(), "kin", head_activation="relu")
    jets = tagger[:-1].transform(truncated(X, [9, 0, 1]))
    maps = tagger[-1].attention_maps(jets)
    assert [m.particles.shape for m in maps] == [(2, 3, n, n) for n in (9, 0, 1)]
    assert [m.class_token.shape for m in maps] == [(2, 3, n + 1) for n in (9, 0, 1)]
    np.testing.assert_allclose(maps[0].class_token.sum(-1), 1, 1e-6)
    features, p4, mask = (x.double() for x in padded_arguments(peer, jets[:1], 9))
    with torch.no_grad():
        block = peer.double().blocks[0]
        qkv = block.attn.in_proj(block.pre_attn_norm(peer.embed(features)))
        q, k, _ = qkv.view(9, 3, 3, 8).permute(1, 2, 0, 3)
        expected = (q @ k.mT / 8**0.5 + peer.pair_embed(p4, mask=mask)[0]).softmax(-1)
    np.testing.assert_allclose(maps[0].particles[0], expected, atol=1e-5)


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(p):
    torch.manual_seed(0)
    layer = Dropout(p)
    first, second = layer(torch.ones(250_001, 4)), layer(torch.ones(250_001, 4))
    np.testing.assert_allclose((first == 0).float().mean(0), p, atol=0.004)
    assert first.mean() == pytest.approx(1, abs=0.004)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(p * p, abs=0.002)
    assert (layer.eval()(torch.ones(9)) == 1).all()
