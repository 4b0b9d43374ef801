"""JEDI-net (arXiv:1908.05318), an interaction network."""

from torch import nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import Linear
from skjet.nn.ops.edge_memory import check_edges_fit
from skjet.nn.per_collection import FeatureCounts, embed_features, one_or_each


class JEDINet(Backbone):
    """Σᵢ f_O(xᵢ, Σⱼ f_R(xᵢ, xⱼ)), over the pairs i ≠ j of real particles."""

    def __init__(
        self, n_features: FeatureCounts, width: int, edge_width: int, output_width: int
    ) -> None:
        super().__init__()
        self.width = self.particle_width = output_width
        half = width // 2
        # Both first layers are split by input, so that f_R's costs nothing for each edge.
        self.own = one_or_each(n_features, lambda n: Linear(n, width))
        self.other = one_or_each(n_features, lambda n: Linear(n, width, bias=False))
        self.message = nn.ModuleList([Linear(width, half), Linear(half, edge_width)])
        self.direct = one_or_each(n_features, lambda n: Linear(n, width, bias=False))
        self.received = Linear(edge_width, width)
        self.update = nn.Sequential(
            nn.ReLU(),
            Linear(width, half, activation="relu"),
            Linear(half, output_width, activation="relu"),
        )
        self.kept_per_edge = width + half + edge_width

    def forward(self, batch: JetBatch) -> Encoding:
        packing, weight = batch.packing, self.received.weight
        check_edges_fit(packing, weight, "JEDI-net", kept=self.kept_per_edge, kept_by_cpu_routes=0)
        own, other, direct = (embed_features(x, batch) for x in (self.own, self.other, self.direct))
        effects, _ = ops.all_pairs_messages(
            own, other, packing, ops.MessageLayers(list(self.message))
        )
        x = self.update(direct + self.received(effects))
        return Encoding(ops.segment_sum(x, packing), x)
