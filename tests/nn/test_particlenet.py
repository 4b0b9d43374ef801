import pytest
import torch

from benchmarks.peers import PARTICLENET_LITE, padded_arguments, weaver_particlenet
from skjet import JetConstituentFeaturizer, ParticleNetClassifier
from skjet._weaver.particlenet import convert_particlenet
from skjet._weaver.tensors import Tensors
from skjet.nn import EdgeConv, Packing, ops
from skjet.physics import P4
from tests.helpers import batch_of, module_of, randomize, truncated


def twins(k, **options):
    torch.manual_seed(0)
    peer = randomize(weaver_particlenet(**options))
    tensors = Tensors(peer.state_dict())
    classifier = ParticleNetClassifier(k, **convert_particlenet(tensors))
    module = module_of(classifier)
    module.load_state_dict(tensors.moved)
    return classifier, module, peer


@pytest.mark.parametrize(
    ("k", "options"),
    [
        (16, {}),
        (7, PARTICLENET_LITE | {"use_fusion": True}),
        ((3, 9), {"conv_params": [(3, (8, 7)), (9, (16,))], "fc_params": [(8, 0), (4, 0)]}),
    ],
)
def test_probabilities_equal_weavers(X, device, k, options):
    classifier, module, peer = twins(k, **options)
    counts = [0, 1, 2, 6, 7, 8, 15, 16, 17, 18, *[128] * 10]
    jets = JetConstituentFeaturizer().transform(truncated(X, counts))
    with torch.no_grad():
        found = module.eval().to(device)(batch_of(classifier, jets, device)).softmax(1).cpu()
        expected = peer.eval()(*padded_arguments(peer, jets)).softmax(1)
    assert expected[:, 0].std() > 1e-3
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_training_gradients_equal_weavers_where_it_has_no_padding(X):
    classifier, module, peer = twins(7, **PARTICLENET_LITE | {"fc_params": [(16, 0)]})
    module.hidden[0][2].p = 0
    jets = JetConstituentFeaturizer(max_particles=12).transform(X[:8])
    module.double()(batch_of(classifier, jets).double()).square().sum().backward()
    peer.double()(*(x.double() for x in padded_arguments(peer, jets, 12))).square().sum().backward()
    expected = Tensors(peer.state_dict() | {n: x.grad for n, x in peer.named_parameters()})
    convert_particlenet(expected)
    for name, parameter in module.named_parameters():
        torch.testing.assert_close(parameter.grad, expected.moved[name])


def test_pair_features_join_each_edge_as_in_a_loop_over_edges():
    torch.manual_seed(0)
    block, packing = (
        randomize(EdgeConv(4, [4], 2)).double().eval(),
        Packing.from_counts(torch.tensor([2, 5])),
    )
    x, p4 = torch.randn(7, 4).double(), torch.randn(7, 4).double() + torch.tensor([0, 0, 0, 9])
    neighbors = ops.nearest_neighbors(x, packing, 3)
    formulas = {"ln_m2": None, "own": lambda a, b: a.px - 2 * b.px}
    edges = ops.neighbor_features(formulas, dict(zip(P4, p4.T, strict=True)), neighbors)

    def message(i, j):
        other, own = torch.zeros(4), torch.zeros(2).double()
        if j < 7:
            p = p4[i] + p4[j]
            other, own = (
                x[j],
                torch.stack([(p[3] ** 2 - p[:3] @ p[:3]).log(), p4[i, 0] - 2 * p4[j, 0]]),
            )
        row = torch.cat([x[i], other - x[i], block.edge_norm(own[None])[0]])
        return block.norms[0](block.linears[0](row[None]))[0].relu()

    expected = torch.stack([sum(message(i, j) for j in row) / 3 for i, row in enumerate(neighbors)])
    torch.testing.assert_close(block(x, neighbors, edges), (expected + x).relu())


def test_pair_features_without_the_encoder_are_refused(X, y):
    jets = JetConstituentFeaturizer().transform(X[:20])
    with pytest.raises(ValueError, match="Add PairwiseInteractionEncoder.*pair_features=False"):
        ParticleNetClassifier(pair_features=True).fit(jets, y[:20])
