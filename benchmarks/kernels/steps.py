"""The forward and backward pass of a batch, in skjet's default networks and in their peers."""

from functools import cache

import awkward as ak
import numpy as np
import torch
from torch import nn

import skjet
from benchmarks import peers, samples
from skjet.nn import JetBatch, Packing, PairEmbedding
from skjet.nn.gn2 import GN2
from skjet.nn.lgatr_slim import LGATrSlim
from skjet.nn.lorentznet import LorentzNet
from skjet.nn.part import ParticleTransformer
from skjet.nn.particlenet import ParticleNet
from skjet.physics import P4
from skjet.physics.pairs import PAIR_SETS

N_JETS, N_FEATURES = 512, 7
PEERS = {"ParticleNet": "weaver-core", "ParT": "weaver-core", "L-GATr-slim": "lgatr"}
NETWORKS = (*PEERS, "LorentzNet", "GN2")
# In training, weaver-core cuts a batch at a random quantile of its sizes: this one on average.
_WEAVER_QUANTILE = 0.96


@cache
def jets(n_jets=N_JETS, most=128):
    featurizer = skjet.JetConstituentFeaturizer(max_particles=most)
    return ak.to_packed(featurizer.transform(samples.load("top", n_jets)[0]))


def counts_of(jets):
    return torch.from_numpy(ak.to_numpy(ak.num(jets.constituents)))


def _backbone(name, shrink):
    if name == "ParticleNet":
        net = skjet.ParticleNetClassifier()
        return ParticleNet(N_FEATURES, [net.k] * 3, [[c // shrink] * 3 for c in net.channels])
    if name == "ParT":
        net = skjet.ParTClassifier()
        pairs = PairEmbedding(4, [*(c // shrink for c in net.pair_channels), net.heads])
        widths = [n * net.width // shrink for n in (1, 4, 1)]
        shape = net.depth, net.class_depth, net.heads
        return ParticleTransformer(N_FEATURES, widths, pairs, *shape, net.dropout)
    if name == "L-GATr-slim":
        net = skjet.LGATrSlimClassifier()
        channels = max(net.heads, net.vectors // shrink), net.scalars // shrink
        return LGATrSlim(N_FEATURES, channels, net.depth, net.heads, True)
    if name == "LorentzNet":
        net = skjet.LorentzNetClassifier()
        return LorentzNet(N_FEATURES, net.width, net.depth, net.step, True)
    return GN2(N_FEATURES)


def own_step(name, jets, device, shrink=1):
    """The network, with its widths divided by ``shrink``, and a function that gives logits."""
    backbone = _backbone(name, shrink)
    hidden = [nn.Linear(backbone.width, backbone.width), nn.ReLU(), nn.Dropout(0.1)]
    head = nn.Sequential(*hidden * (name == "ParticleNet"), nn.Linear(backbone.width, 2))
    network, flat, counts = (
        nn.ModuleList([backbone, head]),
        ak.flatten(jets.constituents),
        counts_of(jets),
    )
    fields = {n: torch.tensor(ak.to_numpy(flat[n])).to(device) for n in (*P4, "features", "points")}

    def logits():
        packing = Packing.from_counts(counts, device)
        return head(backbone(JetBatch.of(packing, fields, dict.fromkeys(PAIR_SETS["pp"]))).jet)

    return network.to(device), logits


def peer_step(name, jets, device, shrink=1):
    """The same, and the sizes of the jets and the number of slots after the peer's trimming."""
    counts = counts_of(jets)
    if name == "L-GATr-slim":
        network, slots = peers.PaddedLGATrSlim(), int(counts.max())
        network.network = peers.lgatr_slim(vectors=max(4, 16 // shrink), scalars=64 // shrink)
    else:
        slots = int(np.quantile(counts, _WEAVER_QUANTILE))
        if name == "ParT":
            widths = {"embed_dims": (128, 512, 128), "pair_embed_dims": (64, 64, 64)}
            widths = {key: [c // shrink for c in value] for key, value in widths.items()}
            network = peers.weaver_part(trim=False, **widths)
        else:
            blocks = [(16, (c // shrink,) * 3) for c in (64, 128, 256)]
            head = [(256 // shrink, 0.1)]
            network = peers.weaver_particlenet(trim=False, conv_params=blocks, fc_params=head)
    inputs = [x[..., :slots].contiguous() for x in peers.padded_arguments(network, jets)]
    if name == "L-GATr-slim":
        vectors, scalars, present = (x.to(device) for x in network.trimmed(*inputs))

        def logits():
            return network.network(vectors, scalars, attn_mask=present)[1][:, 0]
    else:
        inputs = [x.to(device) for x in inputs]

        def logits():
            return network(*inputs)

    return network.to(device), logits, counts.clamp(max=slots), slots


def learn(logits):
    found = logits()
    labels = torch.zeros(len(found), dtype=torch.int64, device=found.device)
    nn.functional.cross_entropy(found, labels).backward()
