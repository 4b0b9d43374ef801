"""The public data sets that store zero-padded arrays."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count, takewhile
from typing import Any

import numpy as np

from skjet._jets.fields import has_momentum
from skjet._jets.flat import COLLECTION
from skjet._jets.layouts import generic
from skjet._jets.layouts.flags import names_of
from skjet._jets.layouts.groups import find_groups
from skjet._jets.layouts.layout import Column, Group, Layout, Offer, Reader
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table
from skjet.physics import P4

#: Its class is the name of its file.
JETNET = "JetNet"
_HLS4ML_CLASSES = ("g", "q", "w", "z", "t")


def recognise(table: Table, request: Request) -> Layout | None:
    if table.find("PX_0"):
        build = _top_reference
    elif table.find("particle_features"):
        build = _jetnet
    elif table.find("jetConstituentList"):
        build = _hls4ml
    elif (X := table.find("X")) and table.depth(X) == 3 and not table.find("z"):
        build = _quark_gluon
    else:
        return None
    groups = find_groups(table)
    mapped = [name for name, c in request.mapped(table).items() if c and table.depth(c) == 2]
    if request.collection in groups or has_momentum(mapped):
        return None  # other particles are stored beside the data set's
    layout = build(table)
    if request.collection not in (None, layout.anchor):
        raise ValueError(f"The {layout.name} set has only its constituents. Drop collection=.")
    for name, prefix in request.other_collections.items():
        layout.collections[name] = generic.other_group(table, groups, prefix, 2)
    return layout


def _constituents(
    anchor: str, fields: Mapping[str, Column], parts: Sequence[str] = ()
) -> dict[str, Group]:
    offered = {name: Offer(name, column) for name, column in fields.items()}
    return {COLLECTION: Group(anchor, anchor, offered, tuple(offered), depth=2, parts=tuple(parts))}


def _top_reference(table: Table) -> Layout:
    slots = list(takewhile(lambda i: table.find(f"PX_{i}"), count()))
    columns = {name: [table.require(f"{name.upper()}_{i}") for i in slots] for name in P4}
    fields = {name: partial(_stacked, names) for name, names in columns.items()}
    parts = [name for names in columns.values() for name in names]
    collections = _constituents(table.require("PX_0"), fields, parts)
    return Layout("top reference", collections, labels=table.find("is_signal_new"))


def _jetnet(table: Table) -> Layout:
    """Momenta are relative to the jet, whose φ is not stored and is taken as 0."""
    anchor, jets = table.require("particle_features"), table.require("jet_features")
    eta, phi, pt, mask = _last_axis(table, anchor, 4)
    jet_pt, jet_eta, jet_mass, _ = _last_axis(table, jets, 4)
    fields: dict[str, Column] = {
        "pt": partial(_with_jet, np.multiply, pt, jet_pt),
        "eta": partial(_with_jet, np.add, eta, jet_eta),
        "phi": phi,
        "mask": mask,
    }
    per_jet = {"jet_pt": jet_pt, "jet_eta": jet_eta, "jet_phi": partial(constant, 0.0)}
    return Layout(JETNET, _constituents(anchor, fields, [jets]), per_jet | {"jet_mass": jet_mass})


def _hls4ml(table: Table) -> Layout:
    anchor = table.require("jetConstituentList")
    fields = dict(zip(P4, _last_axis(table, anchor, 16), strict=False))
    labels = partial(_hls4ml_labels, jets) if (jets := table.find("jets")) else None
    return Layout("hls4ml", _constituents(anchor, fields), labels=labels)


def _hls4ml_labels(jets: str, read: Reader) -> np.ndarray:
    return names_of(np.asarray(read(jets))[:, -6:-1], _HLS4ML_CLASSES)


def _quark_gluon(table: Table) -> Layout:
    anchor, names = table.require("X"), ("pt", "rapidity", "phi", "pdgId")
    fields = dict(zip(names, _last_axis(table, anchor, 4), strict=True))
    codes = np.abs(Reader.probe(table, anchor)(fields["pdgId"]))
    if not ((codes == 0) | ((codes > 10) & (codes == np.round(codes)))).all():
        raise ValueError(
            f"{anchor!r} has no names for its columns, and they are not the quark/gluon set's pT, "
            "y, φ and PDG id. Load the array yourself and name them: as_jets(X, columns=[...])."
        )
    return Layout("quark/gluon", _constituents(anchor, fields), labels=table.find("y"))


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


def constant(value: Any, read: Reader) -> np.ndarray:
    return np.full(len(read.entries), value)
