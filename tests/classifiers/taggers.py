"""Every tagger at a tiny size. Listing one here subjects it to all the contract tests."""

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from torch import nn

import skjet
from skjet.nn import Backbone, Encoding, Linear, PerCollection, ops


class PaddedNet(nn.Module):
    """A network as users bring it: plain torch on padded jets."""

    def __init__(self, n_features, width=8):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(n_features, width), nn.ReLU(), nn.Linear(width, width)
        )

    def forward(self, features, mask):
        return (self.layers(features).relu() * mask[..., None]).sum(1) / 8


class PackedNet(Backbone):
    def __init__(self, n_features, width=8):
        super().__init__()
        self.width = self.particle_width = width
        self.embed = PerCollection(n_features, lambda n: Linear(n, width, activation="relu"))
        self.mix = Linear(width, width, activation="relu")

    def forward(self, batch):
        x = self.mix(self.embed(batch))
        return Encoding(ops.segment_sum(x, batch.packing) / 8, x)


USERS_CLASSES = [PaddedNet, PackedNet]
FEATURES = ("features", skjet.JetConstituentFeaturizer(max_particles=24))
PAIRS = ("pairs", skjet.PairwiseInteractionEncoder())
PART_VERSION_2 = {"feed_forward": "swiglu", "normformer": False}
PART_VERSION_3 = PART_VERSION_2 | {"norm": "rms", "bias": False, "stochastic_depth": 0.1}
TAGGERS = {
    "particlenet": [
        FEATURES,
        ("net", skjet.ParticleNetClassifier(4, (8, 16), head=8, fusion=True)),
    ],
    "particlenet_lite": [FEATURES, ("net", skjet.ParticleNetLiteClassifier(channels=(8, 8)))],
    "particlenet_pairs": [
        FEATURES,
        PAIRS,
        ("net", skjet.ParticleNetClassifier(3, ((8, 8), (8,)), head=8, pair_features=True)),
    ],
    "pct": [FEATURES, ("net", skjet.PCTClassifier(4, (16, 8), 1, 16, head=16, dropout=0.1))],
    "abcnet": [
        FEATURES,
        ("net", skjet.ABCNetClassifier(4, (8, 4), (1, 2), 16, head=16, dropout=0.1)),
    ],
    "particlenext": [
        FEATURES,
        PAIRS,
        ("net", skjet.ParticleNeXtClassifier((2, 4), 16, 1, message_width=16, head=16)),
    ],
    "lgn": [FEATURES, ("net", skjet.LGNClassifier((2, 2), batch_size=32))],
    "part": [FEATURES, PAIRS, ("net", skjet.ParTClassifier(16, 2, 2, (8, 8)))],
    "part_plain": [FEATURES, ("net", skjet.ParTClassifier(16, 1, 2, None, class_depth=1))],
    "part_swiglu": [
        FEATURES,
        PAIRS,
        ("net", skjet.ParTClassifier(16, 1, 2, (8,), class_depth=1, **PART_VERSION_3)),
    ],
    "pfn": [FEATURES, ("net", skjet.PFNClassifier((16, 16), head=16))],
    "efn": [("net", skjet.EFNClassifier((16, 32), head=16))],
    "pcnn": [FEATURES, ("net", skjet.PCNNClassifier(20, (8, 8), stem=8, head=16))],
    "resnext": [
        ("images", skjet.JetImager(16, channels=("pt", "multiplicity"))),
        ("net", skjet.ResNeXtClassifier((8, 16), (1, 2), groups=2, stem=8)),
    ],
    "lorentznet": [FEATURES, ("net", skjet.LorentzNetClassifier(8, 2, head=8))],
    "egnn": [FEATURES, ("net", skjet.EGNNClassifier(16, 2, head=()))],
    "jedinet": [FEATURES, ("net", skjet.JEDINetClassifier(16, 8, 8, head=8))],
    "pelican": [FEATURES, ("net", skjet.PELICANClassifier(12, 8, 1))],
    "lgatr_slim": [FEATURES, ("net", skjet.LGATrSlimClassifier(4, 16, 2, 2))],
    "gn2": [
        FEATURES,
        (
            "net",
            skjet.GN2Classifier(
                16, 1, 2, embedding=(16,), output_width=16, head=16, jet_features=()
            ),
        ),
    ],
    "lundnet": [
        ("tree", skjet.LundTreeEncoder(kt_min=0.5)),
        ("net", skjet.LundNetClassifier((8, 8), 16, head=16)),
    ],
    "rpcn": [
        FEATURES,
        ("net", skjet.RPCNClassifier((16,), 8, 1, modes=2, orientations=6, head=16)),
    ],
    "padded_module": [FEATURES, ("net", skjet.ModuleClassifier(PaddedNet, module__width=16))],
    "packed_module": [FEATURES, ("net", skjet.ModuleClassifier(PackedNet, module__width=16))],
}


def make_tagger(name, device="cpu", **params):
    tagger = clone(Pipeline(TAGGERS[name]))
    tagger[-1].set_params(**{"max_epochs": 1, "random_state": 0, "device": device} | params)
    return tagger


def make_regressor(name, device="cpu", **params):
    """The same network as a regressor."""
    tagger = make_tagger(name, device)
    kind = getattr(skjet, type(tagger[-1]).__name__.replace("Classifier", "Regressor"))
    shared = tagger[-1].get_params(deep=False)
    del shared["class_weight"]
    return tagger.set_params(net=kind(**shared | params))
