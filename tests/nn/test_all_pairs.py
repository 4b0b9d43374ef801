"""The networks on all edges, against their equations and pelican-lite."""

import copy

import pytest
import torch
from pelican.nets import PELICAN
from torch.func import functional_call
from torch.nn import functional as F

import skjet
from skjet.nn.ops.cpu import launch
from skjet.nn.ops.reference.edge_mixing import EPS
from skjet.physics import P4
from tests.helpers import batch_of, module_of, randomize, truncated
from tests.nn.backbones import RandomJets

COUNTS = [5, 0, 1, 9]
METRIC = torch.tensor([-1.0, -1, -1, 1], dtype=torch.float64)
LORENTZNET_BEAMS = torch.tensor([[0, 0, 1, 2**0.5], [0, 0, -1, 2**0.5]], dtype=torch.float64)


def network_and_batch(classifier, X, n_features=7):
    torch.manual_seed(0)
    jets = truncated(X, COUNTS)
    jets = skjet.JetConstituentFeaturizer().transform(jets) if n_features else jets
    return randomize(module_of(classifier, n_features)).double(), batch_of(classifier, jets)


def assert_same_with_gradients(found, expected, module):
    torch.testing.assert_close(found, expected)
    weights = list(module.parameters())
    gradients = [torch.autograd.grad(x.sin().sum(), weights) for x in (found, expected)]
    torch.testing.assert_close(*gradients)
    assert all(x.any() for x in gradients[0])


def psi(x):
    return x.sign() * (x.abs() + 1).log()


def ordered_pairs(n):
    return (1 - torch.eye(n)).nonzero().T


def with_beams(batch):
    """Four-vectors, beam flags, the ends of all edges, and a matrix that averages over jets."""
    x = torch.cat([torch.cat([LORENTZNET_BEAMS, p]) for p in batch.p4().split(COUNTS)])
    is_beam = torch.cat([torch.arange(n + 2) < 2 for n in COUNTS]).double()[:, None]
    member = torch.block_diag(*(torch.ones(1, n + 2) for n in COUNTS)).double()
    i, j = (member.T @ member - torch.eye(len(x))).nonzero().T
    return x, is_beam, i, j, member / member.sum(1, keepdim=True)


def test_lorentznet_trains_as_with_a_batch_norm_on_its_edges(X):
    module, batch = network_and_batch(skjet.LorentzNetClassifier(6, 3, step=20.0), X, 0)
    net, twin = module.backbone, copy.deepcopy(module.backbone)
    x, is_beam, i, j, average = with_beams(batch)
    scalars = torch.cat([psi(x * x @ METRIC)[:, None], is_beam], 1)
    h = net.embedding(scalars)
    for block in net.blocks:
        invariants = psi(torch.stack([(x[i] - x[j]) ** 2, x[i] * x[j]], 1) @ METRIC)
        z = block.own(h[i]) + block.other(h[j]) + block.invariants(invariants)
        message = block.message(z).relu()
        message = message * block.gate(message).sigmoid()
        if block.pull:
            pulls = block.pull[1](block.pull[0](message).relu()) * (x[i] - x[j])
            x = x.index_add(0, i, 20 * pulls / i.bincount()[i, None])
        h = h + block.update(torch.cat([h, (0 * h).index_add(0, i, message), scalars], 1))
    found, expected = twin(batch.double()).jet, average @ h
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(twin.state_dict(), net.state_dict())
    torch.testing.assert_close(
        torch.autograd.grad(found.sin().sum(), list(twin.parameters())),
        torch.autograd.grad(expected.sin().sum(), list(net.parameters())),
    )


def test_egnn_equals_the_papers_equations(X):
    module, batch = network_and_batch(skjet.EGNNClassifier(6, 3, step=20.0), X, 0)
    net = module.backbone
    x, is_beam, i, j, average = with_beams(batch)
    h = net.embedding(is_beam)
    for block in net.blocks:
        weight = torch.cat([block.own.weight, block.other.weight, block.invariants.weight], 1)
        distance = psi((x[i] - x[j]).square().sum(1, keepdim=True))
        z = F.linear(torch.cat([h[i], h[j], distance], 1), weight, block.own.bias)
        message = F.silu(block.message[-1](F.silu(z)))
        message = message * block.gate(message).sigmoid()
        if block.pull:
            pulls = block.pull[1](F.silu(block.pull[0](message))) * (x[i] - x[j])
            x = x.index_add(0, i, 20 * pulls / i.bincount()[i, None])
        inputs = torch.cat([h, (0 * h).index_add(0, i, message)], 1)
        h = h + block.update[-1](F.silu(block.update[0](inputs)))
    assert_same_with_gradients(net(batch.double()).jet, average @ h, net)


@pytest.mark.parametrize("beams", [False, True])
@torch.no_grad()
def test_egnn_has_the_symmetry_of_euclidean_space_just_without_beams(beams, X):
    module, batch = network_and_batch(skjet.EGNNClassifier(8, 3, reference_vectors=beams), X, 0)
    batch = batch.double()
    p4, before = batch.p4(), module.backbone(batch).jet

    def change(moved):
        batch.collections["constituents"].tensors |= dict(zip(P4, moved.T, strict=True))
        return (module.backbone(batch).jet - before).abs().max()

    rotation = torch.linalg.qr(torch.randn(4, 4, dtype=torch.float64)).Q
    for moved in (p4 @ rotation, -p4 * METRIC, p4 + 30 * rotation[0]):
        assert change(moved) > 1e-7 if beams else change(moved) < 1e-10
    boost = torch.block_diag(torch.eye(2), torch.tensor([[1.25, 0.75], [0.75, 1.25]]))
    assert change(p4 @ boost.double()) > 1e-4


def test_jedinet_equals_the_papers_equations_jet_by_jet(X):
    module, batch = network_and_batch(skjet.JEDINetClassifier(16, 6, 5), X)
    net, expected = module.backbone, []
    for x in batch["features"].double().split(COUNTS):
        i, j = ordered_pairs(len(x))
        weight = torch.cat([net.own.weight, net.other.weight], 1)
        effects = F.linear(torch.cat([x[i], x[j]], 1), weight, net.own.bias).relu()
        effects = net.message[1](net.message[0](effects).relu()).relu()
        inputs = torch.cat([x, x.new_zeros(len(x), 6).index_add(0, i, effects)], 1)
        weight = torch.cat([net.direct.weight, net.received.weight], 1)
        h = F.linear(inputs, weight, net.received.bias)
        for layer in net.update[1:]:
            h = F.linear(h.relu(), layer.weight, layer.bias)
        expected.append(h.relu().sum(0))
    assert_same_with_gradients(net(batch.double()).jet, torch.stack(expected), net)


def pelican_lite_weights(module):
    """The module's, in the order of pelican-lite's maps and as its unfactorised coefficients."""
    net = module.backbone

    def laid_out(maps):  # it holds (after, before, maps) in the shape (before, after, maps)
        return torch.stack(maps, -1).reshape(*maps[0].T.shape, -1)

    def mixing(layer):
        maps = torch.einsum("mi,oi->moi", layer.by_input[:, 0], layer.channels[0])
        maps = maps + torch.einsum("mo,oi->moi", layer.by_output[..., 0], layer.channels[1])
        return laid_out([maps[m] for m in (0, 1, 10, 2, 7, 12, 11, 4, 9, 3, 8, 5, 13, 6, 14)])

    (own, mean), (diagonal, diagonal_mean) = (
        layer.weight.chunk(2, 1) for layer in (net.own, net.on_diagonal)
    )
    trace, total = module.output.weight.chunk(2, 1)
    of_particles = [diagonal, own, net.other.weight, diagonal_mean, mean]
    weights = {
        "in_aggregator_rank1.coeffs_direct": laid_out(of_particles),
        "in_aggregator_rank2.coeffs_direct": mixing(net.embedding),
        "out_aggregator.coeffs_direct": laid_out([total, trace]),
    }
    for i, block in enumerate(net.blocks):
        weights |= dict(block.linear.named_parameters(f"blocks.{i}.mlp.0"))
        weights[f"blocks.{i}.mlp.2.weight"] = block.norm_weight
        weights[f"blocks.{i}.aggregator.coeffs_direct"] = mixing(block.mixing)
    return weights


def test_pelican_equals_the_pelican_lite_package(X):
    module, batch = network_and_batch(skjet.PELICANClassifier(12, 9, 3), X)
    peer = PELICAN(8, 9, 0, 0, 2, 3, 12, 0.75, map_multipliers=False)
    for block in peer.blocks:
        block.mlp[2].eps = EPS  # float32's, where torch's default follows the dtype
    beams = torch.tensor([[0.0, 0, 1, 1], [0, 0, -1, 1]])
    p4 = torch.cat([torch.cat([beams, p]) for p in batch.p4().split(COUNTS)])
    features = torch.cat([F.pad(x, (0, 0, 2, 0)) for x in batch["features"].split(COUNTS)])
    _, is_beam, _, _, average = with_beams(batch)
    edges = (average.T @ average).nonzero().T
    products = (p4[edges].prod(0) @ METRIC)[:, None]
    powers = 0.002 + module.backbone.root_powers**2
    embedded = products.sign() * ((1 + products.abs()) ** powers - 1) / powers
    inputs = edges, average.argmax(0), embedded, torch.cat([is_beam, 1 - is_beam, features], 1)
    expected = functional_call(peer, pelican_lite_weights(module), inputs, strict=True)
    expected = expected + module.output.bias
    assert_same_with_gradients(module(batch.double()), expected, module)
    torch.testing.assert_close(module.float()(batch).double(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["LorentzNet", "EGNN", "JEDINet", "PELICAN"])
def test_at_full_size_three_threads_of_the_cpu_routes_give_float64s_gradients(name, X, monkeypatch):
    """The threads' shares are run in turn, which needs no parallel kernels compiled."""
    shares = []

    def in_turn(kernel, arguments, threads):
        shares.append(threads)
        for thread in range(threads):
            launch._kernel(kernel)(thread, threads, arguments)

    monkeypatch.setattr(launch, "_launch", in_turn)
    monkeypatch.setattr(launch, "thread_count", lambda: 3)
    torch.manual_seed(0)
    classifier = getattr(skjet, f"{name}Classifier")()
    net = randomize(module_of(classifier)).backbone
    jets = skjet.JetConstituentFeaturizer().transform(truncated(X, [35, 0, 30, 1, 25, 30]))
    batch = batch_of(classifier, jets)

    def results(net, batch):
        encoding = net(batch).jet
        gradients = torch.autograd.grad(encoding.sin().sum(), list(net.parameters()))
        return encoding, torch.cat([x.flatten() for x in gradients])

    found, expected = results(net, batch), results(copy.deepcopy(net).double(), batch.double())
    assert 3 in shares
    for a, b, tolerance in zip(found, expected, (1e-5, 2e-3), strict=True):
        assert (a - b).norm() < tolerance * b.norm()


@pytest.mark.parametrize(
    ("name", "hidden_values"), [("LorentzNet", 72), ("JEDINet", 64), ("PELICAN", 5 * 60)]
)
def test_the_cpu_routes_keep_less_of_an_edge_than_its_hidden_values(name, hidden_values):
    """What is kept of one jet of 2n particles and of two of n differs by 2n² edges."""
    backbone = module_of(getattr(skjet, f"{name}Classifier")(), 5).backbone

    def kept(counts):
        tensors = {}
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: tensors.setdefault(x.data_ptr(), x), lambda x: x
        ):
            backbone(RandomJets(pf=counts).packed())
        return sum(x.numel() for x in tensors.values())

    assert 0 <= kept([40, 0]) - kept([20, 20]) < 2 * 20**2 * hidden_values
