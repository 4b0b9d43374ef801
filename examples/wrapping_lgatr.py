"""
Another package's network as a tagger
=====================================

The full L-GATr of the ``lgatr`` package (``pip install lgatr``) becomes a tagger in a few lines.
It needs four-momenta, so it is a :class:`skjet.nn.Backbone` that pads the jets for its attention.
"""

import torch
from lgatr import LGATr, embed_vector, extract_scalar
from sklearn.pipeline import make_pipeline

import skjet
from skjet.metrics import tagging_report
from skjet.nn import Backbone, Encoding, ops


class FullLGATr(Backbone):
    inputs = ("features", "p4")

    def __init__(self, n_features, multivectors=8, scalars=16, blocks=2):
        super().__init__()
        self.width = multivectors + scalars
        self.net = LGATr(
            num_blocks=blocks,
            in_mv_channels=1,
            out_mv_channels=multivectors,
            hidden_mv_channels=multivectors,
            in_s_channels=n_features,
            out_s_channels=scalars,
            hidden_s_channels=scalars,
            attention={"num_heads": 2},
            mlp={},
        )

    def forward(self, batch):
        packing = batch.packing
        p4 = batch.p4()[:, [3, 0, 1, 2]].float() / 20  # lgatr has the energy first
        groups = []
        # Jets of like size are padded together, and the mask keeps attention off the padding.
        for vectors, scalars, mask in zip(
            packing.pad(p4), packing.pad(batch["features"]), packing.masks, strict=True
        ):
            visible = (mask | ~mask.any(1, keepdim=True))[:, None, None]
            mv, s = self.net(embed_vector(vectors)[:, :, None], scalars, attn_mask=visible)
            groups.append(torch.cat([extract_scalar(mv)[..., 0], s], dim=-1))
        return Encoding(ops.segment_mean(packing.unpad(groups), packing))


X, y = skjet.datasets.load_top_sample(return_X_y=True)
net = skjet.ModuleClassifier(
    FullLGATr, module__blocks=2, head=32, max_epochs=3, lr=5e-3, random_state=0
)
tagger = make_pipeline(skjet.JetConstituentFeaturizer(max_particles=32), net)
tagger.fit(X[:2000], y[:2000])

# %%
# The model file holds the weights and the name of the class, which ``load`` has to be handed.
skjet.save(tagger, "lgatr.skjet")
loaded = skjet.load("lgatr.skjet", trusted=[FullLGATr])
print(tagging_report({"L-GATr": loaded}, X[2000:4000], y[2000:4000], signal_efficiency=0.8).T)
