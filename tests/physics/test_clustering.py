import numpy as np
import pytest

from skjet._jets import flatten_jets
from skjet.physics import P4
from skjet.physics.clustering import CAMBRIDGE_AACHEN, KT, merge_history
from tests.helpers import truncated


@pytest.mark.parametrize("exponent", [KT, CAMBRIDGE_AACHEN, -1, 0.5])
def test_the_history_is_fastjets(X, exponent):
    fastjet = pytest.importorskip("fastjet")
    jets = flatten_jets(truncated(X, [0, 1, 2, 3, 16, 17, 0, *[200] * 30]))
    p4 = np.stack([jets.particles[name] for name in P4], axis=1).astype(np.float64)
    assert (np.abs(np.arctan2(p4[:, 1], p4[:, 0])) > 3.1).any()  # some straddle φ = π
    history = merge_history(p4, jets.offsets, exponent)
    definition = fastjet.JetDefinition(fastjet.genkt_algorithm, 1000.0, float(exponent))
    np.testing.assert_array_equal(np.diff(history.offsets), (jets.counts - 1).clip(min=0))
    for jet in np.flatnonzero(jets.counts):
        particles = p4[jets.offsets[jet] : jets.offsets[jet + 1]].tolist()
        sequence = fastjet.ClusterSequence([fastjet.PseudoJet(*p) for p in particles], definition)
        merged = history.n_particles + np.arange(*history.offsets[jet : jet + 2])
        nodes = [*range(*jets.offsets[jet : jet + 2]), *merged]
        expected = [
            (p.px(), p.py(), p.pz(), p.E(), p.pt(), p.rap(), p.phi_std()) for p in sequence.jets()
        ]
        found = np.hstack([history.momenta, history.coordinates])[nodes]
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)
    harder, softer = history.children.T
    momenta = history.momenta
    np.testing.assert_array_equal(momenta[len(p4) :], momenta[harder] + momenta[softer])
    assert (history.coordinates[harder, 0] >= history.coordinates[softer, 0]).all()


def test_identical_and_opposite_particles_end_in_one_jet():
    p4 = np.array([[1.0, 0, 0, 1]] * 5 + [[1.0, 0, 0, 1], [-1.0, 0, 0, 1]])
    history = merge_history(p4, np.array([0, 5, 7]), KT)
    assert history.momenta[[10, 11]].tolist() == [[5, 0, 0, 5], [0, 0, 0, 2]]
    assert np.isfinite(history.coordinates).all()


@pytest.mark.parametrize(
    ("p4", "offsets", "message"),
    [
        (np.ones((2, 4)), [0, 3], "offsets must rise"),
        (np.full((2, 4), np.nan), [0, 2], "finite"),
        (np.ones((4097, 4)), [0, 4097], "takes 4096"),
    ],
)
def test_what_the_kernel_cannot_take_is_refused(p4, offsets, message):
    with pytest.raises(ValueError, match=message):
        merge_history(p4, np.array(offsets), KT)
