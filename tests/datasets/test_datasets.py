import sys

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import vector
from scipy.stats import kruskal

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


@pytest.fixture(scope="module")
def flavour():
    pytest.importorskip("pythia8mc")
    return make_jets(451, "flavour", random_state=0)


def test_flavours_differ_in_their_tracks_and_not_in_their_spectra(flavour):
    X, y = flavour
    assert dict(zip(*np.unique(y, return_counts=True), strict=True)) == {
        "b": 151,
        "c": 150,
        "light": 150,
    }
    origins = {label: X.constituents.origin[y == label] for label in ("b", "c", "light")}
    assert np.mean(ak.any((origins["b"] == 1) | (origins["b"] == 2), axis=1)) > 0.95
    assert np.mean(ak.any(origins["c"] == 3, axis=1)) > 0.85
    assert np.mean(ak.all((origins["light"] < 1) | (origins["light"] == 4), axis=1)) > 0.95
    for name in ("jet_pt", "jet_eta"):
        assert kruskal(*(np.abs(X[name][y == label]) for label in origins)).pvalue > 0.01


def test_impact_parameters_have_unit_pulls_and_the_lifetime_sign(flavour):
    p = ak.flatten(flavour[0].constituents).to_numpy()
    neutral, tracks = p[p["charge"] == 0], p[p["charge"] != 0]
    assert set(neutral[["d0", "d0err", "dz", "dzerr", "origin", "vertex"]].tolist()) == {
        (0, 0, 0, 0, -1, -1)
    }
    np.testing.assert_array_equal(tracks["origin"] == 0, tracks["vertex"] == 0)
    for name in ("d0", "dz"):
        significance = tracks[name] / tracks[f"{name}err"]
        primary, from_b = (significance[tracks["origin"] == origin] for origin in (0, 1))
        np.testing.assert_allclose(np.quantile(primary, [0.16, 0.5, 0.84]), [-1, 0, 1], atol=0.1)
        assert (from_b > 3).sum() > 4 * (from_b < -3).sum() > 0


def test_the_tracks_of_a_vertex_pass_through_one_point(flavour):
    X, pulls = flavour[0], []
    for jet, axis in zip(X.constituents.tolist(), X.jet_phi.tolist(), strict=True):
        tracks = pd.DataFrame(jet).query("vertex > 0")
        for _, t in tracks.groupby("vertex"):
            if len(t) > 2:
                phi = np.arctan2(t.py, t.px)
                d0 = t.d0 * np.sign(np.sin(axis - phi))
                lines = np.stack([-np.sin(phi) / t.d0err, np.cos(phi) / t.d0err], axis=1)
                pulls.append(np.linalg.lstsq(lines, d0 / t.d0err)[1][0] / (len(t) - 2))
    assert len(pulls) > 50
    assert 0.7 < np.mean(pulls) < 2


def test_measured_jets_are_their_particles_and_lack_the_neutrinos(flavour):
    X, y = flavour
    np.testing.assert_allclose(X.jet_pt, jet_momenta(X).pt, rtol=1e-5)
    ratio = (X.jet_pt / X.gen_pt).to_numpy()
    has_muon = ak.any(abs(X.constituents.pdgId) == 13, axis=1).to_numpy()
    assert np.median(ratio[(y == "b") & has_muon]) + 0.03 < np.median(ratio[y == "light"]) < 1


def test_boosted_jets_have_a_spread_of_masses_that_they_measure():
    pytest.importorskip("pythia8mc")
    X, y = make_jets(100, "boosted", random_state=0)
    assert set(y) == {"W", "Z", "Hbb", "top", "QCD"}
    for label, mass in {"W": 80.4, "Z": 91.2, "Hbb": 125, "top": 173}.items():
        true, measured = (X[name][y == label].to_numpy() for name in ("gen_mass", "jet_mass"))
        assert 0.75 * mass <= true.min() < 0.9 * mass < 1.1 * mass < true.max() <= 1.25 * mass
        assert np.median(measured / true) == pytest.approx(0.95, abs=0.07)
