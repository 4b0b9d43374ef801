"""What a checkpoint does not tell is detected, stated or settled by known outputs."""

import numpy as np
import pytest
import torch

from benchmarks.peers import PARTICLENET_LITE, padded_arguments, weaver_part, weaver_particlenet
from skjet import JetConstituentFeaturizer
from skjet.pretrained import from_weaver
from tests.helpers import data_file, randomize, truncated
from tests.pretrained.test_from_weaver import FIXTURES, SMALL, in_float64

DEV_BRANCH = FIXTURES / "part_dev_branch_state.pt"
DEV_OUTPUTS = np.loadtxt(FIXTURES / "part_dev_branch_probabilities.txt")


def sharpened(peer):
    """Random weights whose outputs differ from jet to jet, as trained ones do."""
    with torch.no_grad():
        randomize(peer).eval().fc[-1].weight *= 5
    return peer


def outputs(peer, X):
    arguments = padded_arguments(peer, JetConstituentFeaturizer().transform(X))
    with torch.no_grad():
        return in_float64(peer)(*(x.double() for x in arguments)).softmax(1).numpy()


def test_the_development_branch_is_recognised(X):
    found = from_weaver(DEV_BRANCH, "kin").predict_proba(X[:8])
    np.testing.assert_allclose(found, DEV_OUTPUTS, atol=1e-5)


def test_without_its_module_list_a_checkpoint_needs_arguments_or_a_check(X):
    state = dict(torch.load(DEV_BRANCH, weights_only=True))
    with pytest.raises(ValueError, match="Pass use_pre_activation_pair"):
        from_weaver(state, "kin")
    with pytest.raises(ValueError, match="Pass interleaved_heads"):
        from_weaver(state, "kin", use_pre_activation_pair=True)
    for arguments in (
        {"use_pre_activation_pair": True, "interleaved_heads": True},
        {"check": (X[:8], DEV_OUTPUTS)},
    ):
        found = from_weaver(state, "kin", **arguments).predict_proba(X[:8])
        np.testing.assert_allclose(found, DEV_OUTPUTS, atol=1e-5)


def test_a_check_overrules_misleading_traces_but_not_an_argument(X):
    state, check = torch.load(DEV_BRANCH, weights_only=True), (X[:8], DEV_OUTPUTS)
    state._metadata |= {"mod.blocks.0.attn.q_norm": {}, "mod.embed.conv_embed": {}}
    found = from_weaver(state, "kin", check=check).predict_proba(X[:8])
    np.testing.assert_allclose(found, DEV_OUTPUTS, atol=1e-5)
    with pytest.raises(ValueError, match="misses the outputs"):
        from_weaver(state, "kin", check=check, interleaved_heads=False)


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_the_heads_activation_is_never_guessed(X, activation):
    peer = sharpened(weaver_part(7, 3, fc_params=[(8, 0.1, activation)], **SMALL))
    expected, classes = outputs(peer, X[:24]), ["top", "QCD", "W"]
    with pytest.raises(ValueError, match="Pass head_activation"):
        from_weaver(peer.state_dict(), "kin")
    for arguments in ({"head_activation": activation}, {"check": (X[:4], expected[:4])}):
        found = from_weaver(peer.state_dict(), "kin", classes, **arguments).predict_proba(X[:24])
        np.testing.assert_allclose(found, expected[:, [1, 2, 0]], atol=1e-5)


def test_without_scales_and_pairs_the_number_of_heads_is_never_guessed(X):
    peer = sharpened(weaver_part(version=3, pair_embed_dims=None, **SMALL))
    with pytest.raises(ValueError, match="Pass num_heads"):
        from_weaver(peer.state_dict(), "kin")
    assert from_weaver(peer.state_dict(), "kin", check=(X[:8], outputs(peer, X[:8])))[-1].heads == 2


def test_the_neighbours_are_found_or_announced(X):
    blocks = [(10, widths) for _, widths in PARTICLENET_LITE["conv_params"]]
    peer = sharpened(weaver_particlenet(conv_params=blocks))
    state = peer.state_dict()
    assert from_weaver(state, "kin", check=(X[:8], outputs(peer, X[:8])))[-1].k == 10
    with pytest.warns(UserWarning, match="paper's k=7"):
        assumed, empty = from_weaver(state, "kin"), truncated(X, [0, 0])
    with pytest.raises(ValueError, match="cannot tell"):
        from_weaver(state, "kin", check=(empty, assumed.predict_proba(empty)))


def test_the_published_particlenet_passes_a_check_in_float32(X):
    path = data_file("public/ParticleNet_kin.pt")
    peer = torch.nn.ModuleDict({"mod": weaver_particlenet(7, 10)}).eval()
    peer.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    arguments = padded_arguments(peer.mod, JetConstituentFeaturizer().transform(X[:6]))
    with torch.no_grad():
        assert from_weaver(path, "kin", check=(X[:6], peer.mod(*arguments).softmax(1)))[-1].k == 16


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "relu"},
        {"cls_block_params": {"activation": "relu"}},
        {"remove_self_pair": True},
        {"block_ids_with_attn_mask": []},
        {"pair_input_type": "xyzt", "pair_input_dim": 4},
    ],
    ids=str,
)
def test_a_check_refuses_options_that_leave_no_trace(X, options):
    peer, jets = sharpened(weaver_part(**SMALL | options)), truncated(X, range(2, 18))
    with torch.no_grad():
        peer.pair_embed.embed[-2].weight *= 20
        peer.pair_embed.embed[-2].bias += 3
    with pytest.raises(ValueError, match="misses the outputs"):
        from_weaver(peer.state_dict(), "kin", check=(jets, outputs(peer, jets)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda X: {"check": (X, DEV_OUTPUTS[:, ::-1])}, "misses the outputs"),
        (lambda X: {"check": (X, DEV_OUTPUTS), "max_particles": 10}, "misses the outputs"),
        (lambda X: {"check": (X, np.log(DEV_OUTPUTS))}, "softmax"),
        (lambda X: {"check": (X, DEV_OUTPUTS[:, 0])}, "3 probabilities for each"),
        (lambda X: {"check": (X[:0], DEV_OUTPUTS[:0])}, "at least one jet"),
        (lambda X: {"check": (X, DEV_OUTPUTS), "check_tolerance": 1}, "check_tolerance"),
        (lambda X: {"interleaved_heads": "no"}, "interleaved_heads must be"),
    ],
)
def test_bad_checks_and_settings_are_refused(X, arguments, message):
    with pytest.raises(ValueError, match=message):
        from_weaver(DEV_BRANCH, "kin", **arguments(X[:8]))
