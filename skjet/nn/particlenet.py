"""ParticleNet (arXiv:1902.08570)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.edge_conv import EdgeConv
from skjet.nn.layers import BatchNorm, Linear
from skjet.nn.neighbors import nearest_neighbors


class ParticleNet(Backbone):
    """EdgeConv blocks and a mean over particles; with ``fusion``, of all blocks' outputs."""

    def __init__(
        self,
        n_features: int,
        k: Sequence[int],
        channels: Sequence[Sequence[int]],
        fusion: bool = False,
    ) -> None:
        super().__init__()
        self.k = tuple(k)
        self.input_norm = BatchNorm(n_features)
        outputs = [widths[-1] for widths in channels]
        self.blocks = nn.ModuleList(map(EdgeConv, [n_features, *outputs], channels))
        self.width = outputs[-1]
        self.fusion = None
        if fusion:
            self.width = min(max(sum(outputs) // 128 * 128, 128), 1024)
            self.fusion = nn.Sequential(
                Linear(sum(outputs), self.width, bias=False), BatchNorm(self.width), nn.ReLU()
            )
        self.particle_width = self.width

    def forward(self, batch: JetBatch, graphs: list[Tensor] | None = None) -> Encoding:
        """Each block's neighbours are appended to ``graphs``."""
        x, points = self.input_norm(batch["features"]), batch["points"]
        outputs = []
        for block, k in zip(self.blocks, self.k, strict=True):
            neighbors = nearest_neighbors(points, batch.packing, k)
            if graphs is not None:
                graphs.append(neighbors)
            x = points = block(x, neighbors)
            outputs.append(x)
        if self.fusion is not None:
            x = self.fusion(torch.cat(outputs, dim=1))
        return Encoding(batch.packing.mean(x), x)
