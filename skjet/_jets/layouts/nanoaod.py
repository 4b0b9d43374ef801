"""CMS NanoAOD with particle-flow candidates, as PFNano or central production writes it."""

import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np

from skjet._jets.fields import KINEMATIC, canonical_name, has_momentum, is_truth
from skjet._jets.flat import COLLECTION
from skjet._jets.layouts import cms
from skjet._jets.layouts.layout import (
    Column,
    Group,
    Layout,
    Offer,
    Reader,
    Units,
    choose_jets,
    flat,
    lengths,
)
from skjet._jets.layouts.links import Links, offers, rows_in
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table, normalised

_LINK = re.compile(r"((\w+?)(PFCands?|SVs)(AK4|AK8)?)[_.]jetIdx", re.IGNORECASE)
_JET_FIELDS = ("pt", "eta", "phi", "mass", "rawFactor", "msoftdrop")
_CANDIDATE_FIELDS = ("pt", "eta", "phi", "mass", "pdgId", "charge", "d0", "d0err", "dz", "dzerr")
_INDICES = ("pFCandsIdx", "pfCandIdx", "candIdx")
_MAX_SHIFT = 0.3  # ΔR; two jets of the smallest radius are 0.4 apart
_UNITS = Units(length="cm", lengths=("d3d",))


class _Link(NamedTuple):
    """A table with a row for each pair of a jet and one of its particles."""

    prefix: str
    jet: str
    jet_index: str
    #: The table that the rows point into. Each spelling of the link has its own.
    candidates: str


def recognise(table: Table, request: Request) -> Layout | None:
    links = [link for name in table.names if (link := _link(table, name))]
    to_candidates = [link for link in links if link.candidates != "SV"]
    if not to_candidates:
        return None
    link = _choose(table, request, to_candidates)
    jet_pt = table.require(f"{link.jet}_pt")
    per_jet: dict[str, Column] = {
        f"jet_{name}": column
        for name in _JET_FIELDS
        if (column := table.find(f"{link.jet}_{name}"))
    }
    collections = {COLLECTION: _candidates(table, request, link, jet_pt)}
    for name, prefix in request.other_collections.items():
        collections[name] = _vertices(table, prefix, link.jet, links, jet_pt)
    return Layout(
        "PFNano",
        collections,
        per_jet,
        units=_UNITS,
        jets=jet_pt,
        linked=True,
        max_link_shift=_MAX_SHIFT,
    )


def has_vertices(table: Table, layout: Layout) -> bool:
    links = [link for name in table.names if (link := _link(table, name))]
    return any(x.candidates == "SV" and table.find(f"{x.jet}_pt") == layout.jets for x in links)


def _link(table: Table, column: str) -> _Link | None:
    if not (match := _LINK.fullmatch(column)):
        return None
    prefix, jet, kind, radius = match.groups()
    candidates = jet + kind if radius else kind
    jet = {"AK4": "Jet", "AK8": "FatJet"}[radius.upper()] if radius else jet
    if not (pt := table.find(f"{jet}_pt")) or table.depth(pt) != 2 or table.depth(column) != 2:
        return None  # a counter such as nFatJetPFCand_jetIdx, or a row for each jet
    return _Link(prefix, jet, column, "SV" if kind.lower() == "svs" else candidates)


def _choose(table: Table, request: Request, links: list[_Link]) -> _Link:
    """The jets are named by themselves or their link table, or else by the mapped columns."""
    # Where both are stored, PFNano's candidates have more fields than central NanoAOD's.
    links = sorted(links, key=lambda link: link.candidates.lower() == "pfcand")
    name = request.collection
    if name is None:
        mapped = [normalised(column) for column in request.mapped(table).values() if column]
        starts = {link: (f"{link.jet}_".lower(), f"{link.prefix}_".lower()) for link in links}
        meant = [link for link in links if any(c.startswith(starts[link]) for c in mapped)]
        links = meant or links
    elif meant := [x for x in links if name.lower() in (x.prefix.lower(), x.candidates.lower())]:
        links, name = meant, None
    jets = list(dict.fromkeys(link.jet for link in links))
    jet = choose_jets(name, jets, [jet for jet in jets if not is_truth(jet)])
    return next(link for link in links if link.jet == jet)


def _candidates(table: Table, request: Request, link: _Link, jet_pt: str) -> Group:
    in_order = partial(_by_jet, jet_pt, link.jet_index)
    own = table.with_prefix(link.prefix)
    if index := table.find(*(f"{link.prefix}_{name}" for name in _INDICES)):
        anchor = table.require(f"{link.candidates}_pt")
        columns = table.with_prefix(link.candidates)
        offered = offers(partial(_through, in_order, index, anchor), columns)
        # The link's copy of pT, and the like, can be asked for under their whole names.
        own = {
            c if f in columns or canonical_name(f) in KINEMATIC else f: c for f, c in own.items()
        }
        offered |= offers(in_order, own)
    elif has_momentum(own):  # the earliest PFNano repeats each candidate for every jet
        anchor, columns = table.require(f"{link.prefix}_pt"), own
        offered = offers(in_order, own)
    else:
        raise ValueError(
            f"{link.prefix!r} has neither momenta nor an index such as {_INDICES[0]!r}, so the "
            "jets' constituents cannot be found. Keep those columns when slimming the file."
        )
    usual = [c for field, c in columns.items() if canonical_name(field) in _CANDIDATE_FIELDS]
    group = Group(link.prefix, anchor, offered, tuple(usual))
    raw_factor = table.find(f"{link.jet}_rawFactor")
    # Wide jets are PUPPI jets in every era. Only the earliest files may have applied the weights.
    is_puppi = link.jet.lower() == "fatjet" and (index is not None or raw_factor is None)
    convention = cms.Candidates.of(group, request)
    # Central NanoAOD has applied the weights.
    if (
        convention.puppi is None
        and link.candidates.lower() != "pfcand"
        and not cms.is_left_out(request)
    ):
        eta, phi = (table.find(f"{link.jet}_{name}") for name in ("eta", "phi"))
        lacking = f"{link.candidates if index else link.prefix}_{cms.PUPPI}"
        direction = (eta, phi) if eta and phi else None
        check = cms.WithoutWeights(convention, direction, lacking, table.in_memory)
        return replace(group, convention=check)
    if convention.puppi is not None and not is_puppi:
        table.require(f"{link.jet}_rawFactor")
        jet = {name: c for name in cms.TELLING if (c := table.find(f"{link.jet}_{name}"))}
        convention = replace(convention, jet={**jet})
    return replace(group, convention=convention)


def _vertices(table: Table, prefix: str, jet: str, links: list[_Link], jet_pt: str) -> Group:
    own = [link for link in links if link.jet == jet and link.candidates == "SV"]
    named = [link for link in own if prefix.lower() in (link.prefix.lower(), "sv", "svs")]
    if not named:
        raise ValueError(
            f"Nothing links {prefix!r} to the jets {jet!r}. Beside their constituents, they have "
            f"{[link.prefix for link in own] or 'no collections'}."
        )
    link = named[0]
    in_order = partial(_by_jet, jet_pt, link.jet_index)
    offered = offers(in_order, table.with_prefix(link.prefix))
    index, eta = table.find(f"{link.prefix}_sVIdx"), table.find("SV_eta")
    if index and eta and not table.find(name := f"{link.prefix}_etarel"):
        etarel = partial(_etarel, offered[index].column, eta, table.require(f"{jet}_eta"))
        offered[name] = Offer("etarel", etarel)
    usual = tuple(column for column, offer in offered.items() if "idx" not in offer.field.lower())
    return Group(link.prefix, link.jet_index, offered, usual, vouched=True)


def _by_jet(jet_pt: str, jet_index: str, read: Reader) -> Links:
    """The rows of a link table, in the order that brings each jet's together."""
    n_jets, jet = lengths(read(jet_pt)), rows_in(jet_pt, jet_index, read)
    return Links(np.argsort(jet, kind="stable"), np.bincount(jet, minlength=n_jets.sum()), n_jets)


def _through(in_order: Column, index: str, candidates: str, read: Reader) -> Links:
    links = read(in_order)
    return links._replace(rows=rows_in(candidates, index, read)[links.rows])


def _etarel(index: Column, vertex_eta: str, jet_eta: str, read: Reader) -> ak.Array:
    """As CMSSW defines it. It is 0 for a vertex that ``SV`` lacks, whose η is stored nowhere."""
    indices, n_vertices = read(index), lengths(read(vertex_eta))
    per_event, per_jet = lengths(indices), lengths(ak.flatten(indices, axis=1))
    event = np.repeat(np.arange(len(per_event)), per_event).repeat(per_jet)
    place, axis = ak.to_numpy(ak.ravel(indices)), flat(read(jet_eta)).repeat(per_jet)
    known = (place >= 0) & (place < n_vertices[event])
    eta = axis.copy()
    eta[known] = flat(read(vertex_eta))[
        (np.cumsum(n_vertices) - n_vertices)[event[known]] + place[known]
    ]
    values = np.where(axis < 0, axis - eta, eta - axis)
    return ak.unflatten(ak.unflatten(values, per_jet), per_event)
