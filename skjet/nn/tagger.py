"""A backbone that embeds jets, and the head that classifies them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from skjet.nn.backbone import Backbone
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU}


class Tagger(nn.Module):
    frozen = False
    #: Whether batch norms keep their statistics in training, as fine-tuning needs: weaver-core's
    #: include the padding, so those of a packed batch would undo the pretraining.
    fixed_norms = False

    def __init__(
        self,
        backbone: Backbone,
        n_classes: int,
        hidden: Sequence[int] = (),
        dropout: float = 0.0,
        *,
        n_jet_features: int = 0,
        backbone_dropout: float = 0.0,
        activation: str = "relu",
    ) -> None:
        super().__init__()
        self.backbone, self.backbone_dropout = backbone, nn.Dropout(backbone_dropout)
        self.jet_norm = BatchNorm(n_jet_features) if n_jet_features else None
        if n_jet_features and not hidden:
            hidden = (backbone.width,)  # or they could only shift the logits linearly
        widths = [backbone.width + n_jet_features, *hidden]
        self.hidden = nn.Sequential(
            *(
                nn.Sequential(nn.Linear(*size), ACTIVATIONS[activation](), nn.Dropout(dropout))
                for size in pairwise(widths)
            )
        )
        self.output = nn.Linear(widths[-1], n_classes)

    def freeze(self, frozen: bool) -> None:
        """Keep all but the output layer as it is, the statistics of its norms included."""
        self.requires_grad_(not frozen).output.requires_grad_(True)
        self.frozen = frozen

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self.frozen)
        self.training = mode
        for layer in self.modules():
            if self.fixed_norms and isinstance(layer, BatchNorm):
                layer.eval()
        return self

    def embed(self, batch: JetBatch) -> Tensor:
        """What the last layer sees of each jet."""
        x = self.backbone_dropout(self.backbone(batch).jet)
        if self.jet_norm is not None:
            x = torch.cat([x, self.jet_norm(batch["jet_features"])], dim=1)
        return self.hidden(x)

    def forward(self, batch: JetBatch) -> Tensor:
        """Logits: ``(jets, classes)``."""
        return self.output(self.embed(batch))
