"""Delphes trees, whose jets refer to their constituents by id."""

from functools import partial

import awkward as ak
import numpy as np

from skjet._jets.fields import is_truth
from skjet._jets.flat import COLLECTION
from skjet._jets.layouts.layout import (
    Column,
    Group,
    Layout,
    Offer,
    Reader,
    choose_jets,
    flat,
    lengths,
)
from skjet._jets.layouts.links import Links, linked
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table

# The branches that a jet's constituents can come from, together.
_FAMILIES = (
    ("ParticleFlowCandidate",),
    ("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron", "EFlowMuon", "Muon"),
    ("Track", "Tower", "Muon"),
    ("Particle",),
)
_LEAVES = {
    "pt": ("PT", "ET"),
    "eta": ("Eta",),
    "phi": ("Phi",),
    "mass": ("Mass",),
    "pdgId": ("PID",),
    "charge": ("Charge",),
    "d0": ("D0",),
    "d0err": ("ErrorD0",),
    "dz": ("DZ",),
    "dzerr": ("ErrorDZ",),
}
_REQUIRED = ("pt", "eta", "phi")
_ID_BITS = 24  # ROOT keeps the process in the bits above


def recognise(table: Table, request: Request) -> Layout | None:
    references = {
        name.partition(".")[0]: name
        for name in table.names
        if name.partition(".")[2] in ("Constituents", "Constituents.refs")
    }
    references = {jet: name for jet, name in references.items() if table.find(f"{jet}.PT")}
    if not references:
        return None
    if request.other_collections:
        raise ValueError("Delphes' jets have only their constituents. Drop other_collections=.")
    likely = [name for name in references if not is_truth(name)]
    if request.collection not in references and len(likely) > 1:  # to suggest one that can be read
        likely.sort(key=lambda name: not _family(table, references[name], f"{name}.PT"))
    jet = choose_jets(request.collection, list(references), likely)
    jet_pt = table.require(f"{jet}.PT")
    per_jet: dict[str, Column] = {
        f"jet_{name.lower()}": table.require(f"{jet}.{name}")
        for name in ("PT", "Eta", "Phi", "Mass")
    }
    if not (family := _family(table, references[jet], jet_pt)):
        raise _unresolved(references[jet], sorted({b for family in _FAMILIES for b in family}))
    main = _constituents(table, references[jet], family)
    # These are lists of one item.
    adapted: dict[str, Column] = {
        n: partial(_first, n) for n in table.names if n.startswith("Event.")
    }
    return Layout("Delphes", {COLLECTION: main}, per_jet, jets=jet_pt, adapted=adapted, linked=True)


def _constituents(table: Table, references: str, family: list[str]) -> Group:
    links, vertex_z = partial(_links, references, family), table.find("Vertex.Z")
    known = {leaf for spellings in _LEAVES.values() for leaf in spellings}
    leaves = [n.partition(".")[2] for n in table.names if n.partition(".")[0] in family]
    offered: dict[str, Offer] = {}
    usual = []
    others = {leaf: (leaf,) for leaf in leaves if leaf not in known}
    for name, spellings in (_LEAVES | others).items():
        find = table.require if name in _REQUIRED else table.find
        columns = [find(*(f"{branch}.{leaf}" for leaf in spellings)) for branch in family]
        offer = Offer(
            name, partial(linked, links, partial(_values, name, family, columns, vertex_z))
        )
        offered |= {column: offer for column in columns if column}
        usual += [column for column in columns if column and name in _LEAVES]
    return Group(family[0], f"{family[0]}.fUniqueID", offered, tuple(usual))


def _family(table: Table, references: str, jet_pt: str) -> list[str]:
    """The stored branches that the references point into; none if they are not stored."""
    read = Reader.probe(table, table.require(jet_pt))
    stored = [[b for b in family if table.find(f"{b}.fUniqueID")] for family in _FAMILIES]
    for family in filter(None, stored):
        if np.isin(_reference_keys(references, read), _candidate_keys(family, read)).all():
            return family
    return []


def _unresolved(references: str, branches: list[str]) -> ValueError:
    return ValueError(
        f"{references!r} refers to particles that are in none of the branches {branches}. Choose "
        "another collection, or add its inputs to the TreeWriter of the Delphes card."
    )


def _references(column: str, read: Reader) -> ak.Array:
    values = read(column)
    return values["refs"] if values.fields else values


def _keys(ids: ak.Array) -> np.ndarray:
    """Ids are unique only within their event."""
    event = np.repeat(np.arange(len(ids)), lengths(ids))
    return event << _ID_BITS | flat(ids).astype(np.int64) & (1 << _ID_BITS) - 1


def _reference_keys(column: str, read: Reader) -> np.ndarray:
    return _keys(ak.flatten(_references(column, read), axis=2))


def _candidate_keys(family: list[str], read: Reader) -> np.ndarray:
    return np.concatenate([_keys(read(f"{branch}.fUniqueID")) for branch in family])


def _links(column: str, family: list[str], read: Reader) -> Links:
    wanted = _reference_keys(column, read)
    keys, rows = np.unique(_candidate_keys(family, read), return_index=True)
    places = np.searchsorted(keys, wanted)
    if not np.array_equal(np.append(keys, -1)[places], wanted):
        raise _unresolved(column, family)
    references = _references(column, read)
    return Links(rows[places], lengths(ak.flatten(references, axis=1)), lengths(references))


def _values(
    name: str, family: list[str], columns: list[str | None], vertex_z: str | None, read: Reader
) -> np.ndarray:
    parts = []
    for branch, column in zip(family, columns, strict=True):
        counts = lengths(read(f"{branch}.fUniqueID"))
        values = flat(read(column)) if column else np.zeros(counts.sum(), np.int8)
        if name == "pdgId" and not column:
            if "Muon" in branch:
                values = -13 * flat(read(f"{branch}.Charge"))
            else:
                values += 22 if "Photon" in branch else 0
        if name == "dz" and vertex_z:  # Delphes measures it from the origin, not from the collision
            values = np.where(values != 0, values - np.repeat(_first(vertex_z, read, 0), counts), 0)
        parts.append(values)
    return np.concatenate(parts)


def _first(column: str, read: Reader, default: float = 1) -> np.ndarray:
    values = ak.firsts(read(column))
    return np.ma.filled(ak.to_numpy(values), default)
