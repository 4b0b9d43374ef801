"""Files in each layout, and in the variants that users have, read back to the jets written."""

import os
import pickle

import awkward as ak
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot

from skjet import as_jets
from skjet.io import open_jets, read_jets
from tests.helpers import tiny_tagger
from tests.io import writers
from tests.io.writers import assert_same_momenta, jetclass_columns, padded, write_hdf5, write_root

THREE = ("px", "py", "pz")


def parquet(**options):
    return lambda path, columns: ak.to_parquet(ak.Array(columns), path, **options)


def through_pandas(path, columns):
    pd.DataFrame({name: ak.to_list(values) for name, values in columns.items()}).to_parquet(path)


CONTAINERS = {
    "TTree": write_root,
    "one basket, lzma": lambda p, c: write_root(p, c, step=999, compression=uproot.LZMA(1)),
    "zstd, other tree": lambda p, c: write_root(p, c, "dir/jets", compression=uproot.ZSTD(1)),
    "RNTuple": lambda p, c: write_root(p, c, rntuple=True),
    "float64": lambda p, c: write_root(p, ak.values_astype(ak.Array(c), "f8")),
    "upper case": lambda p, c: write_root(
        p, {n.replace("part_p", "Part_P").replace("part_", "Part_"): x for n, x in c.items()}
    ),
    "reversed": lambda p, c: write_root(p, dict(reversed(c.items()))),
    "Parquet": parquet(),
    "row groups, gzip": parquet(row_group_size=17, compression="gzip", extensionarray=False),
    "pandas": through_pandas,
}


@pytest.mark.parametrize("buffer_size", [100, 10_000])
@pytest.mark.parametrize("container", CONTAINERS)
def test_jetclass(X, y, tmp_path, container, buffer_size):
    labels, path = np.array(["QCD", "Tbqq"])[y], tmp_path / "no_suffix"
    columns = jetclass_columns(X, labels)
    CONTAINERS[container](path, columns)
    jets, found = read_jets(path, buffer_size=buffer_size)
    assert_same_momenta(jets, X)
    assert found.tolist() == labels.tolist()
    assert {"d0", "dzerr", "isMuon", "charge"} < set(jets.constituents.fields)
    assert "deta" not in jets.constituents.fields
    assert set(jets.fields) == {"constituents"} | {name for name in columns if name[:4] == "jet_"}
    assert jets.jet_sdmass.tolist() == columns["jet_sdmass"].tolist()


@pytest.mark.parametrize("options", [{}, {"format": "fixed"}, {"complib": "zlib"}])
def test_top_reference(X, y, tmp_path, options):
    jets, found = read_jets(writers.write_top(tmp_path / "t.h5", X, y, **options), buffer_size=600)
    assert_same_momenta(jets, X)
    assert (found.tolist(), jets.fields) == (y.tolist(), ["constituents"])


def test_column_names_that_python_2_pickled_are_read_without_running_anything(X, y, tmp_path):
    path, trace = writers.write_top(tmp_path / "t.h5", X, y), tmp_path / "ran"
    with h5py.File(path, "r+") as file:
        attributes = file["table/table"].attrs
        attributes["values_block_1_kind"] = np.bytes_(
            b"(lp1\nS'ttv'\np2\naS'is_signal_new'\np3\na."
        )
        attributes["index_kind"] = np.bytes_(f"cos\nmkdir\n(V{trace}\ntR.".encode())
    assert read_jets(path)[1].tolist() == y.tolist()
    assert not trace.exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_quark_gluon_files_of_different_widths(X, y, tmp_path, save):
    for i, rows in enumerate((slice(0, 5), slice(5, None))):
        writers.write_quark_gluon(tmp_path / f"QG_{i}.npz", X[rows], y[rows], save)
    jets, found = read_jets(tmp_path / "QG_*.npz", buffer_size=200)
    assert_same_momenta(jets, X, (*THREE, "pdgId"))
    np.testing.assert_array_equal(found, y, strict=True)


@pytest.mark.parametrize("weights", ["weights", "training_weights"])
def test_atlas_is_converted_from_mev_and_needs_its_weights(X, y, tmp_path, weights):
    p, weight = writers.momenta(X), np.linspace(1, 2, len(y))
    jet = ak.sum(p, axis=1)
    columns = {"pt": p.pt * 1e3, "eta": p.eta, "phi": p.phi, "E": p.E * 1e3}
    columns = {f"fjet_clus_{name}": padded(values, 200) for name, values in columns.items()}
    columns |= {"fjet_pt": jet.pt * 1e3, "fjet_eta": jet.eta, "fjet_phi": jet.phi}
    columns |= {"fjet_m": jet.mass * 1e3, "labels": y, weights: weight}
    path = write_hdf5(tmp_path / "atlas.h5", columns, compression="gzip")
    jets, found = read_jets(path)
    assert_same_momenta(jets, X)
    np.testing.assert_allclose(jets.jet_mass, jet.mass, rtol=1e-6)
    assert (found.tolist(), jets.weight.tolist()) == (y.tolist(), weight.tolist())
    np.testing.assert_array_equal(
        tiny_tagger().fit(jets, found).predict_proba(jets),
        tiny_tagger().fit(jets, found, net__sample_weight=weight).predict_proba(jets),
    )
    assert "weight" not in read_jets(path, weight=None)[0].fields


def test_jetnet_is_labelled_by_file_name(X, tmp_path):
    p = writers.momenta(X)
    jet = ak.sum(p, axis=1)
    relative = [p.eta - jet.eta, p.deltaphi(jet), p.pt / jet.pt, p.pt * 0 + 1]
    particles = np.stack([padded(values, 200) for values in relative], axis=2)
    particles[..., 2] += 1e-9 * (particles[..., 3] == 0)  # only the mask tells this padding
    jets = np.stack([jet.pt, jet.eta, jet.mass, ak.num(p)], axis=1)
    for name in ("g150", "t"):
        write_hdf5(
            tmp_path / f"{name}.hdf5", {"particle_features": particles, "jet_features": jets}
        )
    found, y = read_jets(tmp_path / "*.hdf5")
    assert y.tolist() == ["g"] * len(X) + ["t"] * len(X)
    turned = p.rotateZ(-jet.phi)
    assert_same_momenta(found[: len(X)], as_jets(turned), THREE)


def test_hls4ml(X, y, tmp_path):
    particles, jets = np.zeros((len(X), 200, 16)), np.zeros((len(X), 59))
    for i, name in enumerate((*THREE, "E")):
        particles[..., i] = padded(X.constituents[name], 200)
    jets[np.arange(len(y)), np.where(y, -2, -6)] = 1
    columns = {"jetConstituentList": particles, "jets": jets, "particleFeatureNames": [b"j1"] * 17}
    found, labels = read_jets(write_hdf5(tmp_path / "jets.h5", columns))
    assert_same_momenta(found, X)
    assert labels.tolist() == np.where(y, "t", "g").tolist()


def test_a_field_mapping_with_units(X, y, tmp_path):
    p = X.constituents
    columns = {"a": p.px * 1e3, "b": p.py * 1e3, "c": p.pz * 1e3, "ip": p.px * 0 + 2, "iso": p.E}
    path = write_root(tmp_path / "own.root", columns | {"m": y * 1e3, "cls": y, "w": y + 0.5})
    with pytest.raises(ValueError, match="own.root.*fields="):
        read_jets(path)
    fields = {"px": "a", "py": "b", "pz": "c", "d0": "ip", "jet_mass": "m"}
    options = {"label": "cls", "weight": "w", "momentum_unit": "MeV", "length_unit": "cm"}
    jets, found = read_jets(path, fields=fields, keep="is*", **options)
    assert_same_momenta(jets, X, THREE)
    assert ak.all(jets.constituents.d0 == 20)
    assert jets.constituents.iso.tolist() == p.E.tolist()
    assert jets.jet_mass.to_numpy().round().tolist() == found.tolist() == y.tolist()
    assert jets.weight.tolist() == (y + 0.5).tolist()


def test_compound_and_variable_length_hdf5(X, y, tmp_path):
    tracks = np.zeros((len(X), 200), [*((name, ">f4") for name in THREE), ("valid", "?")])
    for name in THREE:
        tracks[name] = padded(X.constituents[name], 200)
    tracks["valid"] = tracks["px"] != 0
    tracks["px"][~tracks["valid"]] = np.nan
    jets = np.rec.fromarrays([np.where(y, b"top", b"QCD")], names="label")
    found, labels = read_jets(write_hdf5(tmp_path / "a.h5", {"tracks": tracks, "jets": jets}))
    assert_same_momenta(found, X, THREE)
    assert labels.tolist() == np.where(y, "top", "QCD").tolist()
    lists = {n: np.array([jet.to_numpy() for jet in X.constituents[n]], object) for n in THREE}
    path = write_hdf5(tmp_path / "b.h5", lists, dtype=h5py.vlen_dtype("f4"))
    assert_same_momenta(read_jets(path)[0], X, THREE)


def test_labels_from_a_mapping_and_files_through_fsspec(X, tmp_path):
    for name, rows in {"a1": slice(0, 10), "a0": slice(10, 15), "b": slice(15, 17)}.items():
        ak.to_parquet(X[rows], f"memory://skjet/{name}.parquet")
    jets, y = read_jets({"top": "memory://skjet/a*", "QCD": ["memory://skjet/b.parquet"]})
    fsspec.filesystem("memory").rm("/skjet", recursive=True)
    assert y.tolist() == ["top"] * 15 + ["QCD"] * 2
    assert_same_momenta(jets, X[[*range(10, 15), *range(10), 15, 16]])


@pytest.mark.parametrize("container", ["TTree", "Parquet"])
def test_an_empty_file_among_others(X, tmp_path, container):
    for i, rows in enumerate((slice(0), slice(5), slice(0))):
        CONTAINERS[container](tmp_path / f"{i}", jetclass_columns(X[rows], "Hbb"))
    assert_same_momenta(read_jets(tmp_path / "*")[0], X[:5])
    assert len(read_jets(tmp_path / "0")[0]) == 0


class TestErrorsNameTheFileAndTheCause:
    @pytest.fixture
    def columns(self, X):
        return jetclass_columns(X, "Hbb")

    @pytest.mark.parametrize("kind", ["TTree", "RNTuple", "Parquet", "top", "npz"])
    @pytest.mark.parametrize("share", [0.02, 0.6])
    def test_truncation(self, X, y, columns, tmp_path, kind, share):
        path = tmp_path / "cut.npz"
        if kind in CONTAINERS:
            CONTAINERS[kind](path, columns)
        else:
            (writers.write_top if kind == "top" else writers.write_quark_gluon)(path, X, y)
        os.truncate(path, int(share * path.stat().st_size))
        with pytest.raises(ValueError, match="cut.npz.*truncated"):
            read_jets(path)

    def test_a_missing_branch_is_not_made_up_for_by_truth(self, columns, tmp_path):
        columns |= {f"genpart_{name}": columns[f"part_{name}"] for name in THREE}
        del columns["part_py"]
        with pytest.raises(ValueError, match="a.root.*part_py"):
            read_jets(write_root(tmp_path / "a.root", columns))

    def test_several_collections(self, columns, tmp_path):
        columns |= {f"track_{name}": columns[f"part_{name}"][:, :2] for name in THREE}
        path = write_root(tmp_path / "a.root", columns)
        with pytest.raises(ValueError, match=r"\['part', 'track'\]"):
            read_jets(path)
        assert ak.all(ak.num(read_jets(path, "track")[0].constituents) == 2)

    def test_files_that_disagree(self, columns, tmp_path):
        write_root(tmp_path / "a.root", columns)
        del columns["part_charge"]
        write_root(tmp_path / "b.root", columns)
        with pytest.raises(ValueError, match=r"a.root has \['charge'\].*b.root"):
            read_jets(tmp_path / "*.root")

    def test_labels_that_are_not_one_hot(self, columns, tmp_path):
        columns["label_QCD"] = columns["label_Hbb"]
        with pytest.raises(ValueError, match="a.root.*exactly one"):
            read_jets(write_root(tmp_path / "a.root", columns))

    def test_a_bad_jet_is_found_by_its_place_in_its_file_and_can_be_left_out(self, X, tmp_path):
        columns = jetclass_columns(X, "Hbb")
        write_root(tmp_path / "a.root", columns)
        columns["part_px"] = columns["part_px"] * np.where(np.arange(len(X)) == 77, np.nan, 1)
        write_root(tmp_path / "b.root", columns)
        jets, _ = open_jets(tmp_path / "*.root", buffer_size=200)
        with pytest.raises(ValueError, match="b.root: 'part_px' is NaN.* jet 77"):
            jets[::-1].load()
        assert len(jets[np.arange(len(jets)) != len(X) + 77].load()) == 2 * len(X) - 1

    def test_a_file_that_changes_after_opening(self, columns, tmp_path):
        jets, _ = open_jets(write_root(tmp_path / "a.root", columns))
        write_root(tmp_path / "a.root", ak.Array(columns)[:50])
        with pytest.raises(ValueError, match="a.root has changed"):
            pickle.loads(pickle.dumps(jets)).load()

    def test_paths(self, columns, tmp_path):
        path = write_root(tmp_path / "a.root", columns)
        (tmp_path / "page.root").write_text("<html>")
        np.savez(tmp_path / "objects.npz", px=np.array([[1.0], [2.0, 3.0]], object))
        for paths, kind, message in [
            (tmp_path / "b*.root", FileNotFoundError, r"b\*.root"),
            (tmp_path / "b.root", FileNotFoundError, "b.root"),
            (tmp_path, IsADirectoryError, "pattern"),
            ({0: path, 1: tmp_path / "a*"}, ValueError, "a.root is listed 2 times"),
            (tmp_path / "page.root", ValueError, "not a ROOT, Parquet"),
            (tmp_path / "objects.npz", ValueError, "pickled"),
        ]:
            with pytest.raises(kind, match=message):
                read_jets(paths)


class TestFilesAsUsersSaveThem:
    @pytest.fixture
    def particles(self, X):
        return {f"part_{name}": X.constituents[name] for name in THREE}

    @pytest.fixture
    def frame(self, particles, y):
        columns = {name: values.tolist() for name, values in particles.items()}
        return pd.DataFrame(columns | {"label": pd.Categorical(np.where(y, "top", "QCD"))})

    def test_categorical_labels_and_an_empty_file_from_pandas(self, frame, tmp_path):
        frame[:0].to_parquet(tmp_path / "0")
        frame.to_parquet(tmp_path / "1", row_group_size=10)
        assert read_jets(tmp_path / "*")[1].tolist() == frame.label.tolist()

    @pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
    def test_text_labels_in_a_pandas_hdf5_file(self, X, y, frame, tmp_path):
        table = (
            pd.read_hdf(writers.write_top(tmp_path / "a", X, y), key="table")
            .drop(columns="is_signal_new")
            .copy()
        )
        table.assign(label=frame.label).to_hdf(tmp_path / "b", key="k", format="table")
        assert read_jets(tmp_path / "b")[1].tolist() == frame.label.tolist()
        table.assign(label=frame.label.astype(object)).to_hdf(tmp_path / "c", key="k")
        with pytest.raises(ValueError, match="format='table'"):
            read_jets(tmp_path / "c")

    def test_padded_events_with_a_mask_and_empty_slots(self, X, y, tmp_path):
        def in_slots(values):  # two jets and an empty slot in each event
            pairs = values.reshape(48, 2, *values.shape[1:])
            return np.concatenate([pairs, np.zeros_like(pairs[:, :1])], axis=1)

        mask = in_slots(padded(X.constituents.E, 200)) > 0
        columns = {
            f"part_{n}": np.where(mask, in_slots(padded(X.constituents[n], 200)), -999)
            for n in THREE
        }
        columns |= {"mask": mask, "Jet_weight": in_slots(y + 1.0), "run": np.arange(48)[:, None]}
        columns |= {"label_top": in_slots(y), "label_QCD": in_slots(1 - y)}
        jets, labels = read_jets(write_hdf5(tmp_path / "a", columns), keep="run")
        assert_same_momenta(jets, X, THREE)
        assert ((labels == "top").tolist(), jets.weight.tolist()) == (y.tolist(), (y + 1).tolist())
        assert jets.run.tolist() == jets.event_index.tolist() == np.arange(48).repeat(2).tolist()
        with pytest.raises(ValueError, match="weight is ambiguous"):
            read_jets(write_hdf5(tmp_path / "b", columns | {"weight": np.ones(48)}))

    def test_other_objects_never_stand_in_for_the_constituents(self, particles, tmp_path):
        vertices = {name.replace("part", "sv"): x[:, :2] for name, x in particles.items()}
        assert (
            ak.min(
                ak.num(read_jets(write_root(tmp_path / "a", particles | vertices))[0].constituents)
            )
            > 2
        )
        del particles["part_py"]
        for columns, message in ((particles | vertices, "part_py"), (vertices, "other objects")):
            with pytest.raises(ValueError, match=message):
                read_jets(write_root(tmp_path / "b", columns))

    def test_labels_are_not_guessed(self, X, particles, y, tmp_path):
        with pytest.raises(ValueError, match="label is ambiguous"):
            read_jets(
                write_root(tmp_path / "a", particles | {"label": y, "label_b": y, "label_c": 1 - y})
            )
        jet = ak.sum(writers.momenta(X), axis=1)
        axis = {"pt": jet.pt, "y": jet.rapidity, "phi": jet.phi}
        jets, labels = read_jets(write_root(tmp_path / "b", particles | axis))
        assert (labels, jets.jet_y.tolist()) == (None, jet.rapidity.tolist())

    def test_a_partial_mapping_adds_to_what_is_recognised(self, particles, y, tmp_path):
        path = write_root(tmp_path / "a", particles | {"msd": y * 1e3, "ip": particles["part_px"]})
        jets, _ = read_jets(path, fields={"fjet_m": "msd", "dxy": "ip"}, momentum_unit="MeV")
        np.testing.assert_allclose(jets.fjet_m, y, rtol=1e-6)
        assert jets.constituents.fields == [*THREE, "E", "d0"]

    def test_an_unnamed_array_is_not_taken_for_the_quark_gluon_set(self, X, y, tmp_path):
        np.savez(tmp_path / "a.npz", X=np.stack([padded(X.constituents.E, 9)] * 4, axis=2), y=y)
        with pytest.raises(ValueError, match="columns="):
            read_jets(tmp_path / "a.npz")

    def test_a_link_to_a_listed_file_is_a_repeat(self, particles, tmp_path):
        (tmp_path / "b").symlink_to(write_root(tmp_path / "a", particles))
        with pytest.raises(ValueError, match="listed 2 times"):
            read_jets(tmp_path / "*")


class TestMappedFields:
    @pytest.fixture
    def columns(self, X):
        return {n: x for n, x in jetclass_columns(X, "QCD").items() if not n.startswith("label")}

    @pytest.mark.parametrize("extra", [{}, {"jet_pt": "corrected"}])
    def test_the_energy_and_the_axis_are_still_found(self, X, columns, tmp_path, extra):
        path = write_root(tmp_path / "a", columns | {"corrected": columns["jet_pt"] * 1.1})
        jets, _ = read_jets(path, fields={name: f"part_{name}" for name in THREE} | extra)
        assert_same_momenta(jets, X)
        assert jets.constituents.fields == [*THREE, "E"]
        assert set(jets.fields) == {"constituents", "jet_pt", "jet_eta", "jet_phi", "jet_energy"}
        np.testing.assert_allclose(jets.jet_pt, columns["jet_pt"] * (1.1 if extra else 1), 1e-6)

    def test_positions_are_not_taken_for_momenta(self, X, tmp_path):
        columns = {f"vtx_{axis}": X.constituents[f"p{axis}"] for axis in "xyz"}
        path = write_root(tmp_path / "a", columns | {"trk_PtCorr": X.constituents.E})
        with pytest.raises(ValueError, match=r"collections \['vtx'\].*fields="):
            read_jets(path)
        with pytest.raises(ValueError, match="may be positions"):
            as_jets(columns)
        assert_same_momenta(read_jets(path, "vtx")[0], X, THREE)
        assert_same_momenta(as_jets(columns, collection="vtx"), X, THREE)
