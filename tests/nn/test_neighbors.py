from threading import Thread

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from skjet.nn.ops import nearest_neighbors, segment_sum
from skjet.nn.packing import Packing

counts_of_jets = st.lists(st.integers(0, 200), min_size=1, max_size=8)


@given(counts=counts_of_jets, k=st.integers(1, 20))
def test_neighbors_equal_a_brute_force_search(device, counts, k):
    n = sum(counts)
    rng = np.random.default_rng(n)
    # On a CPU, ties have a defined order: a coarse grid makes many.
    points = rng.integers(0, 6, (n, 2)) if device == "cpu" else rng.normal(size=(n, 2))
    packing = Packing.from_counts(torch.tensor(counts), device)
    found = nearest_neighbors(torch.tensor(points, device=device).double(), packing, k).tolist()
    jet = np.repeat(np.arange(len(counts)), counts)
    for i in range(n):
        others = np.flatnonzero((jet == jet[i]) & (np.arange(n) != i))
        order = np.argsort(((points[others] - points[i]) ** 2).sum(1), kind="stable")
        assert found[i] == [*others[order].tolist(), *[n] * k][:k]


@given(counts=counts_of_jets)
def test_padding_and_pooling_respect_jet_boundaries(counts):
    packing = Packing.from_counts(torch.tensor(counts))
    x = torch.arange(sum(counts), dtype=torch.float64)[:, None]
    expected = [part.sum().item() for part in x.split(counts)]
    assert segment_sum(x, packing)[:, 0].tolist() == expected
    assert torch.cat([group.sum((1, 2)) for group in packing.pad(x)]).tolist() == expected
    assert torch.equal(packing.unpad(packing.pad(x)), x)


def test_an_export_in_another_thread_does_not_change_how_ties_are_broken():
    points, packing, found = torch.zeros(40, 2), Packing.from_counts(torch.tensor([40])), []

    class Waiting(torch.nn.Module):
        def forward(self, x):
            thread = Thread(target=lambda: found.append(nearest_neighbors(points, packing, 3)))
            thread.start()
            thread.join()
            return x + 1

    torch.export.export(Waiting(), (torch.ones(2),))
    assert found[0][3:].tolist() == [[0, 1, 2]] * 37
