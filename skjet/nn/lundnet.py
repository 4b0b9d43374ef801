"""LundNet (arXiv:2012.08526)."""

from collections.abc import Sequence

import torch
from torch import nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.edge_conv import EdgeConv
from skjet.nn.layers import BatchNorm, Linear


class LundNet(Backbone):
    """EdgeConv blocks along a tree, and the mean over its nodes of all their outputs, fused."""

    def __init__(self, n_features: int, channels: Sequence[Sequence[int]], width: int) -> None:
        super().__init__()
        self.width = width
        self.input_norm = BatchNorm(n_features)
        outputs = [widths[-1] for widths in channels]
        self.blocks = nn.ModuleList(map(EdgeConv, [n_features, *outputs], channels))
        self.fusion = nn.Sequential(
            Linear(sum(outputs), width, activation="relu"), BatchNorm(width)
        )

    def forward(self, batch: JetBatch) -> Encoding:
        edges = ops.tree_edges(batch["parent"].long(), batch.packing)
        x, outputs = self.input_norm(batch["features"]), []
        for block in self.blocks:
            x = block(x, edges)
            outputs.append(x)
        return Encoding(ops.segment_mean(self.fusion(torch.cat(outputs, dim=1)), batch.packing))
