"""CMS's DeepJet ntuples: a row for each jet, candidates with relative angles, and lengths in cm."""

from dataclasses import replace
from functools import partial

import awkward as ak
import numpy as np

from skjet._jets.flat import COLLECTION
from skjet._jets.layouts import generic
from skjet._jets.layouts.flags import one_hot
from skjet._jets.layouts.groups import find_groups
from skjet._jets.layouts.layout import Layout, Offer, Reader, Units
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table

_FLAVOURS = ("isB", "isC", "isUDS", "isG")
_UNITS = Units(length="cm", lengths=("d3d", "d3derr"))


def recognise(table: Table, request: Request) -> Layout | None:
    if not table.find("Cpfcan_etarel", "Npfcan_etarel"):
        return None
    if (request.collection or "").lower() == "sv":
        raise ValueError(
            "In a DeepJet ntuple, 'sv' are vertices. The constituents are 'Cpfcan' and 'Npfcan': "
            "pass collection='Cpfcan', other_collections={'neutrals': 'Npfcan', 'sv': 'sv'}."
        )
    layout = generic.recognise(table, request)
    if layout.collections[COLLECTION].prefix.lower() == "sv":
        return recognise(table, replace(request, collection="sv"))
    groups, found = dict(layout.collections), find_groups(table)
    taken = {group.prefix.lower() for group in groups.values()}
    for prefix in ("Cpfcan", "Npfcan", "sv") if table.in_memory else ():
        if prefix in found and prefix.lower() not in taken:  # or it would ride along in cm
            depth = table.depth(layout.anchor)
            groups.setdefault(prefix, generic.other_group(table, found, prefix, depth))
    eta, jet_eta = table.find("sv_eta"), table.find("jet_eta")
    for name, group in groups.items():
        if group.prefix.lower() == "sv" and eta and jet_eta and not table.find("sv_etarel"):
            etarel = {"sv_etarel": Offer("etarel", partial(_etarel, eta, jet_eta))}
            groups[name] = replace(group, offered=group.offered | etarel)
    # Later versions split these classes further, and leave it to the user to join them.
    flags = [name for name in table.names if name.startswith("is") and table.depth(name) == 1]
    labels = (
        partial(one_hot, layout, {n: n for n in _FLAVOURS}) if set(flags) == {*_FLAVOURS} else None
    )
    return replace(layout, name="DeepJet", collections=groups, labels=labels, units=_UNITS)


def _etarel(vertex_eta: str, jet_eta: str, read: Reader) -> ak.Array:
    """Mirrored to positive jet η, as the candidates' is."""
    axis = read(jet_eta)
    return (read(vertex_eta) - axis) * np.where(np.asarray(axis) < 0, -1, 1).astype(np.float32)
