import pickle

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import vector
from sklearn.model_selection import train_test_split

from skjet import as_jets
from tests.helpers import flat

P4 = ("px", "py", "pz", "E")


def columns(p, prefix=""):
    return {prefix + name: p[name] for name in P4}


def polar(p, *names):
    v = vector.zip(columns(ak.values_astype(p, np.float64)))
    return {name: getattr(v, name) for name in names}


def padded(p):
    return np.stack([ak.fill_none(ak.pad_none(p[n], 200), 0).to_numpy() for n in P4], axis=-1)


def structured(p, dtype="f4"):
    return padded(p).astype(dtype).view([(name, dtype) for name in P4])[..., 0]


def renamed(p, *names):
    return ak.zip(dict(zip(names, columns(p).values(), strict=True)))


def split_by_sklearn(array):
    first, second = train_test_split(array, shuffle=False)
    return first + second


def from_arrow(array, **options):
    return ak.to_arrow_table(array, extensionarray=False).to_pandas(**options)


FORMS = {
    "records": lambda p: p,
    "upper case": lambda p: renamed(p, "PX", "Py", "p_z", "Energy"),
    "geometric": lambda p: renamed(p, "x", "y", "z", "t"),
    "vertex beside momentum": lambda p: ak.zip(columns(p) | dict.fromkeys("xyzt", 0 * p.E)),
    "float64": lambda p: ak.values_astype(p, np.float64),
    "pt eta phi mass": lambda p: ak.zip(polar(p, "pt", "eta", "phi", "mass")),
    "pt eta phi energy": lambda p: ak.zip(polar(p, "pt", "eta", "phi", "energy")),
    "theta": lambda p: ak.zip(polar(p, "pt", "theta", "phi", "M")),
    "rapidity mass": lambda p: ak.zip(polar(p, "pt", "rapidity", "phi", "m")),
    "y energy": lambda p: ak.zip(
        polar(p, "pt", "phi", "E") | {"y": polar(p, "rapidity")["rapidity"]}
    ),
    "both systems": lambda p: ak.zip(columns(p) | polar(p, "pt", "eta", "phi", "energy")),
    "vector cartesian": lambda p: vector.zip(columns(p)),
    "vector polar": lambda p: vector.zip(polar(p, "pt", "eta", "phi", "mass")),
    "columns": lambda p: ak.Array(columns(p)),
    "prefixed columns": lambda p: ak.Array(columns(p, "part_") | {"jet_pt": ak.num(p)}),
    "truth beside": lambda p: ak.Array(columns(p[:, :2], "genpart_") | columns(p, "part_")),
    "nested": lambda p: ak.Array({"PFCands": p, "label": ak.num(p)}),
    "nested columns": lambda p: ak.Array({"particles": ak.Array(columns(p))}),
    "nested p4": lambda p: ak.zip({"p4": p[list(P4)], "charge": p.charge}, depth_limit=2),
    "dict": lambda p: columns(p, "part_"),
    "frame of lists": lambda p: pd.DataFrame({n: c.tolist() for n, c in columns(p).items()}),
    "frame of arrays": lambda p: from_arrow(ak.Array(columns(p, "part_"))),
    "frame of dicts": lambda p: from_arrow(ak.Array({"particles": p})),
    "arrow frame": lambda p: from_arrow(ak.Array(columns(p)), types_mapper=pd.ArrowDtype),
    "arrow table": lambda p: ak.to_arrow_table(ak.Array(columns(p)), extensionarray=False),
    "structured": structured,
    "big-endian": lambda p: structured(p, ">f8"),
    "dict of padded": lambda p: dict(zip(P4, padded(p).transpose(2, 0, 1), strict=True)),
    "None padding": lambda p: ak.pad_none(p, 200),
    "None padding by column": lambda p: {n: ak.pad_none(c, 200) for n, c in columns(p).items()},
    "list of arrays": split_by_sklearn,
    "list of records": lambda p: split_by_sklearn(ak.Array(columns(p, "part_"))),
    "records of two arrays": lambda p: [*as_jets(p[:5]), *as_jets(p[5:])],
    "list of vectors": lambda p: split_by_sklearn(vector.zip(columns(p))),
    "python lists": lambda p: p.tolist(),
    "reversed twice": lambda p: ak.to_packed(p[::-1])[::-1],
    "slice": lambda p: ak.concatenate([p, p])[len(p) :],
    "mask": lambda p: ak.concatenate([p, p])[np.arange(2 * len(p)) >= len(p)],
    "option without None": lambda p: p.mask[np.ones(len(p), bool)],
    "masked particles": lambda p: (q := ak.concatenate([p, p], 1)).mask[
        ak.local_index(q) < ak.num(p)
    ],
}


@pytest.fixture(scope="module")
def particles(X):
    return ak.to_packed(X.constituents[:12])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_momenta(particles, form):
    jets = as_jets(FORMS[form](particles))
    assert ak.num(jets.constituents).tolist() == ak.num(particles).tolist()
    for name in P4:
        assert flat(jets.constituents[name]).dtype == np.float32
        np.testing.assert_allclose(flat(jets.constituents[name]), flat(particles[name]), 1e-6, 1e-6)
    assert ak.array_equal(pickle.loads(pickle.dumps(jets)), as_jets(jets))


def test_padded_array_with_named_columns(particles):
    jets = as_jets(padded(particles)[..., ::-1], columns=["E", "pz", "py", "px"])
    assert jets.constituents.tolist() == particles[list(P4)].tolist()


def test_half_precision_is_widened_before_any_arithmetic():
    jets = as_jets(np.array([[[2000, 0, 0]]], np.float16), columns=["pt", "eta", "phi"])
    assert jets.constituents.tolist() == [[{"px": 2000, "py": 0, "pz": 0, "E": 2000}]]


def test_without_mass_or_energy_particles_are_massless():
    assert as_jets([[{"px": 3, "py": 4, "pz": 12}]]).constituents.E.tolist() == [[13]]


def test_padding_is_dropped_anywhere_and_whatever_its_angles():
    jets = as_jets({"pt": [[0, 2, 0], [0]], "eta": [[np.nan, 0, 9], [0]], "phi": [[0, 0, 0], [0]]})
    assert jets.constituents.px.tolist() == [[2], []]


def test_other_fields_ride_along_under_canonical_names(particles):
    extra = {"part_pdg_id": particles.pdgId, "jet_pt": np.arange(12), "sample": ["a"] * 12}
    jets = as_jets(ak.Array(columns(particles, "part_") | extra))[[5, 2]]
    assert jets.jet_pt.tolist() == [5, 2]
    assert jets["sample"].tolist() == ["a", "a"]
    assert jets.constituents.pdgId.tolist() == particles.pdgId[[5, 2]].tolist()


def test_a_collection_can_be_chosen(particles):
    both = columns(particles, "pf_") | columns(particles[:, :2], "sv_")
    assert ak.num(as_jets(both, collection="sv").constituents).tolist() == [2] * 12


def test_canonical_jets_stay_an_array_through_splitters(X):
    assert all(isinstance(part, ak.Array) for part in train_test_split(X))


def test_a_frames_other_columns_ride_along_whatever_their_type(particles):
    frame = pd.DataFrame({n: list(map(tuple, c.tolist())) for n, c in columns(particles).items()})
    frame = frame.assign(
        kind=pd.Categorical(["top", "QCD"] * 6),
        code=pd.Categorical([3, 4] * 6),
        bin=pd.cut(np.arange(12), 2),
        count=pd.array([1, None] * 6, "Int64"),
        file="a.root",
    )
    jet = as_jets(frame)[1]
    assert (jet["kind"], jet["code"], jet["file"]) == ("QCD", 4, "a.root")
    assert len(as_jets(frame[:0])) == 0


def test_fastjets_ghosts_are_padding():
    ghost = np.array([[[50, 0, 0, 50], [1e-100, 0, 0, 1e-100]]])
    assert as_jets(ghost, columns=P4).constituents.E.tolist() == [[50]]
