"""Jets written in the layouts of the public data sets."""

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import uproot
import vector

from skjet.pretrained import JETCLASS_CLASSES

#: The jets in each event.
COUNTS = [0, 2, 1, 0, 3, 2, 0]


def momenta(X):
    p = X.constituents
    return vector.zip({name: ak.values_astype(p[name], "f8") for name in ("px", "py", "pz", "E")})


def padded(column, length):
    return ak.to_numpy(ak.fill_none(ak.pad_none(column, length, clip=True), 0))


def write_root(path, columns, tree="tree", rntuple=False, step=40, **options):
    table = ak.Array(columns)
    with uproot.recreate(path, **options) as file:
        if rntuple:
            file.mkrntuple(tree, table[:step])
        else:
            file.mktree(tree, {name: table[name].type.content for name in table.fields})
        for start in range(step * rntuple, len(table), step):
            part = ak.to_packed(table[start : start + step])
            file[tree].extend(part if rntuple else {name: part[name] for name in part.fields})
    return path


def write_hdf5(path, columns, **options):
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            file.create_dataset(name, data=values, **options)
    return path


def jetclass_columns(X, labels):
    p, jet = X.constituents, ak.sum(momenta(X), axis=1)
    code = abs(p.pdgId)
    flags = {"Photon": code == 22, "Electron": code == 11, "Muon": code == 13}
    hadron = ~(flags["Photon"] | flags["Electron"] | flags["Muon"])
    flags |= {"ChargedHadron": hadron & (p.charge != 0), "NeutralHadron": hadron & (p.charge == 0)}
    floats = {f"part_{name}": p[name] for name in ("px", "py", "pz", "charge")}
    floats |= {"part_energy": p.E, "part_deta": p.px * 0, "part_dphi": p.px * 0}
    floats |= {f"part_{name}": abs(p.charge) * 0.1 for name in ("d0val", "d0err", "dzval", "dzerr")}
    floats |= {"jet_pt": jet.pt, "jet_eta": jet.eta, "jet_phi": jet.phi, "jet_energy": jet.E}
    floats |= {"jet_sdmass": jet.mass, "aux_genpart_pt": jet.pt, "aux_truth_match": jet.pt * 0}
    columns = {name: ak.values_astype(values, "f4") for name, values in floats.items()}
    columns |= {f"part_is{name}": ak.values_astype(flag, "i4") for name, flag in flags.items()}
    for i, name in enumerate(JETCLASS_CLASSES):
        is_class = np.broadcast_to(np.asarray(labels) == name, len(X))
        columns[f"label_{name}"] = is_class.astype(("f4", bool, "i4")[i % 3])
    return columns


def write_top(path, X, y, **options):
    p = X.constituents
    slots = {name: padded(p[name], 200) for name in ("E", "px", "py", "pz")}
    columns = {f"{n.upper()}_{i}": x[:, i] for i in range(200) for n, x in slots.items()}
    columns |= {f"truth{name}": np.ones(len(y), "f4") for name in ("E", "PX", "PY", "PZ")}
    frame = pd.DataFrame(columns | {"ttv": 0, "is_signal_new": y})
    frame.to_hdf(
        path, key="table", **{"format": "table", "complib": "blosc", "complevel": 5} | options
    )
    return path


def write_quark_gluon(path, X, y, save=np.savez_compressed):
    p, width = momenta(X), int(ak.max(ak.num(X.constituents)))
    # Massless particles, whose rapidity is η, and φ in [0, 2π).
    columns = [p.pt, p.eta, p.phi % (2 * np.pi), X.constituents.pdgId]
    save(path, X=np.stack([padded(column, width) for column in columns], axis=2), y=y.astype("f8"))
    return path


def in_events(values):
    return ak.unflatten(values, COUNTS)


def per_event(particles):
    return ak.flatten(in_events(particles), axis=2)


def nano_columns(jets, puppi, link="FatJetPFCands", cands="PFCands", index="pFCandsIdx"):
    """Candidates and links each in reverse, and half the momentum taken away by PUPPI, or not."""
    p, name = momenta(jets), link.partition("PF")[0]
    jet, charged = ak.sum(p, axis=1), jets.constituents.charge != 0
    own = {"pt": p.pt * (1 + puppi), "eta": p.eta, "phi": p.phi, "mass": p.mass * (1 + puppi)}
    own |= {"charge": jets.constituents.charge, "pdgId": jets.constituents.pdgId}
    own |= {name: ak.where(charged, 0.5, -1) for name in ("d0", "d0Err", "dz", "dzErr")}
    own |= {"puppiWeight": p.pt * 0 + 0.5} if cands == "PFCands" else {}
    columns = {f"{cands}_{n}": per_event(values)[:, ::-1] for n, values in own.items()}
    jet_index = ak.broadcast_arrays(ak.flatten(ak.local_index(in_events(jet.pt))), p.pt)[0]
    columns[f"{link}_jetIdx"] = per_event(jet_index)
    columns[f"{link}_{index}"] = ak.local_index(per_event(p.pt))[:, ::-1]
    order = ak.argsort(-columns[f"{link}_jetIdx"], stable=True)
    columns |= {n: x[order] for n, x in columns.items() if n.startswith(link)}
    stored = {"pt": jet.pt / 0.8, "eta": jet.eta, "phi": jet.phi, "mass": jet.mass}
    stored |= {"rawFactor": jet.pt * 0 + 0.2, "hadronFlavour": np.arange(len(jet))}
    return (
        columns
        | {f"{name}_{n}": in_events(x) for n, x in stored.items()}
        | {"genWeight": np.arange(7.0)}
    )


def assert_same_momenta(found, expected, names=("px", "py", "pz", "E")):
    assert ak.num(found.constituents).tolist() == ak.num(expected.constituents).tolist()
    for name in names:
        a, b = (ak.to_numpy(ak.flatten(X.constituents[name])) for X in (found, expected))
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=2e-4)
