"""The variables that CMSSW gives its taggers, from PFNano: lengths in cm, momenta before PUPPI."""

from functools import partial

import awkward as ak
import numpy as np

from skjet._expressions import Expression
from skjet._jets.flat import COLLECTION
from skjet._jets.layouts import cms
from skjet._jets.layouts.layout import Column, Layout, OnePerJet, Reader, flat, lengths

VERTICES = "sv"
#: CMSSW sets these to 1 for every particle, so files need not store them.
MASKS = ("pfcand_mask", "sv_mask")
_UNWEIGHTED = ("pfcands_pt", "jetpfcands_pt")
_TYPES = {"El": 11, "Mu": 13, "Gamma": 22, "ChargedHad": 211, "NeutralHad": 130}
_BTAG = ("EtaRel", "PtRatio", "PParRatio", "Sip3dVal", "Sip3dSig", "JetDistVal")
_OF_TRACKS = {
    "quality": "PFCands.trkQuality",
    "dz": "PFCands.dz",
    "dzsig": "PFCands.dz / PFCands.dzErr",
    "dxy": "PFCands.d0",
    "dxysig": "PFCands.d0 / PFCands.d0Err",
    **{f"btag{name}": f"PFCands.btag{name}" for name in _BTAG},
}
_CANDIDATES = {
    "pt_nopuppi": "PFCands.pt",
    "pt_log_nopuppi": "log(PFCands.pt)",
    "e_log_nopuppi": "log(hypot(PFCands.pt * cosh(PFCands.eta), PFCands.mass))",
    "etarel": "where(Jet.eta < 0, -1, 1) * (PFCands.eta - Jet.eta)",
    "phirel": "(PFCands.phi - Jet.phi + pi) % (2 * pi) - pi",
    "abseta": "abs(PFCands.eta)",
    "charge": "PFCands.charge",
    "VTX_ass": "PFCands.pvAssocQuality",
    "lostInnerHits": "PFCands.lostInnerHits",
    "normchi2": "where(PFCands.d0Err > 0, floor(PFCands.trkChi2), 999)",
    **{f"is{name}": f"abs(PFCands.pdgId) == {code}" for name, code in _TYPES.items()},
    **{name: f"where(PFCands.d0Err > 0, {text}, 0)" for name, text in _OF_TRACKS.items()},
}
_AS_STORED = "pt mass ntracks chi2 normchi2 dxy dxysig d3d d3dsig costhetasvpv etarel phirel"
_VERTICES = {
    **{name: f"SVs.{name}" for name in _AS_STORED.split()},
    "pt_log": "log(SVs.pt)",
    "abseta": "abs(abs(Jet.eta) + SVs.etarel)",
}
#: In terms of the names that :func:`columns` gives.
VARIABLES = {
    **{f"pfcand_{name}": Expression(text) for name, text in _CANDIDATES.items()},
    **{f"sv_{name}": Expression(text) for name, text in _VERTICES.items()},
    **{f"jet_{name}": Expression(f"Jet.{name}") for name in ("eta", "phi")},
}


def columns(layout: Layout) -> dict[str, Column]:
    """What a NanoAOD layout offers, with each jet's candidates by falling pT."""
    found = {name.replace("jet_", "Jet."): column for name, column in layout.per_jet.items()}
    if VERTICES in layout.collections:
        found |= {f"SVs.{name}": x for name, x in layout.collections[VERTICES].offered.values()}
    group = layout.collections[COLLECTION]
    offered = dict(group.offered.values())
    # Central NanoAOD's PFCand has been weighted, and the earliest PFNano's may have been.
    if cms.PUPPI in offered and group.anchor.lower().replace(".", "_") in _UNWEIGHTED:
        order = partial(_order, layout, offered["pt"])
        found |= {f"PFCands.{n}": partial(_sorted, layout, order, x) for n, x in offered.items()}
    return found


def _order(layout: Layout, pt: Column, read: Reader) -> np.ndarray:
    values = layout.jet_values(read, pt)
    return np.lexsort([-flat(values), np.repeat(np.arange(len(values)), lengths(values))])


def _sorted(layout: Layout, order: Column, column: Column, read: Reader) -> OnePerJet:
    values = layout.jet_values(read, column)
    return OnePerJet(ak.unflatten(flat(values)[read(order)], lengths(values)))
