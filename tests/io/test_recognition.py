"""Arguments refine a layout, and what is no jet is refused, with a cure that does not misread."""

import os

import awkward as ak
import h5py
import numpy as np
import pytest
import uproot
import vector

import skjet
from skjet import as_jets, jet_variable
from skjet.io import from_events, open_jets, read_jets
from tests.classifiers.taggers import make_tagger
from tests.helpers import data_file, flat
from tests.io.writers import (
    COUNTS,
    assert_same_momenta,
    in_events,
    jetclass_columns,
    momenta,
    padded,
    per_event,
    write_hdf5,
    write_root,
)

THREE = ("px", "py", "pz")
POLAR = ("pt", "eta", "phi")


def two_jets(name):
    """Back to back, in each of three events."""
    values = {"pt": [500.0, 450.0], "eta": [0.3, -0.8], "phi": [0.1, -3.0], "mass": [80.0, 170.0]}
    return {f"{name}_{field}": [x] * 3 for field, x in values.items()}


@pytest.fixture
def particles(X):
    return {f"part_{name}": X.constituents[name] for name in (*THREE, "E")}


class TestEventsAreNotJets:
    @pytest.mark.parametrize(
        "names", [("Jet", "FatJet", "Muon"), ("ScoutingJet", "ScoutingFatJet"), ("PuppiJet",)]
    )
    def test_lists_of_jets_without_constituents(self, tmp_path, names):
        columns = {column: x for name in names for column, x in two_jets(name).items()}
        path = write_root(tmp_path / "a", columns, "Events")
        mapped = [{"fields": {field: f"{name}_{field}" for field in POLAR}} for name in names]
        for options in [{}, *({"collection": name} for name in names), *mapped]:
            with pytest.raises(ValueError, match="rows are events") as caught:
                read_jets(path, **options)
            assert "collection=" not in str(caught.value)
        with pytest.raises(ValueError, match="rows are events"):
            as_jets(columns)

    def test_particles_that_point_everywhere(self, tmp_path):
        with pytest.raises(ValueError, match="all directions"):
            read_jets(write_root(tmp_path / "a", two_jets("cand")))

    def test_constituents_may_still_be_called_jet(self, X, particles, tmp_path):
        columns = {name.replace("part", "jet"): x for name, x in particles.items()}
        assert_same_momenta(read_jets(write_root(tmp_path / "a", columns))[0], X)
        assert_same_momenta(as_jets(columns), X)

    @pytest.mark.parametrize(
        ("name", "collection"),
        [("scouting_nano.root", "ScoutingFatJet"), ("PHYSLITE_example.root", "AnalysisJetsAuxDyn")],
    )
    def test_real_files_without_constituents(self, name, collection):
        for choice in (None, collection):
            with pytest.raises(ValueError, match="rows are events"):
                read_jets(data_file(f"public/{name}"), choice)


class TestParticlesMustMakeUpTheirJets:
    @pytest.mark.parametrize("fault", ["unit", "order"])
    def test_an_axis_that_belongs_to_other_particles(self, X, tmp_path, fault):
        columns = jetclass_columns(X, "QCD")
        if fault == "unit":
            columns |= {name: columns[name] * 1000 for name in ("jet_pt", "jet_energy")}
        else:
            columns["jet_phi"] = columns["jet_phi"][::-1]
        path = write_root(tmp_path / "a", columns)
        with pytest.raises(ValueError, match="do not make up their jets.*'jet_pt': None"):
            open_jets(path)
        assert_same_momenta(read_jets(path, fields={"jet_pt": None})[0], X)

    def test_mev_is_named_where_all_jets_show_it(self, X, particles, tmp_path):
        path = write_root(tmp_path / "a", {name: x * 1000 for name, x in particles.items()})
        with pytest.raises(ValueError, match="momentum_unit='MeV'"):
            open_jets(path)
        assert_same_momenta(read_jets(path, momentum_unit="MeV")[0], X)


@pytest.mark.parametrize("table", ["_Jet_particles.index", "Jet#2.index"])
def test_edm4hep(X, tmp_path, table):
    jets = X[: sum(COUNTS)]
    p, jet = jets.constituents, ak.sum(momenta(jets), axis=1)
    sizes = in_events(ak.num(p))
    ends = ak.Array([np.cumsum(row).tolist() for row in sizes.tolist()])
    columns = {"Jet.particles_begin": ends - sizes, "Jet.particles_end": ends}
    columns[table] = ak.local_index(per_event(p.px))[:, ::-1]
    for leaf, name in {
        "momentum.x": "px",
        "momentum.y": "py",
        "momentum.z": "pz",
        "energy": "E",
    }.items():
        columns[f"Jet.{leaf}"] = in_events(getattr(jet, name))
        columns[f"ReconstructedParticles.{leaf}"] = per_event(p[name])[:, ::-1]
    path = write_root(tmp_path / "a", columns, "events")
    for found in (read_jets(path)[0], from_events(columns)):
        assert_same_momenta(found, jets)
        assert found.event_index.tolist() == [1, 1, 2, 4, 4, 4, 5, 5]
    for collection in ("Jet.momentum", "ReconstructedParticles.momentum"):
        with pytest.raises(ValueError, match="collection='Jet'"):
            read_jets(path, collection)
    with pytest.raises(ValueError, match="not a column of the particles"):
        read_jets(path, fields={f"p{x}": f"Jet.momentum.{x}" for x in "xyz"})


def test_real_edm4hep_adds_up_to_its_jets():
    X, _ = read_jets(data_file("public/p8_ee_WW_ecm240_edm4hep.root"))
    assert len(X) == 26
    np.testing.assert_allclose(ak.sum(X.constituents.E, axis=1), X.jet_energy, rtol=1e-4)


def test_fcc_ntuples_have_the_whole_momentum_and_theta(X, tmp_path):
    p = momenta(X)
    columns = {"pfcand_p": p.p, "pfcand_e": p.E, "pfcand_theta": p.theta, "pfcand_phi": p.phi}
    path = write_root(tmp_path / "a", columns)
    mapped = {name.removeprefix("pfcand_"): name for name in columns}
    for found in (read_jets(path)[0], read_jets(path, fields=mapped)[0], as_jets(columns)):
        assert_same_momenta(found, X)


@pytest.mark.parametrize(
    "options",
    [
        {"collection": "fjet_clus"},
        {"fields": {"jet_tau": "tau"}},
        {"fields": {name: f"fjet_clus_{name}" for name in POLAR}},
    ],
)
def test_atlas_keeps_its_unit_and_weights_whatever_is_passed(X, y, tmp_path, options):
    p, weight = momenta(X), np.linspace(1, 2, len(y))
    columns = {"pt": p.pt * 1e3, "eta": p.eta, "phi": p.phi, "E": p.E * 1e3}
    columns = {f"fjet_clus_{name}": padded(values, 200) for name, values in columns.items()}
    columns |= {"fjet_pt": ak.sum(p, axis=1).pt * 1e3, "tau": y, "training_weights": weight}
    for jets in (read_jets(write_hdf5(tmp_path / "a", columns), **options)[0], as_jets(columns)):
        assert_same_momenta(jets, X)
        np.testing.assert_allclose(jets.jet_pt, ak.sum(p, axis=1).pt, rtol=1e-6)
        assert jets.weight.tolist() == weight.tolist()


def test_a_mapping_completes_a_momentum_and_its_mass_outranks_a_stored_energy(X, tmp_path):
    p = momenta(X)
    columns = {
        "trk_PtCorr": p.pt,
        "trk_eta": p.eta,
        "trk_phi": p.phi,
        "trk_E": p.E,
        "m": p.E * 0 + 1,
    }
    path = write_root(tmp_path / "a", columns)
    jets, _ = read_jets(path, fields={"pt": "trk_PtCorr", "mass": "m"})
    assert_same_momenta(jets, X, THREE)
    np.testing.assert_allclose(flat(jets.constituents.E), flat(np.hypot(p.p, 1)), rtol=1e-5)


class TestPathsAndContainers:
    def test_a_bare_array_of_particles_in_parquet(self, X, tmp_path):
        ak.to_parquet(X.constituents, tmp_path / "a")
        assert_same_momenta(read_jets(tmp_path / "a")[0], X, (*THREE, "E", "pdgId"))

    def test_brackets_in_the_name_of_a_folder(self, X, particles, tmp_path):
        for folder, n_jets in (("d[1]", 5), ("d1", 7)):
            (tmp_path / folder).mkdir()
            write_root(tmp_path / folder / "a.root", ak.Array(particles)[:n_jets])
        assert len(read_jets(tmp_path / "d[1]" / "*.root")[0]) == 5
        assert len(read_jets(tmp_path / "d[12]" / "*.root")[0]) == 7

    def test_uproots_ways_to_name_a_tree(self, X, particles, tmp_path):
        path = write_root(tmp_path / "a.root", particles, "dir/jets")
        with uproot.update(path) as file:
            file.mktree("other", {"x": "f4"})
        assert_same_momenta(read_jets(f"{tmp_path}/*.root:dir/jets")[0], X)
        with pytest.raises(ValueError, match="a.root:dir/jets.*tree="):
            read_jets({str(path): "dir/jets"})

    def test_sound_files_are_not_called_damaged(self, tmp_path):
        np.save(tmp_path / "a.npy", np.ones((3, 5, 4)))
        with uproot.recreate(tmp_path / "b.root") as file:
            file["cutflow"] = np.histogram([1.0])
        (tmp_path / "c.csv").write_text("pt,eta,phi\n1,0,0\n")
        reasons = {"a.npy": r"as_jets\(np.load", "b.root": "no tree.*cutflow", "c.csv": "load it"}
        for name, reason in reasons.items():
            with pytest.raises(ValueError, match=reason) as caught:
                read_jets(tmp_path / name)
            assert "damaged" not in str(caught.value).replace(str(tmp_path), "")

    def test_hdf5_behind_a_header(self, X, tmp_path):
        with h5py.File(tmp_path / "a", "w", userblock_size=512) as file:
            file.update({name: padded(X.constituents[name], 200) for name in THREE})
        assert_same_momenta(read_jets(tmp_path / "a")[0], X, THREE)

    def test_a_branch_that_uproot_cannot_read_is_passed_over(
        self, X, particles, tmp_path, monkeypatch
    ):
        others = {f"other_{name}": X.constituents.E for name in (*POLAR, "base")}
        path, original = write_root(tmp_path / "a", particles | others), uproot.TBranch.array

        def array(branch, *args, **kwargs):
            if branch.name == "other_base":
                raise uproot.interpretation.identify.UnknownInterpretation("no rule", "a", "base")
            return original(branch, *args, **kwargs)

        monkeypatch.setattr(uproot.TBranch, "array", array)
        assert_same_momenta(read_jets(path, "part")[0], X)
        with pytest.raises(ValueError, match="'other_base' is of a type that cannot be read"):
            read_jets(path, "part", keep="other_base")

    def test_a_file_that_is_overwritten_while_it_is_read(self, X, tmp_path):
        def columns(jets):
            return {name: padded(jets.constituents[name], 200) for name in THREE}

        path, other = (
            write_hdf5(tmp_path / "a", columns(X)),
            write_hdf5(tmp_path / "b", columns(X[::-1])),
        )
        os.utime(path, (0, 0))
        jets = iter(open_jets(path, buffer_size=8)[0])
        next(jets)
        path.write_bytes(other.read_bytes())
        with pytest.raises(ValueError, match="has changed"):
            list(jets)

    @pytest.mark.parametrize("rntuple", [False, True])
    def test_one_large_basket_is_decoded_a_fixed_number_of_times(
        self, sample, tmp_path, monkeypatch, rntuple
    ):
        X = sample[0][:2000]
        columns = {name: X.constituents[name][:, :3] for name in THREE}
        path = write_root(tmp_path / "a", columns, rntuple=rntuple, step=len(X))
        owner = uproot.models.RNTuple.RField if rntuple else uproot.TBranch
        reads, original = [], owner.array

        def array(branch, *args, entry_start, entry_stop):
            reads.extend([branch.name] * (entry_stop > entry_start))
            return original(branch, *args, entry_start=entry_start, entry_stop=entry_stop)

        monkeypatch.setattr(owner, "array", array)
        assert_same_momenta(open_jets(path, buffer_size=160)[0].load(), as_jets(columns), THREE)
        assert reads.count("px") == 2  # to check the layout, and for all 100 blocks


def test_keeping_a_column_does_not_change_the_momentum(X, particles, tmp_path):
    path = write_root(tmp_path / "a", particles | {"part_pt": particles["part_E"]})
    jets, _ = read_jets(path, fields={name: f"part_{name}" for name in THREE}, keep="part_*")
    assert_same_momenta(jets, X)
    assert jets.constituents.part_pt.tolist() == X.constituents.E.tolist()


def test_a_vector_is_the_axis_in_memory_and_in_a_file(X, tmp_path):
    summed = ak.sum(momenta(X), axis=1) * 1.1
    jet = vector.zip({name: getattr(summed, name) for name in (*POLAR, "mass")})
    ak.to_parquet(jets := ak.Array({"part": X.constituents, "jet": jet}), tmp_path / "a")
    for found in (jets, read_jets(tmp_path / "a")[0]):
        np.testing.assert_allclose(jet_variable(found, "pt"), summed.pt, rtol=1e-6)


@pytest.mark.parametrize("prefix", ["jet", "fatJet"])
def test_an_axis_without_separators_is_read_as_in_memory(X, y, tmp_path, prefix):
    p, total = X.constituents, ak.sum(X.constituents.px + 1j * X.constituents.py, axis=1)
    axis = {"Pt": 1.1 * abs(total), "Eta": np.arcsinh(ak.sum(p.pz, axis=1) / abs(total))}
    axis |= {"Phi": np.angle(total.to_numpy()) + 0.05, "RawFactor": np.full(len(X), 0.02)}
    columns = {f"part_{name}": p[name] for name in ("px", "py", "pz", "E")}
    jets = ak.Array(columns | {prefix + name: values for name, values in axis.items()})
    ak.to_parquet(jets, path := tmp_path / "jets.parquet")
    featurizer = skjet.JetConstituentFeaturizer()
    expected = flat(featurizer.fit_transform(jets).constituents.features)
    assert featurizer.axis_columns_ == 3
    for options in ({}, {"inputs_of": make_tagger("pfn").fit(jets, y)}):
        found = featurizer.fit_transform(read_jets(path, **options)[0])
        np.testing.assert_allclose(flat(found.constituents.features), expected, atol=1e-5)
