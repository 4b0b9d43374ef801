"""Events to jets and back, on files written here and on real ones."""

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from skjet import JetObservables, WorkingPointClassifier, as_jets
from skjet.io import from_events, open_jets, read_jets, score_files, to_events, write_scores
from skjet.pretrained import JETCLASS_CLASSES, from_weaver
from tests.helpers import data_file, flat, tiny_tagger
from tests.io.writers import (
    COUNTS,
    assert_same_momenta,
    in_events,
    momenta,
    nano_columns,
    per_event,
    write_root,
)


@pytest.fixture
def jets(X):
    return X[: sum(COUNTS)]


@pytest.mark.parametrize("rntuple", [False, True])
@pytest.mark.parametrize(
    ("puppi", "names"),
    [
        (True, ()),
        (True, ("JetPFCands",)),
        (False, ("JetPFCands",)),
        (False, ("FatJetPFCand", "PFCand", "pfCandIdx")),
    ],
)
def test_nanoaod(jets, tmp_path, puppi, names, rntuple):
    path = write_root(tmp_path / "n.root", nano_columns(jets, puppi, *names), "Events", rntuple, 3)
    label = (names[0].partition("PF")[0] if names else "FatJet") + "_hadronFlavour"
    found, y = read_jets(path, label=label, buffer_size=16)
    assert_same_momenta(found, jets)
    assert (
        flat(found.constituents.d0).tolist() == (5.0 * flat(jets.constituents.charge != 0)).tolist()
    )
    assert y.tolist() == list(range(8))
    assert found.event_index.tolist() == found.genWeight.tolist() == [1, 1, 2, 4, 4, 4, 5, 5]
    assert found.jet_index.tolist() == [0, 1, 0, 0, 1, 2, 0, 1]


def test_nanoaod_whose_jets_were_skimmed_is_refused(jets, tmp_path):
    columns = nano_columns(jets, True)
    columns |= {n: x[:, :1] for n, x in columns.items() if n.startswith("FatJet_")}
    with pytest.raises(ValueError, match="jetIdx.*entry 1.*skim"):
        read_jets(write_root(tmp_path / "n.root", columns, "Events"))


def test_delphes_with_the_stock_card(jets, tmp_path):
    p, code = momenta(jets), per_event(jets.constituents.pdgId)
    charge, ids = per_event(jets.constituents.charge), 100 + ak.local_index(per_event(p.pt))
    shared = {"fUniqueID": ids, "Eta": per_event(p.eta), "Phi": per_event(p.phi)}
    tracks = ak.zip(
        shared | {"PT": per_event(p.pt), "PID": code, "Charge": charge, "DZ": ids * 0 + 7.0}
    )
    towers = ak.zip(shared | {"ET": per_event(p.pt)})
    refs = in_events(ak.unflatten(ak.flatten(ids), ak.num(p)))
    jet = in_events(ak.sum(p, axis=1))
    own = {"PT": jet.pt, "Eta": jet.eta, "Phi": jet.phi, "Mass": jet.mass}
    columns = {
        "Jet": ak.zip(own | {"Constituents": ak.zip({"refs": refs}, depth_limit=2)}, depth_limit=2),
        "EFlowTrack": tracks[charge != 0],
        "EFlowPhoton": towers[code == 22],
        "EFlowNeutralHadron": towers[(charge == 0) & (code != 22)],
        "Vertex": ak.Array([[{"Z": 5.0}, {"Z": 1.0}]] * 7),
    }
    found, y = read_jets(write_root(tmp_path / "d.root", columns, "Delphes", rntuple=True))
    assert_same_momenta(found, jets, ("px", "py", "pz", "charge"))
    assert y is None
    assert ak.all((found.constituents.pdgId == 22) == (jets.constituents.pdgId == 22))
    assert ak.all(found.constituents.dz == 2 * (jets.constituents.charge != 0))


def nested_forms(jets):
    p, jet = jets.constituents, ak.sum(momenta(jets), axis=1)
    axis = {"pt": jet.pt, "eta": jet.eta, "phi": jet.phi}
    records = in_events(ak.zip(axis | {"constituents": p}, depth_limit=1))
    columns = {f"part_{name}": in_events(p[name]) for name in p.fields}
    columns |= {f"jet_{name}": in_events(values) for name, values in axis.items()}
    muons = ak.Array([[{"pt": 1.0, "eta": 0.0, "phi": 0.0}]] * 7)
    return {
        "particles": in_events(p),
        "vectors": in_events(vector.zip({name: p[name] for name in ("px", "py", "pz", "E")})),
        "records": records,
        "event records": ak.Array({"FatJet": records, "Muon": muons, "met": np.arange(7.0)}),
        "columns": ak.Array(columns | {"met": np.arange(7.0)}),
    }


@pytest.mark.parametrize("form", ["particles", "vectors", "records", "event records", "columns"])
def test_any_nesting_goes_to_jets_and_back(jets, tmp_path, form):
    events = nested_forms(jets)[form]
    found = from_events(events)
    assert_same_momenta(found, jets)
    assert ("jet_pt" in found.fields) == (form not in ("particles", "vectors"))
    assert to_events(found, np.arange(8)).tolist() == in_events(np.arange(8)).tolist()
    if "met" in events.fields:
        assert found.met.tolist() == found.event_index.tolist()
        ak.to_parquet(events, tmp_path / "events.parquet", row_group_size=2)
        from_file, _ = read_jets(tmp_path / "events.parquet", keep="met", buffer_size=16)
        assert_same_momenta(from_file, jets)
        assert set(from_file.fields) == set(found.fields)


def test_selected_and_reordered_jets_return_to_their_places(jets):
    found = from_events(in_events(jets.constituents))[[7, 0, 4]]
    expected = [[], [2, None], [None], [], [None, 3, None], [None, 1], []]
    assert to_events(as_jets(found), [1, 2, 3]).tolist() == expected
    with pytest.raises(ValueError, match="repeated"):
        to_events(found[[0, 0]], [1, 2])
    with pytest.raises(ValueError, match="do not come from events"):
        to_events(jets, np.arange(8))


def test_events_of_different_files_are_different_groups(jets, tmp_path):
    for name in "ab":
        write_root(tmp_path / f"{name}.root", nano_columns(jets, True), "Events")
    X, _ = open_jets(tmp_path / "*.root")
    assert np.unique(X.event_index).tolist() == [1, 2, 4, 5, 8, 9, 11, 12]
    for train, test in GroupKFold(3).split(X, groups=X.event_index):
        assert not set(X[train].load().event_index.tolist()) & set(X[test].event_index)


@pytest.mark.parametrize("suffix", [".root", ".parquet"])
def test_scores_are_written_in_the_nesting_of_their_files(X, y, jets, tmp_path, suffix):
    def read(path):
        return uproot.open(path)["Scores"].arrays() if suffix == ".root" else ak.from_parquet(path)

    tagger = tiny_tagger().fit(X, y)
    paths = [write_root(tmp_path / "nano.root", nano_columns(jets, True), "Events"), tmp_path / "f"]
    ak.to_parquet(X, paths[1])
    nested, plain = map(read, score_files(tagger, paths, tmp_path / "out", suffix=suffix))
    assert ak.num(nested.score_1).tolist() == COUNTS
    found = read_jets(paths[0])[0]
    np.testing.assert_allclose(flat(nested.score_1), tagger.predict_proba(found)[:, 1], atol=1e-6)
    np.testing.assert_allclose(plain.score_0, tagger.predict_proba(X)[:, 0], atol=1e-6)
    with pytest.raises(FileExistsError):
        score_files(tagger, paths, tmp_path / "out", suffix=suffix)
    write_scores(
        path := tmp_path / f"some{suffix}",
        found[1:],
        {"s": np.ones(7, "f4"), "ok": np.ones(7, bool)},
    )
    assert flat(read(path).ok).tolist() == [False, *[True] * 7]
    np.testing.assert_array_equal(flat(read(path).s), [np.nan, *[1] * 7])


def test_score_files_writes_who_passes_a_working_point(X, y, tmp_path):
    points = WorkingPointClassifier(tiny_tagger(), {"loose": 0.4}, random_state=0).fit(X, y)
    ak.to_parquet(X, tmp_path / "a")
    (path,) = score_files(points, tmp_path / "a", tmp_path, suffix=".parquet")
    assert ak.from_parquet(path).passes_loose.tolist() == points.passes(X).loose.tolist()
    np.testing.assert_allclose(ak.from_parquet(path).score_1, points.predict_proba(X)[:, 1])


REAL = [
    ("JetClassII_example.parquet", None, 100, 4529),
    ("events_delphes_example.root", "JetPUPPIAK8", 22, 772),  # and 137 of zero pT, see below
    ("pfnano.root", "FatJet", 24, 1076),
]


@pytest.mark.parametrize(("name", "collection", "n_jets", "n_particles"), REAL)
def test_real_files_and_the_published_network(name, collection, n_jets, n_particles):
    X, _ = read_jets(data_file(f"public/{name}"), collection)
    assert (len(X), ak.sum(ak.num(X.constituents))) == (n_jets, n_particles)
    for features in ("kin", "full"):
        tagger = from_weaver(
            data_file(f"public/ParticleNet_{features}.pt"), features, JETCLASS_CLASSES, k=16
        )
        p = tagger.predict_proba(X)
        assert p.max(axis=1).mean() > 0.4
        files, _ = open_jets(data_file(f"public/{name}"), collection, buffer_size=16)
        np.testing.assert_allclose(tagger.predict_proba(files), p, atol=1e-5)


@pytest.mark.parametrize(("collection", "n_jets"), [("FatJet", 24), ("Jet", 64)])
def test_pfnano_sums_to_its_raw_momenta(collection, n_jets):
    X, _ = read_jets(data_file("public/pfnano.root"), collection)
    assert len(X) == n_jets
    np.testing.assert_allclose(
        ak.sum(momenta(X), axis=1).pt, X.jet_pt * (1 - X.jet_rawFactor), rtol=3e-3
    )
    assert ak.min(X.constituents.d0err) == 0


def test_real_files_list_their_collections():
    with pytest.raises(ValueError, match="'Jet', 'FatJet'"):
        read_jets(data_file("public/pfnano.root"))
    delphes = data_file("public/events_delphes_example.root")
    with pytest.raises(ValueError, match="JetPUPPIAK8.*collection='JetPUPPI'"):
        read_jets(delphes)
    with pytest.raises(ValueError, match="JetAK8.Constituents.*none of the branches"):
        read_jets(delphes, "JetAK8")
    particles = read_jets(delphes, "JetPUPPIAK8")[0].constituents
    assert np.median(np.abs(flat(particles.dz[particles.charge != 0]))) < 0.5  # mm


def test_delphes_constituents_are_all_found_and_only_those_without_momentum_dropped():
    path = data_file("public/events_delphes_example.root")
    files, _ = open_jets(path, "JetPUPPIAK8")
    with files.blocks.files[0].open() as opened:
        pt = opened.jets(0, {"constituents": ["pt"]}).particles["pt"]
    assert (len(pt), (pt == 0).sum()) == (909, 137)  # PUPPI has weighted these away
    X = files.load()
    np.testing.assert_allclose(ak.sum(momenta(X), axis=1).pt, X.jet_pt, rtol=1e-4)


@pytest.mark.parametrize("masked", [np.ma.masked_array, lambda x, mask: ak.mask(x, ~mask)])
def test_masked_scores_are_written_as_nan(X, tmp_path, masked):
    scores = {"s": masked(np.array([0.1, 0.2, 0.3, 0.4]), np.array([False, True, False, False]))}
    for jets in (X[:4], from_events(ak.unflatten(X.constituents[:4], 2))):
        write_scores(tmp_path / "a.parquet", jets, scores, overwrite=True)
        found = ak.ravel(ak.from_parquet(tmp_path / "a.parquet").s)
        np.testing.assert_array_equal(found, [0.1, np.nan, 0.3, 0.4])


def test_saved_jets_share_events_only_if_they_came_from_the_same_ones(X, tmp_path):
    first, second = (from_events(ak.unflatten(X.constituents[i : i + 4], 2)) for i in (0, 4))
    for name, jets in {"a": first[:3], "b": second, "c": first[3:]}.items():
        ak.to_parquet(jets, tmp_path / f"{name}.parquet")
    found, _ = read_jets(tmp_path / "*.parquet")
    assert found.event_index.tolist() == [0, 0, 1, 2, 2, 3, 3, 1]


def test_working_points_are_found_inside_searches_and_pipelines(X, y, tmp_path):
    inner = make_pipeline(JetObservables(["mass"]), LogisticRegression())
    points = WorkingPointClassifier(inner, 0.3, random_state=0)
    search = GridSearchCV(points, {"holdout": [0.4]}, scoring="roc_auc", cv=2).fit(X, y)
    ak.to_parquet(X, tmp_path / "a")
    for model in (search, make_pipeline(search.best_estimator_)):
        (path,) = score_files(model, tmp_path / "a", tmp_path, suffix=".parquet", overwrite=True)
        expected = search.best_estimator_.passes(X)["mistag"]
        np.testing.assert_array_equal(ak.from_parquet(path).passes_mistag, expected)
