"""CMS NanoAOD with particle-flow candidates, as PFNano or central production writes it."""

import re
from dataclasses import replace
from functools import partial

import awkward as ak
import numpy as np

from skjet._jets.fields import is_truth
from skjet._jets.flat import offsets_from
from skjet.io._layouts.layout import (
    LENGTHS,
    Column,
    Layout,
    Reader,
    Request,
    choose_collection,
    flat,
    lengths,
)
from skjet.io._layouts.links import Links, flattened, linked
from skjet.io._tables import Table

_LINK = re.compile(r"(\w+?)PFCands?_jetIdx", re.IGNORECASE)
_JET_FIELDS = ("pt", "eta", "phi", "mass", "rawFactor", "msoftdrop")


def recognise(table: Table, request: Request) -> Layout | None:
    indices = {match[1]: name for name in table.names if (match := _LINK.fullmatch(name))}
    indices = {jet: name for jet, name in indices.items() if jet[1:] not in indices}  # nFatJet…
    if not indices:
        if table.find("luminosityBlock") and table.find("Jet_pt") and not request.collection:
            raise ValueError(
                "It is NanoAOD without the jets' constituents (FatJetPFCands_jetIdx and the like). "
                "Produce it with PFNano."
            )
        return None
    jet = choose_collection(
        request.collection, list(indices), [name for name in indices if not is_truth(name)]
    )
    link = indices[jet][: -len("jetIdx")]
    anchor = table.require("PFCands_pt", "PFCand_pt")
    prefix, jet_pt = anchor[: -len("pt")], table.require(f"{jet}_pt")
    candidate_index = table.require(f"{link}pFCandsIdx", f"{link}pfCandIdx")
    links = partial(_links, jet_pt, indices[jet], candidate_index, anchor)

    names = {name: table.require(prefix + name) for name in ("pt", "eta", "phi", "mass")}
    names |= {n: c for n in ("pdgId", "charge", *LENGTHS) if (c := table.find(prefix + n))}
    per_jet: dict[str, Column] = {
        f"jet_{name}": column for name in _JET_FIELDS if (column := table.find(f"{jet}_{name}"))
    }
    for column in request.kept(table):
        if column.startswith(prefix) and column not in names.values():
            names[column.removeprefix(prefix)] = column
        elif not column.startswith((prefix, link)) and column not in per_jet.values():
            per_jet[column] = column
    values: dict[str, Column] = {name: partial(flattened, c) for name, c in names.items()}
    for name in names.keys() & LENGTHS:
        error = table.require(f"{prefix}{name[:2]}Err")
        values[name] = partial(_track_parameter, names[name], error)
    particles: dict[str, Column] = {n: partial(linked, links, c) for n, c in values.items()}
    particles |= {
        column.removeprefix(link): partial(_link_field, links, indices[jet], column)
        for column in request.kept(table)
        if column.startswith(link) and column.removeprefix(link) not in particles
    }
    units = request.units(length="cm")
    layout = Layout("PFNano", anchor, particles, per_jet, units=units, jets=jet_pt)
    if (puppi := table.find(f"{prefix}puppiWeight")) is None:
        return layout  # central NanoAOD stores weighted momenta
    weighted = {
        name: partial(linked, links, partial(_product, names[name], puppi))
        for name in ("pt", "mass")
    }
    with_puppi = replace(layout, particles=particles | weighted)
    if jet.lower() == "fatjet" and not table.find(f"{jet}_rawFactor"):
        return with_puppi
    # Jet is a PUPPI jet in Run 3 but not in Run 2, and only the raw momentum tells which.
    raw_factor, read = table.require(f"{jet}_rawFactor"), Reader.probe(table, anchor)
    raw_pt = flat(read(jet_pt) * (1 - read(raw_factor)))
    return min(with_puppi, layout, key=lambda option: _mismatch(option, read, raw_pt))


def _mismatch(layout: Layout, read: Reader, raw_pt: np.ndarray) -> float:
    pt, phi = (layout.jet_values(read, layout.particles[name]) for name in ("pt", "phi"))
    summed = np.hypot(ak.sum(pt * np.cos(phi), axis=1), ak.sum(pt * np.sin(phi), axis=1))
    return float(np.minimum(np.abs(np.asarray(summed) / raw_pt - 1), 1).sum())


def _links(jet_pt: str, jet_index: str, candidate_index: str, anchor: str, read: Reader) -> Links:
    n_jets, n_candidates = lengths(read(jet_pt)), lengths(read(anchor))
    event = np.repeat(np.arange(len(n_jets)), lengths(read(jet_index)))
    rows = []
    for column, counts in ((jet_index, n_jets), (candidate_index, n_candidates)):
        index = flat(read(column))
        if (bad := (index < 0) | (index >= counts[event])).any():
            raise ValueError(
                f"{column!r} points outside its collection in entry "
                f"{read.entries[event[bad.argmax()]]}. If objects were dropped in a skim, their "
                "indices must be renumbered."
            )
        rows.append(offsets_from(counts)[event] + index)
    jet, candidate = rows
    per_jet = np.bincount(jet, minlength=n_jets.sum())
    return Links(candidate[_by_jet(jet_index, read)], per_jet, n_jets)


def _by_jet(jet_index: str, read: Reader) -> np.ndarray:
    """The order that brings each jet's links together."""
    event = np.repeat(np.arange(len(read.entries)), lengths(read(jet_index)))
    return np.argsort(event << 32 | flat(read(jet_index)), kind="stable")


def _link_field(links: Column, jet_index: str, column: str, read: Reader) -> ak.Array:
    _, per_jet, per_event = read(links)
    values = flat(read(column))[_by_jet(jet_index, read)]
    return ak.unflatten(ak.unflatten(values, per_jet), per_event)


def _product(first: str, second: str, read: Reader) -> np.ndarray:
    return flat(read(first)) * flat(read(second))


def _track_parameter(column: str, error: str, read: Reader) -> np.ndarray:
    """Candidates without a track have −1 in the value and its error; the features expect 0."""
    return np.where(flat(read(error)) < 0, np.float32(0), flat(read(column)))
