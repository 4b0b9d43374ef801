"""What a network on packed jets is built from.

A :class:`Backbone` turns a :class:`JetBatch` into an :class:`Encoding`. The particles of all jets
lie end to end, so layers work on ``(particles, channels)`` with no padding. Only the functions
in :mod:`skjet.nn.ops` mix particles, and they take the :class:`Packing` that says where jets end.

Examples
--------
>>> import torch
>>> from skjet.nn import Backbone, Encoding, JetBatch, Linear, Packing, PerCollection, ops
>>> class MaxPooling(Backbone):
...     def __init__(self, n_features, width=32):
...         super().__init__()
...         self.width = self.particle_width = width
...         self.embed = PerCollection(n_features, lambda n: Linear(n, width, activation="relu"))
...
...     def forward(self, batch):
...         x = self.embed(batch)
...         return Encoding(ops.segment_max(x, batch.packing), particles=x)
>>> packing = Packing.from_counts(torch.tensor([3, 0, 2]))
>>> MaxPooling(7)(JetBatch.of(packing, {"features": torch.ones(5, 7)})).jet.shape
torch.Size([3, 32])
"""

import skjet.nn.ops as ops
from skjet.nn.attention import ClassAttention, SelfAttention
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import CollectionBatch, JetBatch
from skjet.nn.edge_conv import EdgeConv
from skjet.nn.layers import BatchNorm, Dropout, Linear
from skjet.nn.packing import Packing
from skjet.nn.pair_embedding import PairEmbedding
from skjet.nn.per_collection import PerCollection

__all__ = [
    "Backbone",
    "BatchNorm",
    "ClassAttention",
    "CollectionBatch",
    "Dropout",
    "EdgeConv",
    "Encoding",
    "JetBatch",
    "Linear",
    "Packing",
    "PairEmbedding",
    "PerCollection",
    "SelfAttention",
    "ops",
]
