"""Charge and particle type from PDG ids."""

import torch
from torch import Tensor

TYPE_FLAGS = ("isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon")
_ELECTRON, _MUON, _PHOTON = 11, 13, 22
_CMS_FORWARD_EM = 2  # CMS gives deposits in its forward calorimeter the ids 1 (hadronic) and 2
# The ParticleNet and ParT papers' encoding of π, K, p and of K_L, n.
SPECIES_CODES = {
    "chargedHadronType": {211: 1.0, 321: 0.5, 2212: 0.2},
    "neutralHadronType": {130: 1.0, 2112: 0.2},
}


def charge_from_pdg_id(pdg_id: Tensor) -> Tensor:
    """Electric charge of leptons, hadrons and nuclei, from the digits of their integer ids."""
    code = pdg_id.abs()
    quarks = [code // place % 10 for place in (1000, 100, 10)]
    # Three times each quark's charge; odd digits are down-type.
    first, second, third = (torch.where(quark % 2 == 1, -1, 2) for quark in quarks)
    # A meson's id is positive when its heavier quark carries positive charge.
    meson = (second - third) * torch.where(second < 0, -1, 1)
    hadron = torch.where(quarks[0] == 0, meson, first + second + third) // 3
    lepton = torch.where((code == _ELECTRON) | (code == _MUON) | (code == 15), -1, 0)
    nucleus = code // 10_000 % 1000
    charge = torch.where(code < 100, lepton, torch.where(code < 10**9, hadron, nucleus))
    return charge * pdg_id.sign()


def type_flags(pdg_id: Tensor, charge: Tensor) -> dict[str, Tensor]:
    """The five exclusive types of particle-flow reconstruction."""
    code = pdg_id.abs()
    photon = (code == _PHOTON) | (code == _CMS_FORWARD_EM)
    electron, muon = code == _ELECTRON, code == _MUON
    hadron = ~(photon | electron | muon)
    flags = (hadron & (charge != 0), hadron & (charge == 0), photon, electron, muon)
    return dict(zip(TYPE_FLAGS, flags, strict=True))


def species_code(pdg_id: Tensor, codes: dict[int, float]) -> Tensor:
    code = pdg_id.abs()
    return torch.stack([(code == species) * value for species, value in codes.items()]).sum(0)
