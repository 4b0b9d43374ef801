"""What only the CPU routes have: their dropout masks, and their GELU."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import skjet
from skjet.nn import BatchNorm, ops
from skjet.nn.ops.cpu import attention, dense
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
    return [output, inferred, *(x.grad for x in module.parameters()), *module.buffers()]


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
    assert_all_close(train_then_infer(fast, batch), expected, 1e-3)


def with_gradients(function, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    torch.manual_seed(1)
    output = function(*inputs)
    return [
        output,
        *torch.autograd.grad(output, inputs, torch.arange(output.numel()).sin().view_as(output)),
    ]


def test_attention_with_dropout():
    n, heads, p = 16, 2, 0.3
    packing = Packing.from_counts(torch.tensor([n]))
    qkv, bias = torch.randn(n, 3, n, heads), torch.randn(packing.n_pairs, heads)

    def fast(qkv, bias):
        return attention.Attention.apply(qkv.flatten(1), bias, packing, heads, p).view(n, n, heads)

    # With one-hot values and equal logits, the output is the mask.
    probe = torch.zeros_like(qkv)
    probe[:, 2] = torch.eye(n)[..., None]
    mask = with_gradients(fast, [probe, 0 * bias])[0].detach() * n
    assert (mask == 0).float().mean() == pytest.approx(p, abs=0.06)
    assert mask.max() == pytest.approx(1 / (1 - p))

    def plain(qkv, bias):
        q, k, v = qkv.unbind(1)
        logits = torch.einsum("idh,jdh->ijh", q, k) + ops.pair_matrices(bias, packing, 0)[0][0]
        return torch.einsum("ijh,jdh->idh", logits.softmax(1) * mask, v)

    assert_all_close(with_gradients(fast, [qkv, bias]), with_gradients(plain, [qkv, bias]), 1e-5)


def test_gated_feed_forward_with_dropout():
    inputs = [30 * torch.randn(70, 64), torch.randn(70, 64), torch.randn(9, 64), torch.randn(9)]

    def fast(gates, values, weight, bias):
        return dense._GateDropoutLinear.apply(gates, values, 0.2, weight, bias)

    def plain(gates, values, weight, bias):
        return F.linear(ops.dropout(F.silu(gates) * values, 0.2), weight, bias)

    assert_all_close(with_gradients(fast, inputs), with_gradients(plain, inputs), 1e-5)


def test_feed_forward_with_dropout():
    inputs = [
        4 * torch.randn(70, 64),
        torch.randn(64),
        torch.randn(64),
        torch.randn(9, 64),
        torch.randn(9),
    ]

    def fast(x, *parameters):
        return dense._GeluDropoutNormLinear.apply(x, 1e-5, 0.2, *parameters)

    def plain(x, scale, shift, weight, bias):
        dropped = ops.dropout(F.gelu(x), 0.2)  # the same seed draws the same mask
        return F.linear(F.layer_norm(dropped, (64,), scale, shift), weight, bias)

    assert_all_close(with_gradients(fast, inputs), with_gradients(plain, inputs), 1e-5)


def test_gelu_over_its_whole_range():
    x = torch.cat([torch.linspace(-12, 12, 3198), torch.tensor([-1e30, 1e30])]).view(-1, 32)
    exact = x.double().requires_grad_()
    expected = F.gelu(exact)
    identity = BatchNorm(32).eval()
    identity.eps = 0
    stack, given = ops.Stack([], [identity], ["gelu"]), x.clamp(-1e10, 1e10).requires_grad_()
    found = ops.apply_stack(given, stack)
    slopes = [torch.autograd.grad(y.sum(), x)[0] for y, x in ((found, given), (expected, exact))]
    np.testing.assert_allclose(
        found.detach(), expected.detach().clamp(max=1e10), atol=1e-6, rtol=1e-6
    )
    np.testing.assert_allclose(*slopes, atol=1e-6)
    assert ops.apply_stack(x * torch.nan, stack).isnan().all()
