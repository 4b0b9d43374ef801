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


def make_tagger(name, **params):
    if name == "Observables + trees":
        trees = HistGradientBoostingClassifier(random_state=0)
        return Pipeline([("observables", skjet.JetObservables()), ("net", trees)])
    features = ("features", skjet.JetConstituentFeaturizer())
    *steps, net = {
        "EFN": [skjet.EFNClassifier()],
        "PFN": [features, skjet.PFNClassifier()],
        "ResNeXt-50": [("images", skjet.JetImager()), skjet.ResNeXtClassifier()],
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
        "LGN": [skjet.LGNClassifier()],
        "ParT (plain)": [features, skjet.ParTClassifier(pair_channels=None)],
        "ParT": [features, ("pairs", skjet.PairwiseInteractionEncoder()), skjet.ParTClassifier()],
        "LorentzNet": [skjet.LorentzNetClassifier()],
        "JEDI-net": [features, skjet.JEDINetClassifier()],
        "EGNN": [skjet.EGNNClassifier()],
        "PELICAN": [skjet.PELICANClassifier()],
        "L-GATr-slim": [features, skjet.LGATrSlimClassifier()],
        "GN2": [features, skjet.GN2Classifier(jet_features=())],
        "LundNet": [("tree", skjet.LundTreeEncoder()), skjet.LundNetClassifier()],
        "rPCN": [skjet.RPCNClassifier()],
    }[name]
    return Pipeline([*steps, ("net", net.set_params(**{"random_state": 0, "verbose": 0} | params))])
