import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skjet.nn import ops
from skjet.nn.batch import CollectionBatch, JetBatch
from skjet.nn.packing import Packing
from skjet.nn.padded import PaddedPacking

counts_by_collection = st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=5)


@given(counts=counts_by_collection, padded=st.booleans())
def test_joining_puts_each_jets_collections_one_after_another(counts, padded):
    collections = {}
    for c, n in enumerate(torch.tensor(counts).T):
        mask = torch.arange(4 + c) < n[:, None]
        label = 100 * torch.arange(len(n))[:, None] + 10 * c + torch.arange(4 + c)
        packing = PaddedPacking.of(mask) if padded else Packing.from_counts(n)
        collections[str(c)] = CollectionBatch(
            packing, {"label": label.flatten() if padded else label[mask]}
        )
    batch = JetBatch(collections)
    packing, labels = batch.packing, batch["label"]
    present = packing.masks[0].flatten() if padded else slice(None)
    expected = [
        [100 * jet + 10 * c + i for c, n in enumerate(sizes) for i in range(n)]
        for jet, sizes in enumerate(counts)
    ]
    assert labels[present].tolist() == [label for jet in expected for label in jet]
    assert packing.positions[present].tolist() == [i for jet in expected for i in range(len(jet))]
    assert labels[packing.starts[packing.counts > 0]].tolist() == [j[0] for j in expected if j]
    assert ops.segment_sum(labels, packing).tolist() == [sum(jet) for jet in expected]
    for name, rows in batch.split(labels).items():
        assert torch.equal(rows, collections[name]["label"])


def test_a_field_that_cannot_be_joined_is_an_error_that_says_why():
    packing = Packing.from_counts(torch.tensor([2]))
    tracks = CollectionBatch(packing, {"features": torch.ones(2, 3), "px": torch.ones(2)})
    batch = JetBatch(
        {"tracks": tracks, "sv": CollectionBatch(packing, {"features": torch.ones(2, 5)})}
    )
    with pytest.raises(ValueError, match="Embed each"):
        batch["features"]
    with pytest.raises(KeyError, match="'sv' has no 'px'"):
        batch["px"]
