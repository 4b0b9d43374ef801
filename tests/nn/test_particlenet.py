import pytest
import torch

from benchmarks.peers import PARTICLENET_LITE, padded_arguments, weaver_particlenet
from skjet import JetConstituentFeaturizer, ParticleNetClassifier
from skjet._weaver.particlenet import convert_particlenet
from skjet._weaver.tensors import Tensors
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
