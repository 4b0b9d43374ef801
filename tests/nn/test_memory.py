"""Jets with very many pairs are scored in tiles, and refused in training."""

import pytest
import torch

from skjet.nn import Packing, memory, ops
from tests.nn.backbones import RandomJets, make_backbone


def test_no_tensor_in_prediction_is_larger_than_the_pairs_indices_and_bias():
    backbone, batch = make_backbone("part").eval(), RandomJets(pf=[2100], sv=[0]).packed()
    with torch.no_grad(), torch.profiler.profile(profile_memory=True) as profile:
        assert backbone(batch).jet.isfinite().all()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    # An index takes 8 bytes, and so do two heads. The four features would take 16.
    assert 8 <= largest / batch.packing.n_pairs < 16


def test_training_on_a_huge_jet_is_refused_with_the_limit_and_a_cure():
    batch = RandomJets(pf=[3, 2040], sv=[0, 9]).packed()
    with pytest.raises(ValueError, match="2049 particles.*at most 2048.*max_particles"):
        make_backbone("part")(batch)


def test_so_is_attention_that_would_keep_its_weights():
    packing = Packing.from_counts(torch.tensor([2049]))
    with pytest.raises(ValueError, match="attention with dropout trains on at most 2048"):
        ops.attention(torch.ones(2049, 3, 2, 4).double().requires_grad_(), packing, p=0.1)


@pytest.mark.parametrize("name", ["part", "lorentznet"])
def test_a_batch_is_refused_only_if_what_it_would_keep_exceeds_the_memory(name, monkeypatch):
    backbone, batch, kept = make_backbone(name), RandomJets(pf=[90] * 2, sv=[2] * 2).packed(), {}

    def note(x):
        kept[x.data_ptr()] = x.nbytes
        return x

    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        expected = backbone(batch).jet
    monkeypatch.setattr(memory, "_memory_of", lambda _: sum(kept.values()))
    torch.testing.assert_close(backbone(batch).jet, expected)
    monkeypatch.setattr(memory, "_memory_of", lambda _: sum(kept.values()) // 5)
    with pytest.raises(ValueError, match="2 jets with 8,556 pairs.*Lower batch_size"):
        backbone(batch)
