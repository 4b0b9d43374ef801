"""PCT and ABCNet against their equations."""

import awkward as ak
import numpy as np
import pytest
import torch
from torch.nn import functional as F

import skjet
from skjet.nn.abcnet import ABCNet
from skjet.nn.pct import PointCloudTransformer
from tests.helpers import count_parameters, module_of, randomize
from tests.nn.per_jet import assert_equals_per_jet, layer, norm


def nearest(points, k):
    """Itself first, even if another particle has the same features."""
    return (torch.cdist(points, points) - torch.eye(len(points))).argsort(stable=True)[:, :k]


def pct(net, jet):
    x, points = jet["features"], jet["points"]
    for block in net.convolutions:
        others = x[nearest(points, net.k)]
        others = F.pad(others, (0, 0, 0, net.k - others.shape[1]))  # a missing one is zero
        edges = torch.cat([x[:, None].expand_as(others), others - x[:, None]], dim=2)
        for step in zip(block.linears, block.norms, strict=True):
            edges = layer(step, edges)
        x = points = edges.mean(1)
    stages = [x]
    for block in net.attentions:
        q, k, v = norm(block.qkv[1], x @ block.qkv[0].weight.T).split([3, 3, 12], dim=1)
        weights = (q @ k.T).softmax(1)
        x = x + layer(block.update, x - (weights / (1e-9 + weights.sum(0))).T @ v)
        stages.append(x)
    return layer(net.fusion, torch.cat(stages, dim=1)).mean(0)


def abcnet(net, jet):
    x, points, parts = jet["features"], jet["points"], []
    for block in net.blocks:
        differences, joined = x[:, None] - x[nearest(points, net.k)], [jet["features"]]
        for head in block.heads:
            u, y = layer(head.node, x), layer((head.edge, head.edge_norm), differences)
            s = norm(head.node_score[1], u @ head.node_score[0].weight.T)
            t = norm(head.edge_score[1], y @ head.edge_score[0].weight.T)
            attention = F.leaky_relu(s[:, None] + t, 0.2).softmax(1)
            joined.append(((attention * y).sum(1) + head.bias).relu())
            parts.append(y.max(1).values)
        parts.append(layer(block.first, torch.cat(joined, dim=1)))
        x = points = layer(block.second, parts[-1])
        parts.append(x)
    context = layer(net.jet_embedding[1], norm(net.jet_embedding[0], jet["jet_features"]))
    return layer(net.fusion, torch.cat([*parts, context.expand(len(x), -1)], dim=1)).mean(0)


def test_pct_equals_its_equations():
    torch.manual_seed(0)
    assert_equals_per_jet(randomize(PointCloudTransformer(5, 4, (16, 12), 2, 10)), pct)


def test_abcnet_equals_its_equations():
    torch.manual_seed(0)
    assert_equals_per_jet(randomize(ABCNet(5, 2, 4, (1, 2), (6, 7), 16)), abcnet)


def weights(*layers):
    """Of linear layers without biases, each with a batch norm."""
    return sum(before * after + 2 * after for before, after in layers)


def test_the_default_layers_are_the_authors():
    attention = [(64, 16), (64, 16), (64, 64), (64, 64)]
    layers = [(14, 128), (128, 128), (256, 64), (64, 64), *attention * 3, (256, 256), (256, 128)]
    assert count_parameters(module_of(skjet.PCTClassifier())) == weights(*layers) + 258

    first = [(7, 32), (32, 1)] * 2 + [(7 + 32, 128), (128, 128)]
    second = [(128, 64), (64, 1)] * 4 + [(7 + 128, 128), (128, 128)]
    rest = [(4 * 128 + 32 + 128, 128), (128, 128), (128, 256)]
    module = module_of(skjet.ABCNetClassifier())
    assert count_parameters(module) == weights(*first, *second, *rest) + 32 + 128 + 514
    assert [layers[-1].p for layers in module.hidden] == [0.1, 0.4]


def test_sizes_that_cannot_work_are_refused(X):
    with pytest.raises(ValueError, match="one number for each block"):
        module_of(skjet.ABCNetClassifier(heads=(1, 2, 2)))
    huge = ak.unflatten(ak.flatten(X.constituents)[:1030], np.array([1025, 5]))
    jets = skjet.JetConstituentFeaturizer(max_particles=None).transform(huge)
    with pytest.raises(ValueError, match="1025 particles; PCTClassifier's limit is 1024"):
        skjet.PCTClassifier(validation_fraction=None).fit(jets, [0, 1])
