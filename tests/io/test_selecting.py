"""Labels, selections and bad jets: X, y and the scores stay aligned."""

import awkward as ak
import numpy as np
import pytest
import uproot

from skjet import WorkingPointClassifier
from skjet.io import open_jets, read_jets, score_files, to_events
from skjet.io._tables import FileTable
from tests.helpers import flat, tiny_tagger
from tests.io.writers import (
    COUNTS,
    assert_same_momenta,
    in_events,
    jetclass_columns,
    nano_columns,
    padded,
    write_root,
)

BAD = [3, 40, 41, 77]


@pytest.fixture
def columns(X, y):
    columns = jetclass_columns(X, "QCD")
    return {n: x for n, x in columns.items() if not n.startswith("label")} | {"flavour": 5 * y}


@pytest.fixture
def faulty(columns, tmp_path):
    def at(row, value, otherwise=1):
        return np.where(np.arange(96) == row, value, otherwise)

    columns["part_px"] = columns["part_px"] * at(3, np.nan)
    for name in ("part_px", "part_py", "part_pz", "part_energy", "jet_pt", "jet_energy"):
        columns[name] = columns[name] * at(40, 200)
    columns["jet_phi"] = columns["jet_phi"] + at(41, 3, 0)
    columns["jet_eta"] = columns["jet_eta"] * at(77, np.nan)
    return write_root(tmp_path / "a.root", columns)


def scores_in(paths):
    return uproot.open(paths[0])["Scores"].arrays()


class TestLabels:
    def test_expressions(self, columns, y, tmp_path):
        path = write_root(tmp_path / "a", columns)
        X, found = read_jets(path, label="flavour == 5", weight="1 + flavour / 5")
        assert (found.tolist(), X.weight.tolist()) == ((y == 1).tolist(), (y + 1).tolist())
        found = read_jets(path, label={"b": "flavour > 4", "light": "flavour == 0"})[1]
        assert found.tolist() == np.where(y, "b", "light").tolist()
        found = read_jets(path, label="jet_sdmass / jet_pt")[1]
        np.testing.assert_allclose(found, columns["jet_sdmass"] / columns["jet_pt"], rtol=1e-6)

    def test_a_jet_of_no_listed_class_is_never_given_one(self, X, columns, tmp_path):
        kind = np.arange(96) % 3
        path = write_root(tmp_path / "a", columns | {"isB": kind == 0, "isC": kind == 1})
        with pytest.raises(ValueError, match="jet 2 .*32 of 96 jets.*where="):
            read_jets(path, label=["isB", "isC"])
        with pytest.warns(UserWarning, match="Skipped 32 of 96"):
            skipped = read_jets(path, label=["isB", "isC"], errors="skip")
        for jets, y in (skipped, read_jets(path, label=["isB", "isC"], where="isB | isC")):
            assert y.tolist() == ["isB", "isC"] * 32
            assert_same_momenta(jets, X[kind < 2])

    def test_letter_case_makes_no_new_class(self, columns, y, tmp_path):
        write_root(tmp_path / "0", columns | {"label_a": y, "label_b": 1 - y})
        write_root(tmp_path / "1", columns | {"Label_A": y, "label_b": 1 - y})
        for order in ("01", "10"):
            found = read_jets([tmp_path / name for name in order])[1]
            assert found.tolist() == np.where(y, "A", "b").tolist() * 2
        with pytest.raises(ValueError, match="one class or several"):
            read_jets(write_root(tmp_path / "2", columns | {"label_a": y, "label_A": 1 - y}))

    def test_bytes_are_decoded(self, X, y, tmp_path):
        names = np.where(y, "τ", "QCD")
        columns = {name: padded(X.constituents[name], 9) for name in ("px", "py", "pz")}
        np.savez(tmp_path / "a.npz", **columns, label=np.strings.encode(names))
        ak.to_parquet(ak.Array(columns | {"label": [n.encode() for n in names]}), tmp_path / "b")
        for name in ("a.npz", "b"):
            assert read_jets(tmp_path / name)[1].tolist() == names.tolist()


class TestWhere:
    def test_a_stream_reads_only_the_columns_that_it_names(
        self, X, y, columns, tmp_path, monkeypatch
    ):
        many = ak.concatenate([ak.Array(columns)] * 3)
        path, read, original = write_root(tmp_path / "a", many), set(), FileTable.read

        def recording(self, name, entries):
            read.update([name] * (entries.stop > 200))  # the first few jets are checked
            return original(self, name, entries)

        monkeypatch.setattr(FileTable, "read", recording)
        jets, found = open_jets(path, label="flavour", where="abs(jet_eta) < 0.5")
        assert read == {"jet_eta", "flavour"}
        central = abs(many.jet_eta.to_numpy()) < 0.5
        assert found.tolist() == (5 * np.tile(y, 3))[central].tolist()
        assert_same_momenta(jets.load(), ak.concatenate([X] * 3)[central])

    def test_events_keep_their_places(self, X, tmp_path):
        path = write_root(tmp_path / "a", nano_columns(X[: sum(COUNTS)], True), "Events")
        where = "(jet_index == 0) & (genWeight > 1) & (FatJet_hadronFlavour < 6)"
        jets, y = read_jets(path, label="FatJet_hadronFlavour", where=where)
        expected = in_events([None, None, 2, 3, None, None, None, None])
        assert to_events(jets, y).tolist() == expected.tolist()

    def test_fields_are_in_gev(self, columns, tmp_path):
        in_mev = {n: x * 1000 for n, x in columns.items() if n[5:] in ("px", "py", "pz")}
        path = write_root(tmp_path / "a", in_mev | {"jet_pt": columns["jet_pt"] * 1000})
        jets, _ = read_jets(path, momentum_unit="MeV", where="jet_pt > 600")
        assert 0 < len(jets) == ak.sum(columns["jet_pt"] > 600) < 96

    @pytest.mark.parametrize(
        ("where", "message"),
        [
            ("jet_pt", "true or false"),
            ("part_px > 0", "one value for each jet"),
            ("jet_tp > 0", "no column 'jet_tp'.*jet_pt"),
        ],
    )
    def test_bad_selections(self, columns, tmp_path, where, message):
        with pytest.raises(ValueError, match=message):
            open_jets(write_root(tmp_path / "a", columns), where=where)


class TestBadJets:
    @pytest.mark.parametrize("read", [read_jets, open_jets])
    def test_they_are_reported_and_left_out(self, X, y, faulty, read):
        with pytest.raises(ValueError, match="a.root: 'part_px' is NaN.* jet 3.*errors='skip'"):
            read_jets(faulty)
        with pytest.warns(UserWarning, match=r"Skipped 4 of 96 jets of .*a.root \(3, 40, 41, 77\)"):
            jets, found = read(faulty, label="flavour", errors="skip", buffer_size=100)
        assert found.tolist() == np.delete(5 * y, BAD).tolist()
        assert_same_momenta(
            jets if read is read_jets else jets.load(), X[np.delete(np.arange(96), BAD)]
        )

    def test_a_fault_of_the_whole_file_is_not_skipped(self, columns, tmp_path):
        path = write_root(tmp_path / "a", columns | {"part_d0err": columns["part_d0err"] - 1})
        with pytest.raises(ValueError, match="too many to skip.*'part_d0err' is negative"):
            read_jets(path, errors="skip")

    def test_they_get_nan_in_score_files(self, y, columns, tmp_path, request):
        good, _ = read_jets(write_root(tmp_path / "good", columns))
        tagger = tiny_tagger().set_params(features__features="full").fit(good, y)
        # This one is valid, and only a model that reads d0 refuses it.
        columns["part_d0val"] = columns["part_d0val"] * np.where(np.arange(96) == 90, np.nan, 1)
        path = request.getfixturevalue("faulty")
        with pytest.raises(ValueError, match="jet 3.*errors='skip'"):
            score_files(tagger, path, tmp_path)
        with pytest.warns(UserWarning, match=r"\(3, 40, 41, 77, 90\)"):
            found = scores_in(
                score_files(
                    tagger, path, tmp_path, errors="skip", where="flavour == 0 or jet_pt > 0"
                )
            )
        expected = tagger.predict_proba(good)[:, 1]
        expected[[*BAD, 90]] = np.nan
        np.testing.assert_allclose(found.score_1, expected, atol=1e-6)

    def test_jets_that_are_not_selected_keep_their_entries(self, X, y, columns, tmp_path):
        tagger, path = tiny_tagger().fit(X, y), write_root(tmp_path / "a", columns)
        found = scores_in(score_files(tagger, path, tmp_path, where="flavour == 5"))
        np.testing.assert_allclose(
            found.score_1, np.where(y, tagger.predict_proba(X)[:, 1], np.nan), atol=1e-5
        )

    def test_jets_without_stored_constituents_get_nan_and_pass_nothing(self, X, y, tmp_path):
        columns = nano_columns(X[: sum(COUNTS)], True)
        stored = columns["FatJetPFCands_jetIdx"] != 1
        columns |= {n: x[stored] for n, x in columns.items() if n.startswith("FatJetPFCands")}
        points = WorkingPointClassifier(tiny_tagger(), {"loose": 0.4}, random_state=0).fit(X, y)
        points.thresholds_ = {"loose": np.full_like(points.thresholds_["loose"], -np.inf)}
        found = scores_in(
            score_files(points, write_root(tmp_path / "a", columns, "Events"), tmp_path)
        )
        empty = flat(ak.local_index(found.score_1)) == 1
        assert np.isnan(flat(found.score_1)).tolist() == empty.tolist()
        assert flat(found.passes_loose).tolist() == (~empty).tolist()
