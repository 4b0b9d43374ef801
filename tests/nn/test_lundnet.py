import copy

import pytest
import torch

import skjet
from skjet.nn.lundnet import LundNet
from tests.helpers import batch_of, count_parameters, inputs_for, randomize, truncated


def by_the_equations(net, trees):
    """A loop over nodes and edges. A batch norm sees those of all jets."""
    features, neighbors, sizes = [], [], []
    for tree in trees:
        tree, first = tree or [{"features": [0.0] * 5, "parent": -1}], len(features)
        for i, node in enumerate(tree):
            features.append(node["features"])
            linked = [j for j, x in enumerate(tree) if x["parent"] == i or node["parent"] == j]
            neighbors.append([first + j for j in linked])
        sizes.append(len(tree))
    x, outputs = net.input_norm(torch.tensor(features, dtype=torch.float64)), []
    for block in net.blocks:
        edges = [torch.cat([x[i], x[j] - x[i]]) for i, own in enumerate(neighbors) for j in own]
        h = torch.stack(edges)
        for linear, norm in zip(block.linears, block.norms, strict=True):
            h = norm(h @ linear.weight.T).relu()
        means = [own.sum(0) / max(len(own), 1) for own in h.split(list(map(len, neighbors)))]
        x = (torch.stack(means) + block.shortcut(x)).relu()
        outputs.append(x)
    linear, norm = net.fusion
    x = norm((torch.cat(outputs, dim=1) @ linear.weight.T + linear.bias).relu())
    return torch.stack([nodes.mean(0) for nodes in x.split(sizes)])


@pytest.mark.parametrize("training", [False, True])
def test_it_follows_its_equations(training, X):
    jets = skjet.LundTreeEncoder().transform(truncated(X, [0, 12, 1, 2, 3, 20, 0]))
    torch.manual_seed(0)
    net = randomize(LundNet(5, [[8, 8], [8, 8], [4, 16]], 6)).double().train(training)
    twin, weights = copy.deepcopy(net), torch.randn(7, 6, dtype=torch.float64)
    found = net(batch_of(skjet.LundNetClassifier(), jets).double()).jet
    expected = by_the_equations(twin, jets.lund.tolist())
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found, list(net.parameters()), weights),
        torch.autograd.grad(expected, list(twin.parameters()), weights),
    )


def test_it_has_the_authors_number_of_parameters(X):
    net = skjet.LundNetClassifier()
    _, spec = inputs_for(net, skjet.LundTreeEncoder().transform(X[:2]))
    assert count_parameters(net._build_module(spec, 2)) == 391_724
