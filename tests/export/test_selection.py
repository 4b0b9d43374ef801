"""The featurizer sorts in NumPy and the graph in its own operator, by one rule."""

import awkward as ak
import numpy as np
import pytest
import torch

import skjet
from skjet._jets import flatten_jets
from skjet.export._feeds import Inputs
from skjet.export._padded import PaddedCollection, PaddedJets
from skjet.export._probes import with_gaps


def tied_jets(with_momenta):
    """Few distinct values in every field, so that ties reach down to the last of them."""
    rng, counts = np.random.default_rng(0), [0, 1, 2, 7, 60, 200, 0, 13]

    def field(*values):
        return ak.unflatten(rng.choice(np.float32(values), sum(counts)), counts)

    fields = {"a": field(0, 1, np.nan), "b": field(-1, 2), "unread": field(*range(50))}
    if with_momenta:
        px = field(3, 4, 6)
        fields |= {"px": px, "py": 7 - px, "pz": field(0, 1), "E": field(8, 9)}
    else:
        fields |= {"pt": field(1, 2, 3), "etarel": field(0, 0.1), "phirel": field(0, 0.1)}
    return flatten_jets(ak.zip({"constituents": ak.zip(fields)}, depth_limit=1))


@pytest.mark.parametrize("limit", [None, 1, 9])
@pytest.mark.parametrize("order", ["auto", "b", "-abs(b) * pt", None])
@pytest.mark.parametrize("with_momenta", [True, False])
def test_both_keep_the_same_particles_in_the_same_order(with_momenta, order, limit):
    jets = tied_jets(with_momenta)
    featurizer = skjet.JetConstituentFeaturizer(["b", "nan_to_num(a)"], limit, None, order=order)
    kept = flatten_jets(featurizer.transform(jets)).constituents

    read = kept.schema.fields_read
    assert "unread" not in read
    names = ["p4", "a", "b"] if with_momenta else list(read)
    mask = with_gaps(jets.constituents)
    feeds = Inputs({"constituents": names}, []).feeds(jets, {"constituents": mask})
    given = PaddedCollection.of(torch.tensor(mask), {n: torch.tensor(x) for n, x in feeds.items()})
    found = PaddedJets.of({"constituents": given}, {}).select(featurizer._rule(), read)
    found = found.collections["constituents"]
    assert found.packing.counts.tolist() == kept.counts.tolist()
    for name, values in found.columns.items():
        np.testing.assert_array_equal(values[found.mask.flatten()], kept.fields[name])
