"""NanoAOD's candidates give the same jets in every spelling, and by every way in."""

import awkward as ak
import numpy as np
import pytest
import uproot

from skjet import JetConstituentFeaturizer, as_jets, jet_variable
from skjet.io import from_events, read_jets, score_files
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

LENGTHS = ("d0", "d0err", "dz", "dzerr")


@pytest.fixture
def jets(X):
    return X[: sum(COUNTS)]


def candidates(columns, link="FatJetPFCands"):
    """events × links of the candidates' own fields."""
    index = columns[f"{link}_pFCandsIdx"]
    return {n.removeprefix("PFCands_"): x[index] for n, x in columns.items() if n[:8] == "PFCands_"}


def of_each_jet(columns, link="FatJetPFCands"):
    """jets × candidates, as coffea's ``ak.flatten(events.FatJet.constituents.pf)``."""
    fields, index = ak.zip(candidates(columns, link)), columns[f"{link}_jetIdx"]
    order = ak.argsort(index, stable=True)
    return ak.unflatten(ak.flatten(fields[order]), ak.flatten(ak.run_lengths(index[order])))


def test_fields_refine_the_layout(jets, tmp_path):
    columns = nano_columns(jets, True) | {"FatJet_msoftdrop": in_events(np.arange(8.0) + 1)}
    path = write_root(tmp_path / "a", columns, "Events")
    found, _ = read_jets(path, "FatJet", fields={"jet_mass": "FatJet_msoftdrop"})
    assert_same_momenta(found, jets)
    assert found.jet_mass.tolist() == list(range(1, 9))
    mapped = {name: f"PFCands_{name}" for name in ("pt", "eta", "phi")}
    assert_same_momenta(read_jets(path, fields=mapped)[0], jets)
    unweighted, _ = read_jets(path, fields={"puppiWeight": None})
    np.testing.assert_allclose(flat(unweighted.constituents.E), 2 * flat(jets.constituents.E), 1e-5)


def test_each_link_table_points_into_its_own_candidates(jets, tmp_path):
    central = nano_columns(jets, False, "FatJetPFCand", "PFCand", "pfCandIdx")
    central |= {n: x[:, ::-1] for n, x in central.items() if n.startswith("PFCand_")}
    index = central["FatJetPFCand_pfCandIdx"]
    central["FatJetPFCand_pfCandIdx"] = ak.num(index) - 1 - index
    for i, order in enumerate((1, -1)):
        columns = dict([*nano_columns(jets, True).items(), *central.items()][::order])
        path = write_root(tmp_path / str(i), columns, "Events")
        for collection in (None, "FatJetPFCand"):
            assert_same_momenta(read_jets(path, collection)[0], jets)


@pytest.mark.parametrize("form", ["momenta in the links", "JetPFCandsAK8"])
def test_earlier_pfnano(jets, tmp_path, form):
    columns = nano_columns(jets, True)
    old = {name: x for name, x in columns.items() if name.startswith("FatJet_")}
    if form == "JetPFCandsAK8":
        old |= {f"Jet{name}": x for name, x in columns.items() if name.startswith("PFCands_")}
        old["JetPFCandsAK8_candIdx"] = columns["FatJetPFCands_pFCandsIdx"]
        old["JetPFCandsAK8_jetIdx"], prefix = columns["FatJetPFCands_jetIdx"], "JetPFCands"
    else:
        old |= {f"FatJetPFCands_{name}": x for name, x in candidates(columns).items()}
        old["FatJetPFCands_jetIdx"], prefix = columns["FatJetPFCands_jetIdx"], "FatJetPFCands"
    path = write_root(tmp_path / "a", old, "Events")
    mapped = {name: f"{prefix}_{name}" for name in ("pt", "eta", "phi", "mass")}
    for options in ({}, {"collection": "FatJet"}, {"fields": mapped}):
        assert_same_momenta(read_jets(path, **options)[0], jets)


def test_indices_into_the_wrong_candidates_are_noticed(jets, tmp_path):
    columns = nano_columns(jets, True)
    columns["PFCands_phi"] = columns["PFCands_phi"] + 2
    with pytest.raises(ValueError, match="do not make up their jets.*indices"):
        read_jets(write_root(tmp_path / "a", columns, "Events"))


def test_whether_puppi_applies_does_not_depend_on_the_other_jets(jets):
    kinds = [ak.Array(nano_columns(jets, puppi, "JetPFCands")) for puppi in (True, False)]
    found = from_events(ak.concatenate(kinds))
    assert_same_momenta(found[:8], jets)
    assert_same_momenta(found[8:], jets)


@pytest.mark.parametrize(("puppi", "link"), [(True, "FatJetPFCands"), (False, "JetPFCands")])
def test_candidates_in_memory_give_what_the_file_gives(jets, tmp_path, puppi, link):
    columns, name = nano_columns(jets, puppi, link), link.removesuffix("PFCands")
    expected, _ = read_jets(write_root(tmp_path / "a", columns, "Events"))
    own = {n: ak.flatten(columns[f"{name}_{n}"]) for n in ("pt", "eta", "phi", "mass", "rawFactor")}
    records = ak.zip(own | {"constituents": of_each_jet(columns, link)}, depth_limit=1)
    for found in (from_events(columns), from_events(in_events(records)), as_jets(records)):
        assert_same_momenta(found, expected, ("px", "py", "pz", "E", *LENGTHS))
        assert as_jets(found).tolist() == found.tolist()


def test_candidates_without_their_jets_are_refused(jets):
    particles = of_each_jet(nano_columns(jets, True))
    for door, X in ((as_jets, particles), (from_events, in_events(particles))):
        with pytest.raises(ValueError, match=r"puppiWeight.*from_events\(events, 'FatJet'\)"):
            door(X)
    with pytest.raises(ValueError, match="uncertainty 'd0Err' is negative in jet 0.*from_events"):
        as_jets(ak.without_field(particles, "puppiWeight"))


def test_jets_that_reach_their_candidates_by_a_method_as_in_coffea(jets):
    columns = nano_columns(jets, True)
    pf = of_each_jet(columns)

    class FatJets(ak.Array):
        def _events(self):
            raise NotImplementedError

        @property
        def constituents(self):
            own = pf[self.pFCandsIdxG]
            return ak.zip({"pf": own, "jetIdx": ak.zeros_like(own.pt)}, depth_limit=2)

    fields = {n[7:]: ak.flatten(x) for n, x in columns.items() if n.startswith("FatJet_")}
    behavior = {("*", "FatJet"): FatJets}
    fatjets = ak.zip(fields | {"pFCandsIdxG": np.arange(8)}, with_name="FatJet", behavior=behavior)
    assert_same_momenta(as_jets(fatjets[[5, 2]]), jets[[5, 2]])
    with pytest.raises(ValueError, match="without a way to their constituents.*from_events"):
        as_jets(ak.zip(fields, with_name="FatJet", behavior=behavior))


def test_features_do_not_follow_the_jet_energy_correction(jets):
    columns = nano_columns(jets, True)
    columns["FatJet_mass"] = columns["FatJet_mass"] / 0.8
    found, featurizer = from_events(columns), JetConstituentFeaturizer()
    features = [ak.ravel(featurizer.fit_transform(X).constituents.features) for X in (found, jets)]
    np.testing.assert_allclose(*features, atol=1e-3)
    corrected = ak.sum(momenta(jets), axis=1).pt / 0.8
    renamed = ak.Array({name.replace("jet_", "FatJet_"): found[name] for name in found.fields})
    for X in (found, renamed):
        np.testing.assert_allclose(jet_variable(X, "pt"), corrected, rtol=1e-6)


def test_vertices_go_to_their_jets(jets, tmp_path):
    eta = ak.flatten(nano_columns(jets, True)["FatJet_eta"])
    index = in_events([0, 1, 0, 0, 1, 2, 0, 1])[:, ::-1][:, :2]  # all jets but one, last first
    columns = nano_columns(jets, True) | {"SV_eta": in_events(eta + 0.1), "FatJetSVs_jetIdx": index}
    columns |= {"FatJetSVs_sVIdx": ak.where(index == 2, -1, index), "FatJetSVs_dxy": index + 1.0}
    columns |= {"FatJetSVs_pt": index * 0 + 9.0, "FatJetSVs_phirel": index * 0.0}
    path = write_root(tmp_path / "a", columns, "Events")
    options = {"other_collections": {"sv": "FatJetSVs"}}
    for found in (read_jets(path, **options)[0], from_events(columns, **options)):
        assert found.sv.d0.tolist() == [[10], [20], [10], [], [20], [30], [10], [20]]
        expected = 0.1 * np.sign(eta.to_numpy()) * [1, 1, 1, 1, 1, 0, 1, 1]
        np.testing.assert_allclose(flat(found.sv.etarel), np.delete(expected, 3), atol=1e-6)
    with pytest.raises(ValueError, match="Nothing links 'JetSVs'.*FatJetSVs"):
        read_jets(path, other_collections={"sv": "JetSVs"})


def test_a_link_column_can_be_kept(jets, tmp_path):
    columns = nano_columns(jets, True)
    columns["FatJetPFCands_sip"] = candidates(columns)["charge"]
    columns["PFCands_hits"] = per_event(jets.constituents.pdgId)[:, ::-1]
    found, _ = read_jets(write_root(tmp_path / "a", columns, "Events"), keep="*PFCands_*")
    assert found.constituents.sip.tolist() == jets.constituents.charge.tolist()
    assert found.constituents.hits.tolist() == jets.constituents.pdgId.tolist()


def test_the_real_central_nanoaod():
    path = data_file("public/nano_tt_v15.root")
    X, _ = read_jets(path, "FatJet", fields={"jet_mass": "FatJet_msoftdrop"})
    sizes = ak.num(X.constituents)
    assert (len(X), ak.sum(sizes), ak.sum(sizes == 0)) == (64, 2374, 2)
    with pytest.raises(ValueError, match="collection='FatJet'"):
        read_jets(path, "Jet")


@pytest.mark.parametrize("collection", ["FatJet", "Jet"])
def test_the_real_pfnano_in_memory(collection):
    path, options = data_file("public/pfnano.root"), {"other_collections": {"sv": "sv"}}
    events = uproot.open(path)["Events"].arrays(
        filter_name=["*Jet*", "PFCands_*", "SV_*", "genWeight"]
    )
    X = read_jets(path, collection, **options)[0]
    assert from_events(events, collection, **options).tolist() == X.tolist()
    assert ak.sum(ak.num(X.sv)) == ak.sum(ak.num(events[f"{collection}SVs_pt"]))
    assert np.median(np.abs(flat(X.sv.etarel))) < 0.1


def ntuple(jets, particles, spelling=str):
    """A row for each jet."""
    stored = nano_columns(jets, True)
    columns = {f"pf_{name}": particles[name] for name in particles.fields}
    columns |= {f"jet_{n}": ak.flatten(stored[f"FatJet_{n}"]) for n in ("pt", "eta", "phi")}
    columns["jet_rawFactor"] = ak.flatten(stored["FatJet_rawFactor"])
    return ak.Array({spelling(name): values for name, values in columns.items()})


def both_ways(X, path, **options):
    ak.to_parquet(X, path)
    return as_jets(X, **options), read_jets(path, **options)[0]


def track_lengths(jets, mm):
    return np.where(flat(jets.constituents.charge) != 0, mm, 0)


def test_converted_jets_are_not_converted_again(jets):
    converted = from_events(nano_columns(jets, True), keep="PFCands_*")
    particles = converted.constituents
    converted["constituents", "pt"] = np.hypot(particles.px, particles.py)
    polar = {name: getattr(momenta(converted), name) for name in ("pt", "eta", "phi", "mass")}
    polar |= {name: particles[name] for name in (*LENGTHS, "puppiWeight")}
    for X in (converted, ak.with_field(converted, ak.zip(polar), "constituents")):
        assert_same_momenta(found := as_jets(X), jets)
        np.testing.assert_array_equal(flat(found.constituents.d0), track_lengths(jets, 5))


@pytest.mark.parametrize("spelling", [str, str.lower, str.upper])
@pytest.mark.parametrize("errors", [True, False])
def test_markers_and_not_spellings_tell_raw_candidates(jets, tmp_path, spelling, errors):
    raw = of_each_jet(nano_columns(jets, True))
    raw = raw if errors else raw[[name for name in raw.fields if "Err" not in name]]
    own = {n: x * (raw.charge != 0) if n[0] == "d" else x for n in raw.fields for x in [raw[n]]}
    own = ak.zip(own | {"pt": raw.pt / 2, "mass": raw.mass / 2})
    for particles, mm in ((raw, 5), (own, 0.5)):
        for found in both_ways(ntuple(jets, particles, spelling), tmp_path / "a"):
            assert_same_momenta(found, jets)
            np.testing.assert_array_equal(flat(found.constituents.d0), track_lengths(jets, mm))


def test_candidates_of_unknown_origin_are_not_guessed_at(jets, tmp_path):
    raw = of_each_jet(nano_columns(jets, True))
    with pytest.raises(ValueError, match="length_unit"):
        as_jets(ntuple(jets, raw[raw.charge != 0]))
    with pytest.raises(ValueError, match="only with their puppiWeight"):
        as_jets(ntuple(jets, raw[["pt", "eta", "phi", "mass", "puppiWeight"]]))


def test_markers_are_found_without_the_uncertainties(jets, tmp_path):
    columns = nano_columns(jets, True)
    found = from_events({name: x for name, x in columns.items() if "Err" not in name})
    np.testing.assert_array_equal(flat(found.constituents.d0), track_lengths(jets, 5))
    ak.to_parquet(
        ntuple(jets, ak.without_field(of_each_jet(columns), "puppiWeight")), tmp_path / "a"
    )
    with pytest.raises(ValueError, match="'pf_d0' has the marker"):
        read_jets(tmp_path / "a", fields={"d0err": None, "dzerr": None, "jet_pt": None})


@pytest.mark.parametrize("puppi", [True, False])
@pytest.mark.parametrize("scaled", [("pt",), ("pt", "mass")])
def test_a_variation_of_the_energy_scale_leaves_the_constituents(jets, puppi, scaled):
    columns = nano_columns(jets, False, "JetPFCands")
    weight = ak.where(columns["PFCands_pt"] < 2, 0.5, 1.0)
    columns |= {"PFCands_puppiWeight": weight, "Jet_mass": columns["Jet_mass"] / 0.8}
    if puppi:
        columns |= {name: columns[name] / weight for name in ("PFCands_pt", "PFCands_mass")}
    for scale in (0.9, 0.99, 1, 1.01, 1.1):
        varied = columns | {f"Jet_{name}": columns[f"Jet_{name}"] * scale for name in scaled}
        assert_same_momenta(from_events(varied), jets)


def test_a_raw_pt_that_fits_neither_sum_is_refused_where_nothing_else_tells(jets):
    columns = nano_columns(jets, True, "JetPFCands")
    with pytest.raises(ValueError, match="fits neither"):
        from_events(columns | {"Jet_pt": columns["Jet_pt"] * 1.4})


def test_the_correction_is_not_taken_out_of_another_pt(jets, tmp_path):
    columns = nano_columns(jets, True)
    path = write_root(tmp_path / "a", columns | {"FatJet_ptRaw": columns["FatJet_pt"] * 0.8})
    with pytest.raises(ValueError, match="may not fit 'FatJet_ptRaw'"):
        read_jets(path, fields={"jet_pt": "FatJet_ptRaw"})
    found, _ = read_jets(path, fields={"jet_pt": "FatJet_ptRaw", "jet_rawfactor": None})
    assert "jet_rawFactor" not in found.fields


@pytest.mark.parametrize("role", ["label", "weight"])
def test_a_part_of_the_axis_stays_when_it_is_the_label_or_weight(jets, tmp_path, role):
    path = write_root(tmp_path / "a", nano_columns(jets, True))
    found, _ = read_jets(path, **{role: "jet_pt"})
    np.testing.assert_allclose(found.jet_pt, ak.sum(momenta(jets), axis=1).pt / 0.8, rtol=1e-6)


def test_degrees_are_refused():
    with pytest.raises(ValueError, match="'phi' is several turns in jet 0.*radians"):
        as_jets({"pt": [[30.0, 20.0]], "eta": [[0.1, 0.2]], "phi": [[95.0, 101.0]]})


def test_jets_that_were_sorted_without_their_links_are_refused(jets):
    columns = nano_columns(jets, True)
    shift = in_events([0, 0, 0, 0, 0, 0.45, 0, 0])  # as if it had changed places with a neighbour
    with pytest.raises(ValueError, match="particles of jet 5 lie ΔR = 0.45.*sorted"):
        from_events(columns | {"FatJet_phi": columns["FatJet_phi"] + shift})


def scores_of(model, columns, folder, **options):
    ak.to_parquet(ak.Array(columns), folder / "a")
    (path,) = score_files(model, folder / "a", folder, suffix=".parquet", **options)
    return flat(ak.from_parquet(path).score_1)


def test_no_jet_is_scored_with_a_neighbours_particles(jets, X, y, tmp_path):
    model, columns = tiny_tagger().fit(X, y), nano_columns(jets, True)
    columns["FatJet_phi"] = columns["FatJet_phi"] + in_events([0, 0, 0, 0, 0, 0.45, 0, 0])
    with pytest.warns(UserWarning, match="Skipped 1 of 8"):
        scores = scores_of(model, columns, tmp_path, errors="skip")
    assert np.flatnonzero(np.isnan(scores)).tolist() == [5]


def test_vertices_that_a_model_does_not_read_earn_no_score(jets, X, y, tmp_path):
    columns = nano_columns(jets, True)
    stored = columns["FatJetPFCands_jetIdx"] != 1
    columns |= {n: x[stored] for n, x in columns.items() if n.startswith("FatJetPFCands")}
    index = ak.local_index(columns["FatJet_pt"])
    columns |= {"FatJetSVs_jetIdx": index, "FatJetSVs_dxy": index + 1.0}
    model, options = tiny_tagger().fit(X, y), {"other_collections": {"sv": "FatJetSVs"}}
    scores = scores_of(model, columns, tmp_path, **options)
    np.testing.assert_array_equal(np.isnan(scores), flat(index) == 1)


def calibrated(jets):
    """The same jets with a correction of 25%, and with that but no raw factor."""
    columns = nano_columns(jets, True)
    found = from_events(columns | {"FatJet_mass": columns["FatJet_mass"] / 0.8})
    return found, ak.without_field(found, "jet_rawFactor")


def test_a_fit_keeps_to_the_raw_or_the_corrected_axis(jets):
    def features(featurizer, X):
        return ak.ravel(featurizer.transform(X).constituents.features)

    with_factor, without = calibrated(jets)
    with pytest.raises(ValueError, match="fitted on jets with a jet_rawFactor"):
        JetConstituentFeaturizer().fit(with_factor).transform(without)
    corrected = JetConstituentFeaturizer().fit(without)
    np.testing.assert_array_equal(features(corrected, with_factor), features(corrected, without))

    raw = without[:]
    for name in ("jet_pt", "jet_mass"):
        raw[name] = raw[name] * 0.8
    for other in (JetConstituentFeaturizer().fit(raw), JetConstituentFeaturizer()):
        np.testing.assert_allclose(features(other, with_factor), features(other, raw), atol=1e-3)

    released = JetConstituentFeaturizer().fit(with_factor)
    del released.axis_correction_  # as a file of version 1 has it
    np.testing.assert_array_equal(features(released, with_factor), features(corrected, without))


def test_a_network_notices_a_featurizer_refitted_to_the_corrected_axis(jets):
    with_factor, without = calibrated(jets)
    model = tiny_tagger().fit(with_factor, np.arange(8) % 2)
    model[0].fit(without)
    for X, cause in ((with_factor, "raw or corrected"), (without, "jet_rawFactor")):
        with pytest.raises(ValueError, match=cause):
            model.predict_proba(X)


def test_candidates_slimmed_of_their_weights_must_add_up_without_them(jets, tmp_path):
    columns = nano_columns(jets, False)
    columns.pop("PFCands_puppiWeight", None)
    assert_same_momenta(read_jets(write_root(tmp_path / "plain", columns, "Events"))[0], jets)
    pt = columns["PFCands_pt"]
    columns["PFCands_pt"] = pt / ak.where(pt < 5, 0.3, 1)  # as it was before the weights
    path = write_root(tmp_path / "slimmed", columns, "Events")
    with pytest.raises(ValueError, match=r"no 'PFCands_puppiWeight'.*do not add up"):
        read_jets(path)
    assert len(read_jets(path, fields={"puppiWeight": None})[0]) == len(jets)


def test_the_real_pfnano_slimmed_of_its_weights():
    tree = uproot.open(data_file("public/pfnano.root"))["Events"]
    names = [
        n for n in tree.keys(filter_name="/^(Fat)?Jet(PFCands)?_|PFCands_/") if "puppiW" not in n
    ]
    with pytest.raises(ValueError, match=r"do not add up.*add it with ones"):
        from_events(events := tree.arrays(names), "FatJet")
    assert len(from_events(events, "Jet")) == 64  # Run 2's, which are not PUPPI jets
