"""ParticleNeXt against weaver-core's."""

import awkward as ak
import pytest
import torch

from benchmarks.peers import padded_arguments, weaver_particlenext
from skjet import JetConstituentFeaturizer, PairwiseInteractionEncoder, ParticleNeXtClassifier
from skjet.nn import Packing
from skjet.nn.neighborhoods import Neighborhoods, by_distance, nearest
from tests.helpers import batch_of, count_parameters, module_of, randomize, truncated

RENAMED = {
    "backbone.embedding": "node_encode",
    "backbone.edge_embedding": "edge_encode",
    "backbone.blocks": "layers",
    "backbone.output_norm": "post.0",
    "backbone.pooling": "sa",
    "hidden.0": "fc.0",
    "output.": "fc.1.",
    "shrink": "node_encode",
    "first": "edge_mlp.2",
    "hidden_norm": "edge_mlp.3",
    "second": "edge_mlp.5",
    "_gate.0": "_se.fc.0",
    "_gate.1": "_se.fc.2",
    "update": "node_mlp",
    "shortcut": "shortcut.0",
    "gain": "gamma",
    **{f"attention_norms.{i}": f"sa.{i}.0" for i in range(4)},
    **{f"attentions.{i}": f"sa.{i}.2" for i in range(4)},
}
PARTS = {"own_norm": slice(32), "other_norm": slice(32, 64), "edge_norm": slice(64, None)}


def theirs(tensors, name):
    """What ``name`` is among weaver-core's tensors, which have one norm for ``PARTS``."""
    part = next((where for key, where in PARTS.items() if key in name), slice(None))
    for ours, other in (RENAMED | dict.fromkeys(PARTS, "edge_mlp.0")).items():
        name = name.replace(ours, other)
    return tensors[name][part] if tensors[name].ndim else tensors[name]


def twins():
    torch.manual_seed(0)
    peer = randomize(weaver_particlenext(fc_params=[(256, 0)], init_scale=0.7))
    classifier = ParticleNeXtClassifier(dropout=0)
    module, state = module_of(classifier), peer.state_dict()
    module.load_state_dict({n: theirs(state, n).view_as(x) for n, x in module.state_dict().items()})
    return classifier, module, peer


def inputs(classifier, peer, particles, length):
    """In float64 and exactly massless, since weaver-core's self-pairs read the rounding of m²."""
    jets = PairwiseInteractionEncoder().transform(JetConstituentFeaturizer().transform(particles))
    batch = batch_of(classifier, jets).double()
    points, features, p4, mask = (x.double() for x in padded_arguments(peer, jets, length))
    p4[:, 3] = p4[:, :3].norm(dim=1)
    batch.collections["constituents"].tensors["E"] = p4[:, 3][mask[:, 0] > 0]
    return batch, (points, features, p4, mask)


def test_it_has_weavers_number_of_parameters():
    ours, peer = module_of(ParticleNeXtClassifier()), weaver_particlenext()
    assert count_parameters(ours) == count_parameters(peer) == 551_496


@pytest.mark.parametrize(
    ("training", "counts"),
    [(False, [1, 2, 5, 17, 32, 40]), (True, [34] * 3)],
    ids=["eval", "train"],
)
def test_outputs_and_gradients_equal_weavers(X, training, counts):
    """Its norms count padding, so the batch for training has none."""
    classifier, module, peer = twins()
    particles = truncated(X[ak.num(X.constituents) >= 40], counts)
    batch, arguments = inputs(classifier, peer, particles, max(counts))
    before = {name: x.clone() for name, x in module.double().named_buffers()}
    found, expected = module.train(training)(batch), peer.double().train(training)(*arguments)
    assert expected.std(0).min() > 1e-3
    torch.testing.assert_close(found, expected, atol=1e-9, rtol=1e-8)
    for logits in (found, expected):
        logits.square().sum().backward()
    gradients, state = {name: x.grad for name, x in peer.named_parameters()}, peer.state_dict()
    for name, x in module.named_parameters():
        torch.testing.assert_close(x.grad, theirs(gradients, name).view_as(x), atol=1e-8, rtol=1e-6)
    for name, x in module.named_buffers():
        if training and name.endswith("running_mean"):  # ours take the first batch whole
            torch.testing.assert_close(0.9 * before[name] + 0.1 * x, theirs(state, name))


@torch.no_grad()
def test_float32_probabilities_stay_near_weavers_float64(X):
    classifier, module, peer = twins()
    particles = truncated(X, [3, 20, 50, 50])
    batch, arguments = inputs(classifier, peer, particles, 50)
    fields = batch.collections["constituents"].tensors
    fields |= {name: x.float() for name, x in fields.items()}
    expected = peer.double().eval()(*arguments).softmax(1)
    torch.testing.assert_close(
        module.eval()(batch).softmax(1).double(), expected, atol=1e-4, rtol=0
    )


def test_neighbours_at_equal_distances_keep_the_particles_order():
    points = torch.tensor([[0.0, 0], [0, 2], [1, 0], [0, -1], [-1, 0], [0, 0]])
    graph = nearest(points, Packing.from_counts(torch.tensor([6])), 8)
    for columns in (range(8), [0, 7, 6, 5, 4, 3, 2, 1]):
        found = by_distance(Neighborhoods(*(x[:, columns] for x in graph)), points)
        assert found.rows[0].tolist() == [0, 5, 2, 3, 4, 1, 0, 0]
        assert found.rows[5].tolist() == [5, 0, 2, 3, 4, 1, 5, 5]
        assert found.present[0].tolist() == [True] * 6 + [False] * 2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"k": 1}, "largest k"),
        ({"heads": 3}, "multiple of heads"),
        ({"width": 30}, "pooling_heads"),
    ],
)
def test_sizes_that_cannot_work_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        module_of(ParticleNeXtClassifier(**params))


def test_the_encoder_is_needed_just_for_pair_features(X, y):
    jets = JetConstituentFeaturizer(max_particles=8).transform(X)
    net = ParticleNeXtClassifier((2, 4), 8, 1, message_width=16, head=(), max_epochs=1)
    with pytest.raises(ValueError, match="PairwiseInteractionEncoder.*pair_features=False"):
        net.fit(jets, y)
    assert net.set_params(pair_features=False).fit(jets, y).decision_function(jets).std() > 0
