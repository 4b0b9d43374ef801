"""Every tagger with its default network and recipe."""

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import Pipeline

import skjet

NAMES = (
    "Observables + trees",
    "EFN",
    "PFN",
    "ResNeXt-50",
    "P-CNN",
    "ParticleNet-Lite",
    "ParticleNet",
    "PCT",
    "ABCNet",
    "ParticleNeXt",
    "LGN",
    "ParT (plain)",
    "ParT",
    "JEDI-net",
    "EGNN",
    "LorentzNet",
    "PELICAN",
    "L-GATr-slim",
    "GN2",
    "LundNet",
    "rPCN",
)
BLIND_TO_PID = ("Observables + trees", "EFN", "LundNet")
_TYPES = ["charge", "isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon"]


def make_tagger(name, pid=False, **params):
    if name == "Observables + trees":
        trees = HistGradientBoostingClassifier(random_state=0)
        return Pipeline([("observables", skjet.JetObservables()), ("net", trees)])
    features = ("features", skjet.JetConstituentFeaturizer("kinpid" if pid else "kin"))
    channels = ("charged_pt", "neutral_pt", "charged_multiplicity") if pid else ("pt",)
    types = [("features", skjet.JetConstituentFeaturizer(_TYPES))] if pid else []
    *steps, net = {
        "EFN": [skjet.EFNClassifier()],
        "PFN": [features, skjet.PFNClassifier()],
        "ResNeXt-50": [("images", skjet.JetImager(channels=channels)), skjet.ResNeXtClassifier()],
        "P-CNN": [features, skjet.PCNNClassifier()],
        "ParticleNet-Lite": [features, skjet.ParticleNetLiteClassifier()],
        "ParticleNet": [features, skjet.ParticleNetClassifier()],
        "PCT": [features, skjet.PCTClassifier()],
        "ABCNet": [features, skjet.ABCNetClassifier()],
        "ParticleNeXt": [
            features,
            ("pairs", skjet.PairwiseInteractionEncoder()),
            skjet.ParticleNeXtClassifier(),
        ],
        "LGN": [*types, skjet.LGNClassifier()],
        "ParT (plain)": [features, skjet.ParTClassifier(pair_channels=None)],
        "ParT": [features, ("pairs", skjet.PairwiseInteractionEncoder()), skjet.ParTClassifier()],
        "LorentzNet": [*types, skjet.LorentzNetClassifier()],
        "JEDI-net": [features, skjet.JEDINetClassifier()],
        "EGNN": [*types, skjet.EGNNClassifier()],
        "PELICAN": [*types, skjet.PELICANClassifier()],
        "L-GATr-slim": [features, skjet.LGATrSlimClassifier()],
        "GN2": [features, skjet.GN2Classifier(jet_features=())],
        "LundNet": [("tree", skjet.LundTreeEncoder()), skjet.LundNetClassifier()],
        "rPCN": [*types, skjet.RPCNClassifier()],
    }[name]
    return Pipeline([*steps, ("net", net.set_params(**{"random_state": 0, "verbose": 0} | params))])
