import tracemalloc

import awkward as ak
import numpy as np
import pytest
import sklearn
import vector
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from skjet import JetConstituentFeaturizer
from tests.helpers import data_file, flat, shuffled


def features(X, *args, **params):
    params = {"scaling": "published"} | params
    return flat(JetConstituentFeaturizer(*args, **params).fit_transform(X).constituents.features)


def one_particle_each(**fields):
    n = len(next(iter(fields.values())))
    momenta = {"px": [1.0] * n, "py": [0.0] * n, "pz": [0.0] * n}
    return {name: [[value] for value in values] for name, values in (momenta | fields).items()}


def test_kinematics_equal_those_of_the_vector_package(X):
    p = vector.zip({n: ak.values_astype(X.constituents[n], "f8") for n in ("px", "py", "pz", "E")})
    p = p[ak.argsort(p.pt, ascending=False)]
    jet = ak.sum(p, axis=1)
    scaled = [
        (np.log(p.pt) - 1.7) * 0.7,
        (np.log(p.E) - 2.0) * 0.7,
        (np.log(p.pt / jet.pt) + 4.7) * 0.7,
        (np.log(p.E / jet.E) + 4.7) * 0.7,
        (p.deltaR(jet) - 0.2) * 4,
    ]
    expected = [*scaled, p.deltaeta(jet) * np.sign(jet.eta), p.deltaphi(jet)]
    expected = np.stack([flat(column[:, :20]) for column in expected], axis=1).clip(-5, 5)
    np.testing.assert_allclose(features(X, max_particles=20), expected, atol=1e-5)


def test_the_stored_axis_reproduces_the_angles_in_a_jetclass_file():
    X = ak.from_parquet(data_file("public/JetClassII_example.parquet"))
    p = JetConstituentFeaturizer("full").fit_transform(X).constituents
    np.testing.assert_allclose(flat(p.features)[:, 15], flat(p.deta), atol=1e-6)
    np.testing.assert_allclose(flat(p.features)[:, 16], flat(p.dphi), atol=1e-6)
    np.testing.assert_allclose(flat(p.features)[:, 11], np.tanh(flat(p.d0)), atol=1e-6)


def test_a_fitted_featurizer_keeps_to_the_axis_of_its_fit():
    bare = one_particle_each(px=[2.0])
    direction = bare | {"jet_pt": [8.0], "jet_eta": [0.0], "jet_phi": [0.0]}
    whole = direction | {"jet_energy": [10.0]}

    def shares(in_fit, now):
        featurizer = JetConstituentFeaturizer(["pt_rel", "energy_rel"], scaling=None)
        featurizer = featurizer if in_fit is None else featurizer.fit(in_fit)
        return flat(featurizer.transform(now).constituents.features)[0].tolist()

    assert shares(bare, whole) == [1, 1]
    assert shares(direction, whole) == [0.25, 1]
    assert shares(whole, whole) == shares(None, whole) == pytest.approx([0.25, 0.2])
    with pytest.raises(ValueError, match="lack jet_pt, jet_eta and jet_phi"):
        shares(whole, bare)
    with pytest.raises(ValueError, match="lack jet_energy or jet_mass"):
        shares(whole, direction)


def test_the_axis_is_stored_only_when_it_is_whole():
    particle = one_particle_each(px=[2.0])
    axis = {"jet_pt": [8.0], "jet_eta": [-0.5], "jet_phi": [0.25]}
    names = ["pt_rel", "energy_rel", "delta_eta", "delta_phi"]
    np.testing.assert_allclose(features(particle | axis, names), [[0.25, 1, -0.5, -0.25]])
    assert features(particle | axis | {"jet_energy": [10]}, names)[0, 1] == pytest.approx(0.2)
    assert features(particle | {"jet_pt": [8.0]}, names).tolist() == [[1, 1, 0, 0]]
    assert features(particle | axis, names, jet_axis="constituents").tolist() == [[1, 1, 0, 0]]
    with pytest.raises(ValueError, match="'jet_eta' is nan in jet 0"):
        features(particle | axis | {"jet_eta": [np.nan]})


@pytest.mark.parametrize(
    ("name", "size"), [("kin", 7), ("kinpid", 13), ("kinpid_full", 13), ("full", 17)]
)
def test_sets_have_their_published_sizes(name, size):
    X = one_particle_each(pdgId=[211], d0val=[0.5], d0Err=[3.0], dz=[0.0], dz_err=[0.0])
    names = JetConstituentFeaturizer(name).get_feature_names_out()
    assert features(X, name).shape == (1, len(names)) == (1, size)
    if name == "full":
        np.testing.assert_allclose(features(X, name)[0, 11:15], [np.tanh(0.5), 1, 0, 0], 1e-6)


def test_types_and_charges_follow_from_pdg_ids():
    ids = [-211, 321, 2212, 130, 2112, 22, 11, -13, 3112, 1, 2]
    found = features(one_particle_each(pdgId=ids), "kinpid")[:, 5:11]
    assert found[:, 0].tolist() == [-1, 1, 1, 0, 0, 0, -1, 1, -1, 0, 0]
    assert found[:, 1:].tolist() == np.eye(5)[[0, 0, 0, 1, 1, 2, 3, 4, 0, 1, 2]].tolist()
    species = features(one_particle_each(pdgId=ids[:6]), "kinpid_full")[:, 6:8]
    np.testing.assert_allclose(species.T, [[1, 0.5, 0.2, 0, 0, 0], [0, 0, 0, 1, 0.2, 0]])


def test_derived_charges_equal_pythias(sample):
    particles = sample[0].constituents
    derived = features(ak.without_field(particles, "charge"), ["charge"])
    np.testing.assert_array_equal(derived, features(particles, ["charge"]))


def test_flags_stand_in_for_pdg_ids():
    flags = dict.fromkeys(
        ["isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron"], (False,)
    )
    by_flags = one_particle_each(charge=[-1], is_muon=[True], **flags)
    assert (features(by_flags, "kinpid") == features(one_particle_each(pid=[13.0]), "kinpid")).all()


def test_a_jets_own_charge_is_not_its_particles():
    assert features(one_particle_each(pdgId=[22]) | {"charge": [0.3]}, ["charge"]) == 0


def test_own_features_are_names_fields_and_functions():
    def doubled(p):
        return 2 * p["puppi"]

    chosen = [
        "pt",
        "puppi",
        "rho_area",
        doubled,
        ("log", lambda p: np.log(p.E)),
        lambda p: p.px > 2,
    ]
    X = one_particle_each(px=[3.0], puppi=[0.5]) | {"rho_area": [7]}
    np.testing.assert_allclose(features(X, chosen), [[3, 0.5, 7, 1, np.log(3), 1]], 1e-6)
    names = JetConstituentFeaturizer(chosen).get_feature_names_out()
    assert names.tolist() == ["pt", "puppi", "rho_area", "doubled", "log", "feature_5"]


def test_learned_scaling_comes_from_fit_alone(sample):
    X = sample[0][:3000]
    featurizer = JetConstituentFeaturizer(["log_pt", "charge"], scaling="learned")
    with pytest.raises(NotFittedError):
        featurizer.transform(X)
    raw = features(X, ["log_pt", "charge"], scaling=None).astype(float)
    found = flat(featurizer.fit(X).transform(X[:5]).constituents.features)
    expected = ((raw[:, 0] - raw[:, 0].mean()) / raw[:, 0].std()).clip(-5, 5)
    np.testing.assert_allclose(found[:, 0], expected[: len(found)], atol=1e-5)
    np.testing.assert_array_equal(found[:, 1], raw[: len(found), 1])


def test_ties_in_pt_do_not_make_the_result_depend_on_order(X):
    p = X.constituents
    coarse = ak.zip({"px": np.ceil(abs(p.px) / 20), "py": 0 * p.py, "pz": p.pz, "pdgId": p.pdgId})
    first, second = (features(shuffled(coarse, s), "kinpid", max_particles=10) for s in (0, 1))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("fields", "params", "message"),
    [
        ({"px": [1.0]}, {"features": "kinpid"}, "needs the field 'charge' or 'pdgId'"),
        ({"pdgId": [22]}, {"features": "full"}, "'tanh_d0' needs the field 'd0'"),
        ({"px": [1.0]}, {"features": ["log_pT"]}, "Unknown feature 'log_pT'.*log_pt"),
        ({"px": [1.0]}, {"features": ["kin", "log_pt"]}, "more than once"),
        ({"px": [1.0]}, {"features": "kinematic"}, "'features' parameter"),
        ({"px": [1.0]}, {"features": [lambda p: p.pt.sum()]}, "one value for each particle"),
        ({"pz": [1.0, 0.0]}, {"features": {"inverse": lambda p: 1 / p.pz}}, "'inverse' is.*jet 1"),
        ({"d0": [0, np.nan]}, {"features": ["tanh_d0"]}, "'d0' is NaN.* in jet 1"),
        ({"pdgId": [0.1]}, {"features": "kinpid"}, "pdgId is fractional"),
        ({"pid": [0, 4]}, {"features": "kinpid"}, "quark in jet 1.*type indices"),
        ({"delta_r": [7.0]}, {"features": ["delta_r"]}, "ambiguous"),
        ({"px": [600e3]}, {}, "MeV"),
    ],
)
def test_what_cannot_be_computed_is_named(fields, params, message):
    with pytest.raises(ValueError, match=message):
        features(one_particle_each(**fields), **params)


def test_requests_for_pandas_output_leave_jagged_output_alone(X):
    with sklearn.config_context(transform_output="pandas"):
        pipeline = make_pipeline(JetConstituentFeaturizer()).set_output(transform="pandas")
        assert isinstance(pipeline.fit_transform(X), ak.Array)


def test_memory_beyond_the_output_does_not_grow_with_the_input(sample):
    def sizes(n_jets):
        X = ak.to_packed(sample[0][np.arange(n_jets) % 6000])
        tracemalloc.start()
        output = JetConstituentFeaturizer().fit_transform(X)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return np.array([peak - output.nbytes, X.nbytes])

    more_scratch, more_input = sizes(90_000) - sizes(30_000)
    assert more_scratch < more_input / 10


@pytest.mark.parametrize(
    "axis",
    [
        {"jet": [{"pt": 8, "eta": 0, "phi": 0}]},
        {"Jet_PT": [8], "Jet_Y": [0], "Jet_Phi": [0], "y": [1]},
    ],
)
def test_other_spellings_of_the_stored_axis(axis):
    assert features(one_particle_each(px=[2.0]) | axis, ["pt_rel"]) == 0.25


@pytest.mark.parametrize(
    "wrong", [{"jet_phi": [3.0]}, {"jet_eta": [-999.0]}, {"jet_pt": [0.5]}, {"jet_mass": [-999.0]}]
)
def test_an_axis_that_cannot_belong_to_the_constituents_is_refused(wrong):
    axis = {"jet_pt": [500.0], "jet_eta": [0.0], "jet_phi": [0.0]} | wrong
    with pytest.raises(ValueError, match="In jet 0, the stored.*jet_axis='constituents'"):
        features(one_particle_each(px=[500.0]) | axis)


def test_a_second_featurizer_still_has_the_axis_of_the_whole_jet(X):
    once = JetConstituentFeaturizer(max_particles=3).transform(X)
    twice = JetConstituentFeaturizer(max_particles=3).transform(
        JetConstituentFeaturizer(max_particles=5).transform(X)
    )
    assert twice.constituents.features.tolist() == once.constituents.features.tolist()
