import itertools

import pytest
import torch

import skjet
from benchmarks.peers import lgatr_slim
from tests.helpers import batch_of, module_of, randomize, truncated


def lgatr_twin(module, heads):
    """The lgatr package's network with the module's weights."""
    backbone, state = module.backbone, {}

    def mix(target, layer, reorder=lambda weight: weight):
        state[f"{target}.weight_v"] = reorder(layer.vectors.weight)
        state.update(
            {f"{target}.linear_s.{n}": reorder(x) for n, x in layer.scalars.named_parameters()}
        )

    def heads_last(weight):
        return weight.unflatten(0, (3, heads, -1)).transpose(1, 2).flatten(0, 2)

    mix("linear_in", backbone.embedding)
    for i, block in enumerate(backbone.blocks):
        mix(f"blocks.{i}.attention.linear_in", block.qkv, heads_last)
        mix(f"blocks.{i}.attention.linear_out", block.attention_output)
        mix(f"blocks.{i}.mlp.layers.0.linear", block.gated)
        mix(f"blocks.{i}.mlp.layers.1", block.mlp_output)
        for name, norm in (("norm1", block.attention_norm), ("norm2", block.mlp_norm)):
            state |= {
                f"blocks.{i}.{name}.weight_v": norm.vectors,
                f"blocks.{i}.{name}.weight_s": norm.scalars,
            }
    state |= module.output.state_dict(prefix="linear_out.linear_s.")
    peer = lgatr_slim()
    peer.load_state_dict(state | {"linear_out.weight_v": peer.linear_out.weight_v})
    return peer


def test_lgatr_slim_equals_the_lgatr_package(X):
    torch.manual_seed(0)
    classifier = skjet.LGATrSlimClassifier()
    module = randomize(module_of(classifier))
    with torch.no_grad():
        for block in module.backbone.blocks:  # or attention would start out nearly uniform
            for weight in (*block.qkv.parameters(), *block.attention_output.parameters()):
                weight *= 10
    peer = lgatr_twin(module, 4).double()
    jets = skjet.JetConstituentFeaturizer().transform(truncated(X, [0, 1, 5, 128, 128]))
    batch = batch_of(classifier, jets)
    single = module(batch)
    found = module.double()(batch.double())
    packing, p4, scalars = module.backbone.tokens(batch.double())
    counts = packing.counts.tolist()
    expected = torch.stack(
        [
            peer(v[None, :, None, [3, 0, 1, 2]], s[None])[1][0, 0]
            for v, s in zip(p4.split(counts), scalars.split(counts), strict=True)
        ]
    )
    torch.testing.assert_close(found, expected, atol=1e-8, rtol=0)
    torch.testing.assert_close(single.double(), expected, atol=1e-3, rtol=0)
    for logits in (found, expected):
        logits.square().sum().backward()
    torch.testing.assert_close(
        module.backbone.embedding.vectors.weight.grad, peer.linear_in.weight_v.grad
    )


@torch.no_grad()
def test_lorentznet_equals_the_papers_equations_edge_by_edge(X):
    torch.manual_seed(0)
    classifier = skjet.LorentzNetClassifier(6, 2, step=20.0)
    net = randomize(module_of(classifier, 0)).backbone.double().eval()
    batch = batch_of(classifier, truncated(X, [3, 0, 2])).double()
    metric = torch.tensor([-1.0, -1, -1, 1], dtype=torch.float64)

    def psi(a, b):
        product = (a * metric) @ b
        return (product.sign() * (product.abs() + 1).log())[None]

    beams = torch.tensor([[0, 0, 1, 2**0.5], [0, 0, -1, 2**0.5]], dtype=torch.float64)
    for found, particles in zip(net(batch).jet, batch.p4().split([3, 0, 2]), strict=True):
        x = torch.cat([beams, particles])
        scalars = torch.stack(
            [torch.cat([psi(p, p), torch.tensor([i < 2])]) for i, p in enumerate(x)]
        )
        h = net.embedding(scalars)
        for block in net.blocks:
            weight = torch.cat([block.own.weight, block.other.weight, block.invariants.weight], 1)
            received, moved = torch.zeros_like(h), x.clone()
            for i, j in itertools.permutations(range(len(x)), 2):
                inputs = torch.cat([h[i], h[j], psi(x[i] - x[j], x[i] - x[j]), psi(x[i], x[j])])
                message = block.message((weight @ inputs)[None])[0].relu()
                message = message * block.gate(message).sigmoid()
                received[i] += message
                if block is not net.blocks[-1]:
                    pull = block.pull[1](block.pull[0](message).relu())
                    moved[i] += 20.0 * pull * (x[i] - x[j]) / (len(x) - 1)
            h, x = h + block.update(torch.cat([h, received, scalars], 1)), moved
        torch.testing.assert_close(found, h.mean(0))


@pytest.mark.parametrize("kind", [skjet.LorentzNetClassifier, skjet.LGATrSlimClassifier])
def test_features_seen_in_fit_are_required_later(kind, X, y):
    jets = skjet.JetConstituentFeaturizer(max_particles=5).transform(X)
    with pytest.raises(ValueError, match="needs per-particle features"):
        kind(depth=1, max_epochs=1).fit(jets, y).predict(X)


@pytest.mark.parametrize("name", ["LorentzNet", "EGNN", "JEDINet", "PELICAN"])
def test_networks_on_all_edges_refuse_huge_jets(name):
    jets = dict.fromkeys(("px", "py", "pz"), [[1.0] * 513] * 2)
    jets = skjet.JetConstituentFeaturizer(max_particles=None).transform(jets)
    with pytest.raises(ValueError, match="limit is 512"):
        getattr(skjet, f"{name}Classifier")().fit(jets, [0, 1])
