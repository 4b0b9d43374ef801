"""What only the CPU routes have: their dropout masks, and their GELU."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import skjet
from skjet.nn import BatchNorm, ops
from skjet.nn.ops.cpu import attention, launch, tiled
from skjet.nn.packing import Packing
from tests.helpers import batch_of, module_of, randomize, truncated

pytestmark = pytest.mark.usefixtures("threads")


def assert_all_close(found, expected, tolerance):
    for a, b in zip(found, expected, strict=True):
        # A norm, since rounding can flip a single ReLU among a million.
        assert (a - b).double().norm() <= tolerance * (b.double().norm() + 0.1)


def train_then_infer(module, *arguments):
    output = module(*arguments)
    (output * torch.arange(output.numel()).sin().view_as(output)).sum().backward()
    with torch.no_grad():
        inferred = module.eval()(*arguments)
    grads = [torch.zeros_like(x) if x.grad is None else x.grad for x in module.parameters()]
    return [output, inferred, *grads, *module.buffers()]


@pytest.mark.parametrize(
    "params",
    [
        {"width": 16, "heads": 2},
        {"width": 18, "heads": 3, "pair_activation": False},
        {"pair_channels": None},
        {"width": 24, "heads": 3, "feed_forward": "swiglu", "normformer": False, "norm": "rms"},
        {"width": 16, "heads": 2, "feed_forward": "swiglu", "bias": False, "head": 8},
        {"width": 16, "heads": 2, "normformer": False, "bias": False},
    ],
)
def test_particle_transformer(X, params, monkeypatch):
    classifier = skjet.ParTClassifier(depth=2, dropout=0, **params)
    fast = randomize(module_of(classifier))
    jets = skjet.JetConstituentFeaturizer().transform(truncated(X, [0, 1, 2, 0, *[128] * 6]))
    batch = batch_of(classifier, skjet.PairwiseInteractionEncoder().transform(jets))
    expected = train_then_infer(copy.deepcopy(fast).double(), batch.double())
    monkeypatch.setattr(attention, "_PARTICLES_PER_PIECE", 100)
    monkeypatch.setattr(attention, "_MAX_SPREAD_VALUES", 0 if "head" in params else 1 << 22)
    monkeypatch.setattr(launch, "_VALUES_PER_THREAD", 100)
    assert_all_close(train_then_infer(fast, batch), expected, 1e-3)


def test_lgatr_slim(X, monkeypatch):
    classifier = skjet.LGATrSlimClassifier(depth=2)
    fast = module_of(classifier)
    batch = batch_of(
        classifier, skjet.JetConstituentFeaturizer().transform(truncated(X, [0, 1, 99]))
    )
    expected = train_then_infer(copy.deepcopy(fast).double(), batch.double())
    monkeypatch.setattr(launch, "_VALUES_PER_THREAD", 100)
    assert_all_close(train_then_infer(fast, batch), expected, 1e-3)


def test_bfloat16_rounds_the_products_of_the_backward_pass_too():
    x, weight, grad = torch.randn(40, 30), torch.randn(20, 30), torch.randn(40, 20)
    with torch.autocast("cpu", torch.bfloat16):
        output = ops.linear(x.requires_grad_(), weight.requires_grad_())
    found = output, *torch.autograd.grad(output, [x, weight], grad)
    for a, exact in zip(found, [x @ weight.T, grad @ weight, grad.T @ x], strict=True):
        assert 1e-4 < (a - exact).norm() / exact.norm() < 1e-2


def test_layers_that_share_a_bias_can_be_differentiated_apart():
    packing = Packing.from_counts(torch.tensor([5, 20]))
    qkv, values = torch.randn(25, 3, 2, 4), torch.randn(packing.n_pairs, 2)

    def gradients(qkv, values):
        bias = ops.PairBias(values.requires_grad_(), packing)
        a, b, c = (ops.attention(qkv * n, packing, bias).square().sum() for n in (1, 2, 3))
        return [torch.autograd.grad(x, values, retain_graph=True)[0] for x in (c, a, a + c, b, c)]

    expected = gradients(qkv.double(), values.double())
    assert_all_close(gradients(qkv, values), expected, 1e-5)


def with_gradients(function, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    torch.manual_seed(1)
    output = function(*inputs)
    return [
        output,
        *torch.autograd.grad(output, inputs, torch.arange(output.numel()).sin().view_as(output)),
    ]


@pytest.mark.parametrize("n", [16, 101])  # one block of queries, and two
def test_attention_with_dropout(n):
    heads, p = 2, 0.3
    packing = Packing.from_counts(torch.tensor([n, n]))
    qkv, bias = torch.randn(2 * n, 3, heads, n), torch.randn(packing.n_pairs, heads)

    def fast(qkv, bias):
        return ops.attention(qkv, packing, ops.PairBias(bias, packing), p).view(2, n, heads, n)

    # With one-hot values and equal logits, the output is the mask.
    probe = torch.zeros_like(qkv)
    probe[:, 2] = torch.eye(n).repeat(2, 1)[:, None]
    mask = with_gradients(fast, [probe, 0 * bias])[0].detach() * n
    assert (mask == 0).float().mean() == pytest.approx(p, abs=0.06)
    assert mask.max() == pytest.approx(1 / (1 - p))
    for axis in range(4):  # jets, queries, heads and keys all have masks of their own
        both = (mask == 0) & (mask.roll(1, axis) == 0)
        assert both.float().mean() == pytest.approx(p * p, abs=0.04)

    def plain(qkv, bias):
        q, k, v = qkv.unflatten(0, (2, n)).unbind(2)
        logits = torch.einsum("bihd,bjhd->bihj", q, k) / n**0.5
        logits = logits + ops.pair_matrices(bias, packing, 0)[0].transpose(2, 3)
        return torch.einsum("bihj,bjhd->bihd", logits.softmax(3) * mask, v)

    assert_all_close(with_gradients(fast, [qkv, bias]), with_gradients(plain, [qkv, bias]), 1e-5)


@pytest.mark.parametrize("first_only", [False, True])
def test_attention_with_wide_heads_and_jets_of_several_blocks(first_only):
    packing = Packing.from_counts(torch.tensor([0, 1, 17, 200, 96, 0]))
    inputs = [torch.randn(packing.n_particles, 3, 2, 70), torch.randn(packing.n_pairs, 2)]

    def attend(qkv, bias):
        return ops.attention(qkv, packing, ops.PairBias(bias, packing), first_only=first_only)

    expected = with_gradients(attend, [x.double() for x in inputs])
    assert_all_close(with_gradients(attend, inputs), expected, 1e-5)


@pytest.mark.parametrize("name", ["feed_forward", "gated_feed_forward", "add_branch"])
def test_fused_dropout_equals_the_reference_with_the_same_mask(name):
    """The same seed draws the same mask in every kernel. These rows are enough for two threads."""
    expand, gate, contract = nn.Linear(21, 84), nn.Linear(21, 84), nn.Linear(84, 21)
    norm = randomize(nn.LayerNorm(21 if name == "add_branch" else 84))
    scale = torch.randn(21, requires_grad=True)
    leaves = [scale, *nn.ModuleList([expand, gate, contract, norm]).parameters()]

    def results(operation):
        torch.manual_seed(1)
        x = (4 * torch.randn(3200, 21)).requires_grad_()
        output = {
            "feed_forward": lambda: operation(x, expand, norm, contract, 0.2),
            "gated_feed_forward": lambda: operation(x, gate, expand, norm, contract, 0.2),
            "add_branch": lambda: operation(x, x.sin(), norm, 0.2, scale),
        }[name]()
        grad = torch.randn_like(output)
        return output, *torch.autograd.grad(output, [x, *leaves], grad, materialize_grads=True)

    operation = getattr(ops, name)
    assert_all_close(results(operation), results(operation.__wrapped__), 1e-5)


def test_gelu_over_its_whole_range():
    x = torch.cat([torch.linspace(-12, 12, 3198), torch.tensor([-1e30, 1e30])]).view(-1, 32)
    exact = x.double().requires_grad_()
    expected = F.gelu(exact)
    identity = BatchNorm(32).eval()
    identity.eps = 0
    stack, given = ops.Stack([], [identity], ["gelu"]), x.clamp(-1e10, 1e10).requires_grad_()
    found = tiled.run(stack, given)
    slopes = [torch.autograd.grad(y.sum(), x)[0] for y, x in ((found, given), (expected, exact))]
    np.testing.assert_allclose(
        found.detach(), expected.detach().clamp(max=1e10), atol=1e-6, rtol=1e-6
    )
    np.testing.assert_allclose(*slopes, atol=1e-6)
    assert tiled.run(stack, x * torch.nan).isnan().all()
