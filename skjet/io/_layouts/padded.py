"""The public data sets that store zero-padded arrays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from typing import Any

import numpy as np

from skjet.io._layouts.labels import one_hot_names
from skjet.io._layouts.layout import Column, Layout, Reader, Request
from skjet.io._tables import Table
from skjet.physics import P4

_HLS4ML_CLASSES = ("g", "q", "w", "z", "t")


def recognise(table: Table, request: Request, file_name: str) -> Layout | None:
    if request.collection is not None:
        return None
    if table.find("PX_0"):
        layout = _top_reference(table)
    elif table.find("fjet_clus_pt"):
        layout = _atlas(table)
    elif table.find("particle_features"):
        layout = _jetnet(table, file_name)
    elif table.find("jetConstituentList"):
        layout = _hls4ml(table)
    elif (X := table.find("X")) and table.depth(X) == 3 and not table.find("z"):
        layout = _quark_gluon(table, X)
    else:
        return None
    kept = {name: name for name in request.kept(table) if name not in layout.per_jet.values()}
    units = request.units("MeV" if layout.name == "ATLAS top tagging" else "GeV")
    return replace(layout, per_jet=layout.per_jet | kept, units=units)


def _top_reference(table: Table) -> Layout:
    slots = list(takewhile(lambda i: table.find(f"PX_{i}"), count()))
    particles: dict[str, Column] = {
        name: partial(_stacked, [table.require(f"{name.upper()}_{i}") for i in slots])
        for name in P4
    }
    anchor, labels = table.require("PX_0"), table.find("is_signal_new")
    return Layout("top reference", anchor, particles, labels=labels)


def _atlas(table: Table) -> Layout:
    particles: dict[str, Column] = {
        name: table.require(f"fjet_clus_{name}") for name in ("pt", "eta", "phi", "E")
    }
    names = {"jet_pt": "pt", "jet_eta": "eta", "jet_phi": "phi", "jet_mass": "m"}
    per_jet: dict[str, Column] = {name: table.require(f"fjet_{n}") for name, n in names.items()}
    if weight := table.find("training_weights", "weights"):
        per_jet["weight"] = weight
    anchor = table.require("fjet_clus_pt")
    return Layout("ATLAS top tagging", anchor, particles, per_jet, needs_weights=bool(weight))


def _jetnet(table: Table, file_name: str) -> Layout:
    """Momenta are relative to the jet, whose φ is not stored and is taken as 0."""
    anchor, jets = table.require("particle_features"), table.require("jet_features")
    eta, phi, pt, mask = _last_axis(table, anchor, 4)
    jet_pt, jet_eta, jet_mass, _ = _last_axis(table, jets, 4)
    particles: dict[str, Column] = {
        "pt": partial(_with_jet, np.multiply, pt, jet_pt),
        "eta": partial(_with_jet, np.add, eta, jet_eta),
        "phi": phi,
        "mask": mask,
    }
    per_jet = {"jet_pt": jet_pt, "jet_eta": jet_eta, "jet_phi": partial(_constant, 0.0)}
    label = file_name.partition(".")[0].rstrip("0123456789")  # g.hdf5 and g150.hdf5 are gluons
    per_jet["jet_mass"] = jet_mass
    return Layout("JetNet", anchor, particles, per_jet, partial(_constant, label))


def _hls4ml(table: Table) -> Layout:
    anchor = table.require("jetConstituentList")
    particles = dict(zip(P4, _last_axis(table, anchor, 16), strict=False))
    jets = table.find("jets")
    return Layout(
        "hls4ml", anchor, particles, labels=partial(_hls4ml_labels, jets) if jets else None
    )


def _hls4ml_labels(jets: str, read: Reader) -> np.ndarray:
    return one_hot_names(np.asarray(read(jets))[:, -6:-1], _HLS4ML_CLASSES, read)


def _quark_gluon(table: Table, anchor: str) -> Layout:
    names = ("pt", "rapidity", "phi", "pdgId")
    particles = dict(zip(names, _last_axis(table, anchor, 4), strict=True))
    codes = np.abs(Reader.probe(table, anchor)(particles["pdgId"]))
    if not ((codes == 0) | ((codes > 10) & (codes == np.round(codes)))).all():
        raise ValueError(
            f"{anchor!r} has no names for its columns, and they are not the quark/gluon set's pT, "
            "y, φ and PDG id. Load the array yourself and name them: as_jets(X, columns=[...])."
        )
    return Layout("quark/gluon", anchor, particles, labels=table.find("y"))


def _last_axis(table: Table, column: str, width: int) -> list[Column]:
    sample = np.asarray(Reader(table, range(min(1, table.length(column))))(column))
    if sample.shape[-1] != width:
        raise ValueError(
            f"{column!r} has {sample.shape[-1]} values in its last axis, where the public data set "
            f"has {width}. Load the array yourself and name them: as_jets(X, columns=[...])."
        )
    return [partial(_component, column, i) for i in range(width)]


def _component(column: str, index: int, read: Reader) -> np.ndarray:
    return np.asarray(read(column))[..., index]


def _stacked(columns: Sequence[str], read: Reader) -> np.ndarray:
    return np.stack([np.asarray(read(column)) for column in columns], axis=1)


def _with_jet(operation: np.ufunc, particles: Column, jets: Column, read: Reader) -> np.ndarray:
    return operation(read(particles), read(jets)[:, None])


def _constant(value: Any, read: Reader) -> np.ndarray:
    return np.full(len(read.entries), value)
