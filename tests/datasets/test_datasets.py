import sys

import awkward as ak
import numpy as np
import pytest
import vector

from skjet.datasets import make_jets, top_sample_path


def jet_momenta(X):
    return ak.sum(vector.zip({n: X.constituents[n] for n in ("px", "py", "pz", "E")}), axis=1)


def test_the_shipped_sample_is_small_and_has_top_jets(sample):
    X, y = sample
    jets = jet_momenta(X)
    assert top_sample_path().stat().st_size < 5e6
    assert np.median(jets.mass[y == 1]) == pytest.approx(175, abs=8)
    assert np.median(jets.mass[y == 0]) < 100
    assert 549 < ak.min(jets.pt) < ak.max(jets.pt) < 651


def test_simulated_top_jets_do_not_depend_on_n_jobs():
    pytest.importorskip("pythia8mc")
    (X, y), (again, _) = (make_jets(41, random_state=1, n_jobs=n) for n in (1, 2))
    assert ak.array_equal(X, again)
    assert np.bincount(y).tolist() == [21, 20]
    assert np.median(jet_momenta(X).mass[y == 1]) == pytest.approx(175, abs=15)


def test_simulated_gluon_jets_have_more_particles_than_quark_jets():
    pytest.importorskip("pythia8mc")
    X, y = make_jets(100, "quark_gluon", random_state=0)
    counts = ak.num(X.constituents).to_numpy()
    assert counts[y == 0].mean() > 1.3 * counts[y == 1].mean()


def test_a_missing_pythia_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pythia8mc", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[pythia\]"):
        make_jets(2)
