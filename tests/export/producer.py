"""What CMSSW's producer of tag infos computes, from PFNano's columns, with nothing of skjet."""

import numpy as np
import uproot

BTAG = ("EtaRel", "PtRatio", "PParRatio", "Sip3dVal", "Sip3dSig", "JetDistVal")
TYPES = {"El": 11, "Mu": 13, "Gamma": 22, "ChargedHad": 211, "NeutralHad": 130}


def of_candidates(c, jet_eta, jet_phi):
    """``c`` has one jet's candidates under PFNano's names, before PUPPI and in cm."""
    c = {name: np.asarray(x, float)[np.argsort(-c["pt"], kind="stable")] for name, x in c.items()}
    track = c["d0Err"] > 0
    values = {
        "mask": np.ones_like(c["pt"]),
        "puppiw": c["puppiWeight"],
        "pt_log_nopuppi": np.log(c["pt"]),
        "e_log_nopuppi": np.log(np.hypot(c["pt"] * np.cosh(c["eta"]), c["mass"])),
        "etarel": np.sign(jet_eta) * (c["eta"] - jet_eta),
        "phirel": np.angle(np.exp(1j * (c["phi"] - jet_phi))),
        "abseta": np.abs(c["eta"]),
        "charge": c["charge"],
        "hcalFrac": np.isin(c["pdgId"], (1, 130)) * 0.9,
        "VTX_ass": c["pvAssocQuality"],
        "lostInnerHits": c["lostInnerHits"],
        "normchi2": np.where(track, np.floor(c["trkChi2"]), 999),
        **{f"is{name}": np.abs(c["pdgId"]) == code for name, code in TYPES.items()},
    }
    of_tracks = {"quality": c["trkQuality"]} | {n: x for n, x in c.items() if n.startswith("btag")}
    for name, own in (("dxy", "d0"), ("dz", "dz")):
        error = c[f"{own}Err"]
        of_tracks |= {name: c[own], f"{name}sig": c[own] / error, 2 * name: error**2}
    values |= {name: np.where(track, x, 0) for name, x in of_tracks.items()}
    return {f"pfcand_{name}": x.astype(np.float32) for name, x in values.items()}


def of_pfnano(path):
    """The variables of each FatJet."""
    events = uproot.open(path)["Events"].arrays(filter_name=["FatJet*", "PFCands_*", "SV_eta"])
    for event in events:

        def table(prefix, rows, event=event):
            names = [name for name in event.fields if name.startswith(prefix)]
            return {name.removeprefix(prefix): event[name].to_numpy()[rows] for name in names}

        for jet, (eta, phi) in enumerate(zip(event.FatJet_eta, event.FatJet_phi, strict=True)):
            links = table("FatJetPFCands_", event.FatJetPFCands_jetIdx.to_numpy() == jet)
            candidates = table("PFCands_", links["pFCandsIdx"])
            candidates |= {f"btag{name}": links[f"btag{name}"] for name in BTAG}
            sv = table("FatJetSVs_", event.FatJetSVs_jetIdx.to_numpy() == jet)
            sv |= {"mask": np.ones_like(sv["pt"]), "pt_log": np.log(sv["pt"])}
            sv_eta = np.append(event.SV_eta.to_numpy(), eta)[sv["sVIdx"]]  # the jet's for −1
            sv |= {"abseta": np.abs(sv_eta), "etarel": np.sign(eta) * (sv_eta - eta)}
            yield of_candidates(candidates, eta, phi) | {f"sv_{n}": x for n, x in sv.items()}
