import awkward as ak
import numpy as np
import pandas as pd
import pytest

from skjet import as_jets


def jets(**changes):
    good = {"px": [[1.0], [1.0, 2.0]], "py": [[0.0], [0.0, 0.0]], "pz": [[0.0], [0.0, 0.0]]}
    return {f"part_{n}": v for n, v in (good | changes).items() if v is not None}


def polar(pt, eta=0.0):
    return {"pt": [[1.0], [pt]], "eta": [[0.0], [eta]], "phi": [[0.0], [0.0]]}


EVENTS = ak.Array([[[{"px": 1.0, "py": 1.0, "pz": 1.0}]]])
CASES = {
    "nan": (jets(pz=[[0], [0, np.nan]]), "'part_pz' is NaN.* in jet 1. Remove"),
    "nan in a frame": (pd.DataFrame(jets(pz=[[0.0], [0.0, np.nan]])), "'part_pz' is NaN.* jet 1"),
    "inf": (jets(energy=[[np.inf], [1, 2]]), "'part_energy' is NaN, infinite.* in jet 0"),
    "none": (jets(px=[[1], [None, 2]]), "'part_px' is NaN.* in jet 1"),
    "none jet": (ak.mask(ak.Array(jets()), [True, False]), "None in jet 1. Remove"),
    "missing": (jets(pz=None), "lack 'pz'.*part_px.*Provide"),
    "missing phi": ({"pt": [[1]], "eta": [[1]]}, "lack 'phi'"),
    "two energies": (jets(E=[[1], [1, 2]], e=[[1], [1, 3]]), "ambiguous: 'part_E' and 'part_e'"),
    "two systems": (
        jets(pt=[[1], [1, 2]], eta=[[0], [0, 1]], phi=[[0], [0, 0]]),
        "ambiguous.*disagree in jet 1",
    ),
    "two collections": (
        jets() | {n.replace("part", "trk"): v for n, v in jets().items()},
        "not certain which collection.*collection='part'",
    ),
    "unequal": (jets(py=[[0], [0]]), "jet 1, 'part_py' has 1 entries but 'part_px' has 2"),
    "unequal columns": (jets(py=[[0]]), "one entry per jet"),
    "events": (EVENTS, "events × jets × particles.*ak.flatten"),
    "event records": (ak.Array({"jets": ak.zip({"parts": EVENTS}, depth_limit=2)}), "ak.flatten"),
    "event columns": (ak.Array({n: EVENTS[n] for n in EVENTS.fields}), "ak.flatten"),
    "one jet": (EVENTS[0, 0], "one jet"),
    "unnamed": (np.ones((2, 3, 4)), "columns=\\["),
    "text": (jets(px=[["a"], ["b", "c"]]), "'part_px' must hold one real number"),
    "negative pt": (polar(-999.0), "'pt' is negative in jet 1"),
    "overflow": (polar(1.0, eta=-999.0), "overflows float32 in jet 1"),
    "swapped columns": (jets(energy=[[1], [1, 0.1]]), "far below the momentum in jet 1"),
    "too many": ({n: [[1.0], [1.0] * 4097] for n in ("px", "py", "pz")}, "Jet 1 has 4097.*4096"),
}


@pytest.mark.parametrize("case", CASES)
def test_bad_input_is_named(case):
    X, message = CASES[case]
    with pytest.raises(ValueError, match=message):
        as_jets(X)


def test_the_jet_is_counted_in_the_view_that_was_passed(sample):
    particles = sample[0].constituents
    broken = ak.with_field(particles, particles.pz / (np.arange(6000) != 5000), "pz")
    with pytest.raises(ValueError, match="in jet 4000"):
        as_jets(broken[1000:])


def test_column_names_must_fit():
    with pytest.raises(ValueError, match="4 columns"):
        as_jets(np.ones((2, 3, 4)), columns=["pt", "eta", "phi"])
