"""Every backbone on two collections, of which any may be empty."""

from dataclasses import replace

import pytest
import torch
from onnxruntime import InferenceSession
from torch.nn import functional as F

from skjet.export._tracing import trace
from skjet.nn import JetBatch
from tests.nn.backbones import BACKBONES, RandomJets, make_backbone, padded_batch

RAGGED = {"pf": [6, 0, 9, 0, 1, 4], "sv": [2, 3, 0, 0, 1, 1]}
every_backbone = pytest.mark.parametrize("name", BACKBONES)


@every_backbone
@torch.no_grad()
def test_a_jet_is_encoded_alike_alone_in_a_batch_and_padded(name):
    backbone, jets = make_backbone(name).eval(), RandomJets(**RAGGED)
    together = backbone(jets.packed())
    assert together.jet.shape == (6, backbone.width)
    alone = [backbone(jets.packed([i])) for i in range(6)]
    batch = padded_batch(jets.masks, jets.fields, jets.per_jet)
    padded, close = backbone(batch), {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(torch.cat([one.jet for one in alone]), together.jet, **close)
    torch.testing.assert_close(padded.jet, together.jet, **close)
    if backbone.particle_width is not None:
        rows = together.particles
        assert rows.shape == (27, backbone.particle_width)
        torch.testing.assert_close(torch.cat([one.particles for one in alone]), rows, **close)
        present = batch.packing.masks[0].flatten()
        torch.testing.assert_close(padded.particles[present], rows, **close)


@pytest.mark.parametrize("name", [name for name in BACKBONES if name != "pcnn"])
@torch.no_grad()
def test_the_particles_rows_follow_the_particles(name):
    backbone, jets = make_backbone(name).double().eval(), RandomJets(pf=[5, 5], sv=[3, 3])
    before = backbone(jets.packed().double())
    backbone.keeps_particles = False
    torch.testing.assert_close(backbone(jets.packed().double()).jet, before.jet)
    backbone.keeps_particles = True
    jets.fields["sv"] = {key: x.flip(1) for key, x in jets.fields["sv"].items()}
    after = backbone(jets.packed().double()).particles.view(2, 8, -1)
    expected = before.particles.view(2, 8, -1)[:, [0, 1, 2, 3, 4, 7, 6, 5]]
    torch.testing.assert_close(after, expected)
    assert not torch.allclose(after[:, 5], after[:, 7])


@pytest.mark.parametrize("name", [name for name in BACKBONES if name != "efn"])
@torch.no_grad()
def test_a_collections_features_reach_just_the_jets_that_have_it(name):
    backbone, jets = make_backbone(name).eval(), RandomJets(**RAGGED)
    before = backbone(jets.packed()).jet
    jets.fields["sv"]["features"] += 1
    changed = (backbone(jets.packed()).jet != before).any(1)
    assert changed.tolist() == [n > 0 for n in RAGGED["sv"]]


@every_backbone
@pytest.mark.parametrize(
    ("pf", "sv"),
    [([3, 4], [0, 0]), ([3, 4], [0, 1]), ([0, 0], [2, 1]), ([0, 0], [0, 0]), ([1], [0])],
)
def test_training_on_a_nearly_empty_collection_gives_every_weight_a_finite_gradient(name, pf, sv):
    backbone = make_backbone(name)
    backbone(RandomJets(pf=pf, sv=sv).packed()).jet.square().sum().backward()
    for key, weight in backbone.named_parameters():
        # Distributed training waits for each one. L-GATr's last vectors are never read.
        assert (weight.grad is None and "vectors" in key) or weight.grad.isfinite().all(), key
    assert all(x.isfinite().all() for x in backbone.buffers())


def test_an_absent_collection_leaves_its_norms_statistics_alone():
    backbone = make_backbone("particlenet")
    before = [x.clone() for x in backbone.embedding[1].buffers()]
    backbone(RandomJets(pf=[3, 4], sv=[0, 0]).packed())
    torch.testing.assert_close(list(backbone.embedding[1].buffers()), before, atol=0, rtol=0)


@pytest.mark.parametrize("name", [name for name in BACKBONES if name != "efn"])
def test_other_collections_than_it_was_built_for_are_refused(name):
    batch = RandomJets(**RAGGED).packed()
    swapped = dict(reversed(batch.collections.items()))
    with pytest.raises(ValueError, match=r"built for .*\['pf', 'sv'\], but .* \['sv', 'pf'\]"):
        make_backbone(name)(JetBatch(swapped, batch.per_jet, batch.pair_formulas))


@every_backbone
@pytest.mark.parametrize("training", [False, True])
def test_it_compiles_as_one_graph_for_batches_of_any_size(name, training):
    backbone, graphs = make_backbone(name).train(training), []

    def record(graph, _):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    compiled = torch.compile(backbone, backend=record, fullgraph=True, dynamic=True)
    for counts in (RAGGED, {"pf": [7, 8, 0, 9, 2, 5, 3], "sv": [3, 1, 2, 0, 3, 1, 2]}):
        jets = RandomJets(**counts)
        found = compiled(jets.packed(compiled=True)).jet
        torch.testing.assert_close(found, backbone(jets.packed()).jet, atol=1e-3, rtol=1e-3)
    assert len(graphs) == 1


@torch.no_grad()
def test_gn2_equals_torchs_own_transformer_jet_by_jet():
    net, jets = make_backbone("gn2").double().eval(), RandomJets(pf=[4, 1, 6], sv=[2, 0, 1])
    layers = []
    for block in net.blocks:
        layer = torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, norm_first=True).double()
        layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = (
            block.attention.qkv.parameters()
        )
        for theirs, ours in [
            (layer.self_attn.out_proj, block.attention.output),
            (layer.norm1, block.attention_norm),
            (layer.norm2, block.feed_forward_norm),
            *zip([layer.linear1, layer.linear2], block.feed_forward, strict=True),
        ]:
            theirs.load_state_dict(ours.state_dict())
        layers.append(layer)
    found = net(jets.packed().double()).jet
    for i, context in enumerate(net.jet_norm(jets.per_jet["jet_features"].double())):
        tracks = []
        for (hidden, last), (name, mask) in zip(net.embedding, jets.masks.items(), strict=True):
            x = jets.fields[name]["features"][i, mask[i]].double()
            x = torch.cat([x, context.expand(len(x), -1)], dim=1)
            tracks.append(last(F.linear(x, hidden.weight, hidden.bias).relu()))
        x = net.projection(net.output_norm(torch.nn.Sequential(*layers)(torch.cat(tracks))))
        torch.testing.assert_close(found[i], net.gate(x)[:, 0].softmax(0) @ x)


class Flat(torch.nn.Module):
    """A backbone on the masks, fields and jet features of :func:`feeds_of`."""

    def __init__(self, backbone, names):
        super().__init__()
        self.backbone, self.names = backbone, names

    def forward(self, inputs):
        fields = {"pf": {}, "sv": {}, "jet": {}}
        for name, x in zip(self.names, inputs, strict=True):
            collection, _, key = name.partition("_")
            fields[collection][key] = x
        masks = {name: fields[name].pop("mask") for name in ("pf", "sv")}
        batch = padded_batch(masks, fields, {"jet_features": fields["jet"]["features"]})
        return self.backbone(batch).jet


def feeds_of(jets):
    return {"jet_features": jets.per_jet["jet_features"].numpy()} | {
        f"{name}_{key}": x.contiguous().numpy()
        for name, mask in jets.masks.items()
        for key, x in (jets.fields[name] | {"mask": mask}).items()
    }


@pytest.mark.parametrize("name", ["particlenet", "part", "lorentznet", "gn2"])
@torch.no_grad()
def test_an_onnx_graph_serves_other_sizes_and_an_absent_collection(name):
    backbone, feeds = make_backbone(name).eval(), feeds_of(RandomJets(**RAGGED))
    axes = {n: {0: "jets"} | ({} if n == "jet_features" else {1: n[:2]}) for n in feeds}
    session = InferenceSession(
        trace(Flat(backbone, list(feeds)), feeds, axes, ["jet"], 18).SerializeToString()
    )
    for counts in ({"pf": [12, 0, 3], "sv": [1, 5, 0]}, {"pf": [2], "sv": [0]}):
        jets = RandomJets(**counts)
        found = torch.from_numpy(session.run(None, feeds_of(jets))[0])
        torch.testing.assert_close(found, backbone(jets.packed()).jet, atol=1e-4, rtol=1e-4)


def test_gradients_reach_the_momenta_through_the_pair_features():
    backbone, batch = make_backbone("part"), RandomJets(pf=[5, 3], sv=[1, 0]).packed()

    def loss(batch, shift):
        tracks = batch.collections["pf"]
        moved = replace(tracks, tensors=tracks.tensors | {"px": tracks["px"] + shift})
        return backbone(replace(batch, collections=batch.collections | {"pf": moved})).jet[0, 0]

    shift = torch.zeros(8, requires_grad=True)
    (found,) = torch.autograd.grad(loss(batch, shift), shift)
    backbone.double()
    steps = 1e-6 * torch.eye(8, dtype=torch.float64)
    expected = torch.stack([loss(batch.double(), s) - loss(batch.double(), -s) for s in steps])
    torch.testing.assert_close(found.double(), expected.detach() / 2e-6, rtol=1e-2, atol=1e-6)
    assert found.abs().max() > 1e-4
