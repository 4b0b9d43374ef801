"""What CMSSW's ``DeepBoostedJetTagInfoProducer`` supplies, and skjet's fields in its terms."""

from collections.abc import Mapping

import torch
from torch import Tensor

from skjet.physics.features import Particles

CANDIDATES, VERTICES = "pfcand_", "sv_"
_OF_CANDIDATES = """
    mask puppiw hcalFrac VTX_ass lostInnerHits quality charge isEl isMu isChargedHad isGamma
    isNeutralHad phirel etarel deltaR abseta ptrel erel ptrel_log erel_log pt_log pt_log_nopuppi
    e_log_nopuppi drminsv drsubjet1 drsubjet2 normchi2 dz dzsig dxy dxysig dptdpt detadeta dphidphi
    dxydxy dzdz dxydz dphidxy dlambdadz btagEtaRel btagPtRatio btagPParRatio btagSip2dVal
    btagSip2dSig btagSip3dVal btagSip3dSig btagJetDistVal
"""
_OF_VERTICES = """
    mask pt pt_log ptrel erel ptrel_log erel_log phirel etarel deltaR abseta mass ntracks normchi2
    dxy dxysig d3d d3dsig costhetasvpv
"""
SUPPLIED = {
    *(CANDIDATES + name for name in _OF_CANDIDATES.split()),
    *(VERTICES + name for name in _OF_VERTICES.split()),
}
#: Behind the four-momenta. None of them depends on the producer's ``use_puppiP4``, or on whether
#: its jets have their energy correction.
KINEMATIC = {
    CANDIDATES: ("etarel", "phirel", "abseta", "pt_log_nopuppi", "e_log_nopuppi"),
    VERTICES: ("etarel", "phirel", "pt", "mass"),
}
PUPPI = "pfcand_puppiw"

_SIGN = "where(pfcand_charge < 0, -1, 1)"
_HAS_TRACK = "pfcand_normchi2 < 999"
# The forward calorimeter's deposits have none of the five flags. Its hadrons have the id 1.
FLAGS = [f"pfcand_is{name}" for name in ("El", "Mu", "ChargedHad", "Gamma", "NeutralHad")]
_FORWARD = " + ".join(FLAGS) + " == 0"


def _length(name: str) -> str:
    return f"where({_HAS_TRACK}, 10 * pfcand_{name}, 0)"


def _uncertainty(name: str) -> str:
    ratio = f"pfcand_{name} / pfcand_{name}sig"
    error = f"where(pfcand_{name}sig != 0, {ratio}, sqrt(pfcand_{name}{name}))"
    return f"where({_HAS_TRACK}, 10 * {error}, 0)"


#: The fields that the readers give for PFNano, where the producer has just the same: in mm, and
#: zero without a track.
FIELDS = {
    CANDIDATES: {
        "charge": "pfcand_charge",
        "pdgId": (
            f"{_SIGN} * (211 * pfcand_isChargedHad - 11 * pfcand_isEl - 13 * pfcand_isMu) + 22 * "
            f"pfcand_isGamma + 130 * pfcand_isNeutralHad + where({_FORWARD}, "
            "where(pfcand_hcalFrac > 0, 1, 2), 0)"
        ),
        "isElectron": "pfcand_isEl",
        "isMuon": "pfcand_isMu",
        "isChargedHadron": "pfcand_isChargedHad",
        "isPhoton": f"where({_FORWARD}, pfcand_hcalFrac <= 0, pfcand_isGamma > 0)",
        "isNeutralHadron": f"where({_FORWARD}, pfcand_hcalFrac > 0, pfcand_isNeutralHad > 0)",
        "d0": _length("dxy"),
        "dz": _length("dz"),
        "d0err": _uncertainty("dxy"),
        "dzerr": _uncertainty("dz"),
        "puppiWeight": PUPPI,
        "pvAssocQuality": "pfcand_VTX_ass",
        "lostInnerHits": "pfcand_lostInnerHits",
        "trkQuality": "pfcand_quality",
    },
    VERTICES: {
        **{name: VERTICES + name for name in KINEMATIC[VERTICES]},
        **{name: VERTICES + name for name in ("ntracks", "normchi2", "costhetasvpv", "deltaR")},
        "d0": "10 * sv_dxy",
        "d3d": "10 * sv_d3d",
        "dxysig": "sv_dxysig",
        "d3dsig": "sv_d3dsig",
    },
}


def jet_eta_bound(variables: Mapping[str, Tensor]) -> Tensor:
    """The jet's |η| for each candidate on its side of η = 0, and more for the others."""
    return variables["pfcand_abseta"] - variables["pfcand_etarel"]


def momenta(kind: str, variables: Mapping[str, Tensor], jet_eta: Tensor, puppi: bool) -> Tensor:
    """``(..., 4)`` in float32, with the jet turned to φ = 0 and mirrored to η ≥ 0.

    The producer gives neither the jet's azimuth nor the sign of its η.
    """
    own = {name: variables[kind + name].double() for name in KINEMATIC[kind]}
    growth = (own["etarel"] + jet_eta.double()).exp()
    if kind == CANDIDATES:
        pt, energy = own["pt_log_nopuppi"].exp(), own["e_log_nopuppi"].exp()
        if puppi:
            pt, energy = (x * variables[PUPPI].double() for x in (pt, energy))
    else:
        pt, size = own["pt"], own["pt"] * (growth + 1 / growth) / 2
        energy = (size * size + own["mass"] * own["mass"]).sqrt()
    px, py = pt * own["phirel"].cos(), pt * own["phirel"].sin()
    return torch.stack([px, py, pt * (growth - 1 / growth) / 2, energy], dim=-1).float()


def raw_jet(total: Tensor, jet_eta: Tensor) -> Tensor:
    """A jet without its correction is the sum of its constituents; its direction is known too."""
    axis, growth = Particles.of(total), jet_eta.double().exp()
    return torch.stack([axis.pt, axis.pt * 0, axis.pt * (growth - 1 / growth) / 2, axis.E], dim=1)


def kinematic_variables(kind: str, p: Particles, weight: Tensor | float) -> dict[str, Tensor]:
    """What the producer would give for these particles, whose momenta have this PUPPI weight."""
    values = {"etarel": p.delta_eta, "phirel": p.delta_phi, "abseta": p.eta.abs()}
    values |= {"pt_log_nopuppi": (p.pt / weight).log(), "e_log_nopuppi": (p.E / weight).log()}
    values |= {"pt": p.pt, "mass": p.mass}
    return {kind + name: values[name].float() for name in KINEMATIC[kind]}
