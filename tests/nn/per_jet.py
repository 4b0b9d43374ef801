"""Holding a backbone to a statement of its equations for one jet."""

import torch

from tests.nn.backbones import RandomJets


def layer(sequence, x):
    """Linear, batch norm with its running statistics, and ReLU."""
    return norm(sequence[1], x @ sequence[0].weight.T).relu()


def norm(module, x):
    spread = (module.running_var + 1e-5).sqrt()
    return (x - module.running_mean) / spread * module.weight + module.bias


def assert_same_with_gradients(found, expected, weights, their_weights=None):
    torch.testing.assert_close(found, expected, atol=1e-9, rtol=1e-8)
    mix = torch.arange(found.numel()).sin().view_as(found).to(found)
    ours = torch.autograd.grad(found, weights, mix)
    theirs = torch.autograd.grad(expected, their_weights or weights, mix)
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a, b.reshape_as(a), atol=1e-8, rtol=1e-7)


def assert_equals_per_jet(backbone, encode_jet, counts=(9, 1, 2, 14, 4)):
    """``encode_jet(backbone, fields)`` gives the encoding of one jet, all in float64."""
    backbone, jets = backbone.double().eval(), RandomJets(pf=counts)
    expected = []
    for i, n in enumerate(counts):
        fields = {name: x[i, :n].double() for name, x in jets.fields["pf"].items()}
        fields["jet_features"] = jets.per_jet["jet_features"][i].double()
        expected.append(encode_jet(backbone, fields))
    found = backbone(jets.packed().double()).jet
    assert found.std(0).max() > 1e-3
    assert_same_with_gradients(found, torch.stack(expected), list(backbone.parameters()))
