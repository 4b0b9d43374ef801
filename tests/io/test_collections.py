"""Several collections, and collections without momenta, from files and from memory alike."""

import awkward as ak
import numpy as np
import pytest
import uproot

from skjet import JetConstituentFeaturizer, as_jets
from skjet._jets import flatten_jets
from skjet._jets.convert import open_collection
from skjet.io import from_events, open_jets, read_jets
from skjet.io._tables import FileTable
from tests.helpers import data_file, flat
from tests.io.writers import assert_same_momenta, momenta, write_hdf5, write_root

DEEPJET = {
    "jet_pt": [60.0, 40.0, 35.0],
    "jet_eta": [0.5, 1.0, 2.0],
    "isB": [1, 0, 0],
    "isC": [0, 0, 0],
    "isUDS": [0, 1, 0],
    "isG": [0, 0, 1],
    "sv_pt": [[20.0], [], []],
    "sv_eta": [[0.75], [], []],
    "sv_phi": [[1.0], [], []],
    "sv_dxy": [[0.5], [], []],
    "sv_d3d": [[1.5], [], []],
    "Cpfcan_pt": [[30.0, 0.0], [25.0], []],
    "Cpfcan_etarel": [[0.01, -0.02], [0.03], []],
    "Cpfcan_phirel": [[0.02, -0.01], [0.0], []],
    "Cpfcan_dxy": [[0.25, -1.0], [0.0], []],
    "Npfcan_pt": [[10.0], [15.0], [35.0]],
    "Npfcan_etarel": [[0.05], [-0.05], [0.0]],
    "Npfcan_phirel": [[0.0], [0.01], [0.0]],
}


@pytest.fixture
def columns(X):
    vertices = momenta(X)[ak.local_index(X.constituents) < np.arange(len(X)) % 3]
    columns = {f"part_{name}": X.constituents[name] for name in ("px", "py", "pz", "E")}
    columns |= {f"sv_{name}": getattr(vertices, name) for name in ("pt", "eta", "phi", "E")}
    return columns | {"sv_chi2": vertices.pt * 0 + 3, "hit_adc": X.constituents.pdgId[:, :1] * 0}


def assert_survives(jets, tmp_path):
    """Converting again, and a trip through Parquet, change nothing."""
    ak.to_parquet(jets, tmp_path / "again")
    for again in (as_jets(jets), read_jets(tmp_path / "again", label=None)[0]):
        assert ak.array_equal(again, jets, equal_nan=True, check_parameters=False)


def test_every_way_in_gives_the_same_collections(X, columns, tmp_path):
    options = {"other_collections": {"vertices": "sv", "hits": "HIT"}}
    path = write_root(tmp_path / "a", columns)
    events = {name: ak.unflatten(x, 3) for name, x in columns.items()}
    sizes = np.arange(len(X)) % 3
    for jets in (
        read_jets(path, **options)[0],
        open_jets(path, buffer_size=64, **options)[0][::-1].load()[::-1],
        as_jets(columns, **options),
        from_events(events, **options),
    ):
        assert_same_momenta(jets, X)
        assert jets.vertices.fields == ["px", "py", "pz", "E", "chi2"]
        assert ak.num(jets.vertices).tolist() == sizes.tolist()
        expected = X.constituents.px[ak.local_index(X.constituents) < sizes]
        np.testing.assert_allclose(flat(jets.vertices.px), flat(expected), rtol=1e-5)
        assert jets.hits.tolist() == [[{"adc": 0}]] * len(X)
        assert_survives(jets, tmp_path)


def test_units_reach_every_collection(X, tmp_path):
    in_mev = ak.zip({name: X.constituents[name] * 1000 for name in ("px", "py", "pz", "E")})
    nested = ak.Array({"part": in_mev, "sv": ak.with_field(in_mev[:, :1], 2.0, "dxy")})
    nested["jet"] = ak.Array({"pt": np.full(len(X), 5e5), "id": np.ones(len(X))})
    jets = as_jets(nested, momentum_unit="MeV", length_unit="cm")
    assert_same_momenta(jets, X)
    np.testing.assert_allclose(flat(jets.sv.E), X.constituents.E[:, 0], rtol=1e-6)
    assert set(flat(jets.sv.d0)) == {20}
    np.testing.assert_allclose(jets["jet.pt"], 500, rtol=1e-6)


def test_a_stream_reads_only_what_is_asked_of_each_collection(columns, tmp_path, monkeypatch):
    options = {"other_collections": {"sv": "sv", "hits": "hit"}}
    X, _ = open_jets(write_root(tmp_path / "a", columns | {"sv_dxy": columns["sv_pt"]}), **options)
    read, original = set(), FileTable.read

    def recording(self, name, entries):
        read.add(name)
        return original(self, name, entries)

    monkeypatch.setattr(FileTable, "read", recording)
    assert X._reading_only({"sv": ["dxy"]}).load().sv.fields == ["px", "py", "pz", "E", "d0"]
    assert read == {*columns, "sv_dxy"} - {"sv_chi2", "hit_adc"}


def test_two_spellings_of_a_length_are_both_kept_in_mm(columns, tmp_path):
    columns |= {"part_dxy": columns["part_E"] * 0 + 1, "part_d0": columns["part_E"] * 0 + 2}
    path = write_root(tmp_path / "a", columns)
    for jets in (
        read_jets(path, keep="part_*", length_unit="cm")[0],
        as_jets(columns, length_unit="cm"),
    ):
        assert (set(flat(jets.constituents.dxy)), set(flat(jets.constituents.d0))) == ({10}, {20})


def test_a_misspelt_momentum_is_an_error_even_in_a_named_collection(columns, tmp_path):
    for name, options in (
        ("part_py", {"collection": "part"}),
        ("sv_phi", {"other_collections": {"sv": "sv"}}),
    ):
        misspelt = {n + "x" * (n == name): x for n, x in columns.items()}
        with pytest.raises(ValueError, match=f"lack.*{name}'"):
            as_jets(misspelt, **options)
        with pytest.raises(ValueError, match=f"lack.*{name}'"):
            read_jets(write_root(tmp_path / "a", misspelt), **options)


def test_collections_that_cannot_be_had_are_named(columns, tmp_path):
    with pytest.raises(ValueError, match="prefix 'vtx'.*'part', 'sv'"):
        as_jets(columns, other_collections={"sv": "vtx"})
    with pytest.raises(ValueError, match="'sv_pt' has 0 entries but 'part_px'.*other_collections="):
        read_jets(write_root(tmp_path / "a", columns), keep="sv_*")
    short = {f"part_{name}": np.ones((5, 2)) for name in ("px", "py", "pz")} | {
        "sv_m": np.ones((4, 2))
    }
    with pytest.raises(ValueError, match="'sv_m' has 4 entries, but 'part_px' has 5"):
        read_jets(write_hdf5(tmp_path / "b", short), other_collections={"sv": "sv"})
    events = {n: ak.unflatten(x, [1, 95] if n[:2] == "sv" else [2, 94]) for n, x in columns.items()}
    with pytest.raises(ValueError, match="'sv_pt' and 'part_px' have different numbers of jets"):
        from_events(events, other_collections={"sv": "sv"})


def test_padding_without_momenta_needs_a_mask():
    tracks = {"trk_deta": np.array([[0.1, 0.0]]), "trk_dphi": np.array([[0.1, 0.0]])}
    with pytest.raises(ValueError, match="padded.*mask"):
        as_jets(tracks, collection="trk")
    jets = as_jets(tracks | {"trk_mask": np.array([[1, 0]])}, collection="trk")
    assert jets.constituents.tolist() == [[{"deta": 0.1, "dphi": 0.1}]]


@pytest.mark.parametrize("name", ["part_mask", "part_valid", "mask"])
def test_a_mask_is_honoured_in_memory(X, columns, name):
    mask = ak.local_index(X.constituents) % 2 == 0
    assert_same_momenta(as_jets(columns | {name: mask}), as_jets(X.constituents[mask]))


def test_featurized_jets_come_back_from_parquet(X, tmp_path):
    jets = JetConstituentFeaturizer(max_particles=8).fit_transform(X)
    assert_survives(jets, tmp_path)
    schemas = [
        flatten_jets(x).constituents.schema for x in (jets, read_jets(tmp_path / "again")[0])
    ]
    assert schemas[0] == schemas[1]
    assert len(schemas[0].features) == 7


class TestDeepJet:
    def test_angles_stay_relative_and_lengths_become_mm(self, tmp_path):
        options = {"collection": "Cpfcan", "other_collections": {"sv": "sv", "neutrals": "Npfcan"}}
        from_file, y = read_jets(write_root(tmp_path / "a", DEEPJET), **options)
        assert y.tolist() == ["isB", "isUDS", "isG"]
        for jets in (from_file, as_jets(DEEPJET, **options)):
            assert jets.constituents.pt.tolist() == DEEPJET["Cpfcan_pt"]
            assert jets.constituents.d0.tolist() == [[2.5, -10], [0], []]
            vertex = {"pt": 20, "eta": 0.75, "phi": 1, "d0": 5, "d3d": 15, "etarel": 0.25}
            assert jets.sv.tolist() == [[vertex], [], []]
            assert not open_collection(flatten_jets(jets), "sv").collections["sv"].has_momenta
            assert_survives(jets, tmp_path)

    def test_no_collection_in_memory_is_left_in_cm(self):
        assert as_jets(DEEPJET, collection="Cpfcan").sv.d0.tolist() == [[5], [], []]

    def test_vertices_are_never_suggested_or_taken_as_constituents(self, tmp_path):
        path = write_root(tmp_path / "a", DEEPJET)
        with pytest.raises(ValueError, match=r"of \['Cpfcan', 'Npfcan'\].*collection='Cpfcan'"):
            read_jets(path)
        for options in (
            {"collection": "sv"},
            {"fields": {n: f"sv_{n}" for n in ("pt", "eta", "phi")}},
        ):
            with pytest.raises(ValueError, match="are vertices"):
                read_jets(path, **options)

    def test_the_real_ntuple(self):
        path = data_file("public/deepjet_ttbar.root")
        X, y = read_jets(
            path,
            "Cpfcan",
            other_collections={"sv": "sv"},
            label=["isB", "isC", "isUDS", "isG"],
            keep=["Cpfcan_*", "sv_*", "gen_pt"],
            where="(jet_pt > 30) & (abs(jet_eta) < 2.4)",
        )
        stored = uproot.open(path)["deepntuplizer/tree"].arrays()
        stored = stored[stored.jet_pt > 30]
        assert (y == "isB").tolist() == (stored.isB == 1).tolist()
        assert X.gen_pt.tolist() == stored.gen_pt.tolist()
        assert X.sv.mass.tolist() == stored.sv_mass.tolist()
        np.testing.assert_allclose(flat(X.constituents.d0), 10 * flat(stored.Cpfcan_dxy), 1e-6)


class TestSalt:
    @pytest.fixture
    def tables(self):
        kinds = [("pt", "f4"), ("eta", "f2"), ("HadronConeExclTruthLabelID", "i4")]
        jets = np.array([(250e3, 0.5, 5), (40e3, -1, 0)], kinds)
        kinds = [(name, "f2") for name in ("qOverP", "deta", "dphi", "d0")]
        kinds += [("ftagTruthOriginLabel", "i4"), ("valid", "?")]
        blank = (np.nan, np.nan, np.nan, np.nan, -1, False)
        tracks = np.array([[(2**-12, 0.25, 0, 0.5, 3, True), blank], [blank, blank]], kinds)
        kinds = [(name, "f4") for name in ("pt", "eta", "phi")] + [("valid", "?")]
        hadrons = np.array([[(9e3, 0, 0, True), (np.nan, 0, 0, False)]] * 2, kinds)
        return {"jets": jets, "tracks": tracks, "tracks_loose": tracks, "truth_hadrons": hadrons}

    def test_tracks_in_gev_without_padding(self, tables, tmp_path):
        path = write_hdf5(tmp_path / "a", tables)
        assert read_jets(path)[0].constituents.fields == ["qOverP", "deta", "dphi", "d0"]
        from_file, y = read_jets(
            path, keep="tracks.ftagTruth*", other_collections={"loose": "tracks_loose"}
        )
        assert y.tolist() == [5, 0]
        assert ak.num(from_file.loose).tolist() == [1, 0]
        for jets in (from_file, as_jets(tables)):
            track = {"qOverP": 1000 * 2**-12, "deta": 0.25, "dphi": 0, "d0": 0.5}
            assert jets.constituents.tolist() == [[track | {"ftagTruthOriginLabel": 3}], []]
            assert flat(jets.constituents.deta).dtype == np.float32
            np.testing.assert_allclose(jets.jet_pt, [250, 40], rtol=1e-6)
            assert as_jets(jets).tolist() == jets.tolist()


def test_a_prefix_is_taken_out_of_columns_that_have_none():
    columns = {"pt": [[1.0], []], "eta": [[0.0], []], "phi": [[0.0], []], "sv_m": [[], [1.0, 2.0]]}
    jets = as_jets(columns, other_collections={"sv": "sv"})
    assert (jets.constituents.E.tolist(), jets.sv.mass.tolist()) == ([[1], []], [[], [1, 2]])
