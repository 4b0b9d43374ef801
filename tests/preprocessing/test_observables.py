import itertools

import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skjet import JetObservables
from skjet.physics.fast_observables import FastSubstructure
from skjet.physics.observables import CORRELATORS, LEADING, MEDOID_TAUS, SUBJETS, Substructure
from tests.helpers import truncated


def table(X, **params):
    return JetObservables(**params).set_output(transform="pandas").fit_transform(X)


def test_two_equal_prongs():
    row = table({"pt": [[50.0, 50.0]], "eta": [[0.0, 0.0]], "phi": [[0.2, -0.2]]}).iloc[0]
    expected = {
        "mass": 100 * np.sin(0.2),
        "multiplicity": 2,
        "girth": 0.2,
        "pt_dispersion": 0.5**0.5,
    }
    expected |= {"tau1": 0.2 / 0.8, "e2": 0.4 / 4}
    assert row.to_dict() == pytest.approx(dict.fromkeys(row.index, 0) | expected, abs=1e-4)


@pytest.mark.parametrize("beta", [1, 2])
def test_correlators_equal_their_defining_sums(beta):
    pt, eta, phi = np.random.default_rng(0).random((3, 7))
    row = table({"pt": [pt], "eta": [eta], "phi": [phi]}, beta=beta).iloc[0]
    z, r = pt / pt.sum(), np.hypot(eta[:, None] - eta, phi[:, None] - phi) ** beta
    e2 = sum(z[i] * z[j] * r[i, j] for i, j in itertools.combinations(range(7), 2))
    triples = itertools.combinations(range(7), 3)
    e3 = sum(z[i] * z[j] * z[k] * r[i, j] * r[i, k] * r[j, k] for i, j, k in triples)
    np.testing.assert_allclose(
        row[["e2", "e3", "C2", "D2"]], [e2, e3, e3 / e2**2, e3 / e2**3], 1e-4
    )


@pytest.mark.parametrize("beta", [0.5, 1, 1.3, 2])
def test_subjettiness_and_correlators_are_fastjets(X, beta):
    fastjet = pytest.importorskip("fastjet")
    jets = truncated(X, [1, 2, 3, 4, 5, 8, 9, 16, 17, *[200] * 20])
    p4 = ak.zip({name: ak.values_astype(jets[name], "f8") for name in ("px", "py", "pz", "E")})
    sequence = fastjet.ClusterSequence(p4, fastjet.JetDefinition(fastjet.kt_algorithm, 1000.0))
    taus = sequence.njettiness(njets=[1, 2, 3], beta=beta, R0=0.4)
    correlators = [sequence.exclusive_jets_energy_correlator(1, beta, n) for n in (2, 3)]
    found = table(jets, beta=beta, radius=0.4)[["tau1", "tau2", "tau3", "e2", "e3"]]
    np.testing.assert_allclose(
        found, np.column_stack([taus, *correlators]), 1e-6, 1e-7 * (beta < 1)
    )


def random_jet(size, width=0.5):
    """It lies across φ = π. Also its particles' shares and distances, hardest first."""
    pt, eta, phi = np.random.default_rng(size).random((3, size)) * [[1], [width], [width]]
    pt = np.sort(pt**3)[::-1] + 0.01
    around = np.angle(np.exp(1j * (phi[:, None] - phi)))
    jet = {"pt": [pt], "eta": [eta], "phi": [phi + 2.9]}
    return jet, pt / pt.sum(), np.hypot(eta[:, None] - eta, around)


@pytest.mark.parametrize(("size", "width"), [(3, 0.5), (20, 6), (45, 0.5)])
def test_medoid_subjettiness_follows_its_description(size, width):
    jet, z, r = random_jet(size, width)

    def best(others):
        return min(range(min(size, 32)), key=lambda new: z @ r[[*others, new]].min(0))

    axes, expected = [], []
    for n in range(4):
        axes.append(best(axes))
        for i in range(n):
            axes[i] = best(axes[:i] + axes[i + 1 :])
        expected.append(z @ r[axes].min(0) / 0.8)
    found = table(jet, observables=[f"medoid_tau{n}" for n in (1, 2, 3, 4)]).iloc[0]
    np.testing.assert_allclose(found, expected, 1e-4)


def test_three_prongs_are_found_with_their_shares_and_masses():
    pt = np.array([50.0, 60, 40, 200, 30, 10])
    phi = np.array([0, 0.02, 0.5, -0.4, 0.51, 0.52])
    prongs = [[3], [0, 1], [2, 4, 5]]

    def mass(rows):
        return np.sqrt(max(pt[rows].sum() ** 2 - abs(pt[rows] @ np.exp(1j * phi[rows])) ** 2, 0))

    expected = {
        "z": [pt[rows].sum() / pt.sum() for rows in prongs],
        "mass": list(map(mass, prongs)),
        "multiplicity": [1, 2, 3],
        "pair_mass": sorted(mass(a + b) for a, b in itertools.combinations(prongs, 2))[::-1],
    }
    for field, values in expected.items():
        names = [f"subjets3_{field}{i}" for i in (1, 2, 3)]
        found = table({"pt": [pt], "eta": [0 * pt], "phi": [phi]}, observables=names).iloc[0]
        np.testing.assert_allclose(found, values, 1e-4, 0.1 * (field == "mass"))


@pytest.mark.parametrize("size", [4, 9, 40])
def test_n2_and_n3_equal_their_defining_sums(size):
    jet, z, r = random_jet(size)
    z = z[:12] / z[:12].sum()

    def e(n_angles, n):
        return sum(
            z[list(some)].prod()
            * np.prod(sorted(r[pair] ** 2 for pair in itertools.combinations(some, 2))[:n_angles])
            for some in itertools.combinations(range(len(z)), n)
        )

    found = table(jet, observables=["leading_N2_beta2", "leading_N3_beta2"]).iloc[0]
    np.testing.assert_allclose(found, [e(2, 3) / e(1, 2) ** 2, e(2, 4) / e(1, 3) ** 2], 1e-4)


@pytest.mark.parametrize("beta", [0.5, 1.0, 1.3, 2.0])
def test_the_formulas_of_an_export_give_what_the_kernels_give(beta):
    counts = torch.tensor([[45], [0], [1], [2], [3], [4], [19], [45], [11]])
    p4 = torch.tensor(np.random.default_rng(0).normal(size=(9, 45, 4)), dtype=torch.float32)
    p4[..., 3] = p4.norm(dim=2)
    arguments = p4, torch.arange(45) < counts, p4.sum(1).double(), 0.8
    plain, fast = (
        jets.observables([*CORRELATORS, *MEDOID_TAUS, *SUBJETS, *LEADING], beta)
        for jets in (Substructure(*arguments), FastSubstructure(*arguments, (0.1, 0.0)))
    )
    torch.testing.assert_close(plain, fast, rtol=1e-4, atol=0)


def test_tiny_jets_are_finite_and_leave_the_others_alone(X):
    jets = truncated(X, [0, 1, 2, 50, 0, 50])
    found = table(jets)
    assert np.isfinite(found.to_numpy()).all()
    np.testing.assert_allclose(found.iloc[[3, 5]], table(jets[[3, 5]]))
    assert not table(jets[:1]).to_numpy().any()


def test_boosted_trees_on_them_tag_tops(sample):
    model = make_pipeline(JetObservables(), HistGradientBoostingClassifier(max_iter=20))
    assert (
        cross_val_score(model, sample[0][:800], sample[1][:800], cv=2, scoring="roc_auc").min()
        > 0.95
    )


def test_errors_name_the_cure(X):
    with pytest.raises(ValueError, match="must be among"):
        table(X, observables=["tau_21"])
    with pytest.raises(ValueError, match="limited to 1024"):
        table(dict.fromkeys(("px", "py", "pz"), np.ones((1, 1025))))


SOFT_DROP = ["softdrop_mass", "softdrop_zg", "softdrop_rg"]


@pytest.mark.parametrize(("z_cut", "beta", "radius"), [(0.1, 0, 0.8), (0.05, 1, 1), (0.45, 0, 1)])
def test_soft_drop_is_fastjets(X, z_cut, beta, radius):
    fastjet = pytest.importorskip("fastjet")
    jets = truncated(X, [1, 2, 2, 3, 4, *[200] * 60])
    p4 = ak.zip({name: ak.values_astype(jets[name], "f8") for name in ("px", "py", "pz", "E")})
    sequence = fastjet.ClusterSequence(p4, fastjet.JetDefinition(fastjet.cambridge_algorithm, 1000))
    groomed = sequence.exclusive_jets_softdrop_grooming(1, beta, z_cut, R0=radius)
    expected = [groomed[name + "softdrop"].to_numpy() for name in ("m", "symmetry", "deltaR")]
    found = table(
        jets, observables=SOFT_DROP, radius=radius, softdrop_z_cut=z_cut, softdrop_beta=beta
    )
    # FastJet has negative values for an imaginary mass, and where no splitting is left.
    np.testing.assert_allclose(found, np.transpose(expected).clip(min=0), 1e-6, 1e-6)


def test_soft_drop_by_hand():
    """A soft particle far from two prongs; no particle; and a soft one beside a massive one."""
    pt, phi = [[60.0, 40.0, 5.0], [], [90.0, 1.0]], [[0.0, 0.2, 0.7], [], [0.0, 0.1]]
    jets = ak.Array({"pt": pt, "phi": phi, "mass": [[0.0] * 3, [], [5.0, 0.0]]})
    jets["eta"] = 0 * jets.pt
    expected = [[2 * 2400**0.5 * np.sin(0.1), 0.4, 0.2], [0, 0, 0], [5, 0, 0]]
    np.testing.assert_allclose(table(jets, observables=SOFT_DROP), expected, 1e-4)
    assert table(jets).shape == (3, 13)
