"""Small backbones, and random batches of two collections for them."""

import torch

from skjet.nn import CollectionBatch, JetBatch, Packing, PairEmbedding
from skjet.nn.abcnet import ABCNet
from skjet.nn.convolutional import SequenceCNN
from skjet.nn.deep_sets import EnergyFlow, ParticleFlow
from skjet.nn.gn2 import GN2
from skjet.nn.jedinet import JEDINet
from skjet.nn.lgatr_slim import LGATrSlim
from skjet.nn.lgn import LGN
from skjet.nn.lorentznet import EGNN, LorentzNet
from skjet.nn.padded import PaddedPacking
from skjet.nn.part import ParticleTransformer
from skjet.nn.particlenet import ParticleNet
from skjet.nn.particlenext import Messages, ParticleNeXt
from skjet.nn.pct import PointCloudTransformer
from skjet.nn.pelican import PELICAN
from skjet.nn.rpcn import RPCN
from skjet.physics import P4
from skjet.physics.pairs import PAIR_SETS
from tests.helpers import randomize

N_FEATURES = {"pf": 5, "sv": 3}
PAIR_FORMULAS = dict.fromkeys(PAIR_SETS["pp"])
BACKBONES = {
    "particlenet": lambda n: ParticleNet(n, [3, 3], [[8, 8], [16]], fusion=True),
    "particlenet_pairs": lambda n: ParticleNet(n, [3, 2], [[8, 8], [8]], n_pair_features=4),
    "pct": lambda n: PointCloudTransformer(n, 3, [8, 8], 1, 16),
    "abcnet": lambda n: ABCNet(n, 2, 3, [1, 2], [4, 4], 16),
    "particlenext": lambda n: ParticleNeXt(n, 4, 16, 1, Messages(16, (2, 4), 8), 2),
    "lgn": lambda n: LGN(n, [2, 2], True),
    "part": lambda n: ParticleTransformer(n, [16], PairEmbedding(4, [32, 2]), 2, 1, 2, 0.0),
    "part_plain": lambda n: ParticleTransformer(n, [16], None, 1, 1, 2, 0.0),
    "pfn": lambda n: ParticleFlow(n, [8, 16]),
    "efn": lambda n: EnergyFlow([8, 16]),
    "pcnn": lambda n: SequenceCNN(n, {"pf": 9, "sv": 3}, 4, [4, 8]),
    "lorentznet": lambda n: LorentzNet(n, 8, 2, 0.01, True),
    "egnn": lambda n: EGNN(n, 8, 2, 1.0, True),
    "jedinet": lambda n: JEDINet(n, 16, 8, 8),
    "pelican": lambda n: PELICAN(n, 8, 6, 1, True),
    "lgatr_slim": lambda n: LGATrSlim(n, (4, 8), 2, 2, True),
    "rpcn": lambda n: RPCN(n, [8], 4, 1, modes=2, orientations=5, irc_safe=False),
    "gn2": lambda n: GN2(n, 2, embedding=[8], width=16, depth=2, heads=2, output_width=8),
}


def make_backbone(name, n_features=N_FEATURES):
    torch.manual_seed(0)
    backbone = randomize(BACKBONES[name](n_features))
    backbone.keeps_particles = True
    return backbone


class RandomJets:
    """Padded fields by collection, with junk beyond each jet's ``counts``."""

    def __init__(self, **counts):
        torch.manual_seed(1)
        self.masks, self.fields = {}, {}
        for name, sizes in counts.items():
            shape = len(sizes), max(*sizes, 2)
            self.masks[name] = torch.arange(shape[1]) < torch.tensor(sizes)[:, None]
            p = 5 * torch.randn(*shape, 3) + torch.tensor([20.0, 0, 0])
            energy = (p.square().sum(-1) + 1).sqrt()
            self.fields[name] = dict(zip(P4, [*p.unbind(-1), energy], strict=True)) | {
                "points": torch.randn(*shape, 2),
                "features": torch.randn(*shape, N_FEATURES[name]),
            }
        self.per_jet = {"jet_features": torch.randn(shape[0], 2)}

    def packed(self, jets=slice(None), compiled=False):
        collections = {
            name: CollectionBatch(
                Packing.from_counts(mask[jets].sum(1), compiled=compiled),
                {key: x[jets][mask[jets]] for key, x in self.fields[name].items()},
            )
            for name, mask in self.masks.items()
        }
        return JetBatch(collections, {n: x[jets] for n, x in self.per_jet.items()}, PAIR_FORMULAS)


def padded_batch(masks, fields, per_jet):
    collections = {
        name: CollectionBatch(
            PaddedPacking.of(mask), {key: x.flatten(0, 1) for key, x in fields[name].items()}
        )
        for name, mask in masks.items()
    }
    return JetBatch(collections, per_jet, PAIR_FORMULAS)
