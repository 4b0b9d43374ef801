"""Every tagger at a tiny size. Listing one here subjects it to all the contract tests."""

from sklearn.base import clone
from sklearn.pipeline import Pipeline

import skjet

FEATURES = ("features", skjet.JetConstituentFeaturizer(max_particles=24))
PAIRS = ("pairs", skjet.PairwiseInteractionEncoder())
TAGGERS = {
    "particlenet": [
        FEATURES,
        ("net", skjet.ParticleNetClassifier(4, (8, 16), head=8, fusion=True)),
    ],
    "particlenet_lite": [FEATURES, ("net", skjet.ParticleNetLiteClassifier(channels=(8, 8)))],
    "part": [FEATURES, PAIRS, ("net", skjet.ParTClassifier(16, 2, 2, (8, 8)))],
    "part_plain": [FEATURES, ("net", skjet.ParTClassifier(16, 1, 2, None, class_depth=1))],
    "pfn": [FEATURES, ("net", skjet.PFNClassifier((16, 16), head=16))],
    "efn": [("net", skjet.EFNClassifier((16, 32), head=16))],
    "pcnn": [FEATURES, ("net", skjet.PCNNClassifier(20, (8, 8), stem=8, head=16))],
    "resnext": [
        ("images", skjet.JetImager(16, channels=("pt", "multiplicity"))),
        ("net", skjet.ResNeXtClassifier((8, 16), (1, 2), groups=2, stem=8)),
    ],
    "lorentznet": [FEATURES, ("net", skjet.LorentzNetClassifier(8, 2, head=8))],
    "lgatr_slim": [FEATURES, ("net", skjet.LGATrSlimClassifier(4, 16, 2, 2))],
}


def make_tagger(name, device="cpu", **params):
    tagger = clone(Pipeline(TAGGERS[name]))
    tagger[-1].set_params(**{"max_epochs": 1, "random_state": 0, "device": device} | params)
    return tagger
