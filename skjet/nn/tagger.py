"""A backbone that embeds jets, and the heads on it."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Self, cast

import torch
from torch import Tensor, nn

from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.extension import Columns, Extension
from skjet.nn.layers import BatchNorm

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU}


class Tagger(nn.Module):
    frozen = False
    #: Whether batch norms keep their statistics in training, as fine-tuning needs: weaver-core's
    #: include the padding, so those of a packed batch would undo the pretraining.
    fixed_norms = False
    #: The inputs that the backbone takes, if fine-tuning has added others.
    backbone_columns: Columns | None = None
    #: How many of the extensions came with the pretrained weights.
    n_pretrained_extensions = 0

    def __init__(
        self,
        backbone: Backbone,
        n_outputs: int,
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
        self.output = nn.Linear(widths[-1], n_outputs)
        self.jet_width = widths[0]
        self.heads, self.extensions = nn.ModuleList(), nn.ModuleList()

    def add_inputs(self, stages: Sequence[Columns]) -> None:
        """The backbone's own inputs, and then all that there were after each addition."""
        self.backbone_columns = first = stages[0]
        for before, now in pairwise(stages):
            self.extensions.append(Extension(first, before, now, self.backbone.width))

    def add_head(
        self, make_head: Callable[[int, int | None], nn.Module | None], reads_particles: bool
    ) -> bool:
        """Whether there was a head to add."""
        if (head := make_head(self.jet_width, self.backbone.particle_width)) is not None:
            self.heads.append(head)
            self.backbone.keeps_particles |= reads_particles
        return head is not None

    def freeze(self, frozen: bool) -> None:
        """Keep the backbone and the hidden layers as they are, their norms' statistics included."""
        for part in self._pretrained_parts() if frozen else ():
            part.requires_grad_(False)
        self.frozen = frozen

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._pretrained_parts():
            for layer in part.modules():
                if self.frozen or (self.fixed_norms and hasattr(layer, "running_mean")):
                    layer.eval()
        return self

    def embed(self, batch: JetBatch) -> Tensor:
        """What the main output layer sees of each jet."""
        return self.hidden(self._encode(batch)[0].jet)

    def main_output(self, batch: JetBatch) -> Tensor:
        """``(jets, outputs)``."""
        return self.output(self.embed(batch))

    def forward(self, batch: JetBatch) -> Tensor | tuple[Tensor, ...]:
        """The main output; with further heads, a tuple that it comes first in, as skorch has it."""
        encoding, batch = self._encode(batch)
        main = self.output(self.hidden(encoding.jet))
        return (main, *(head(encoding, batch) for head in self.heads)) if self.heads else main

    def backbone_batch(self, whole: JetBatch) -> JetBatch:
        batch = whole if self.backbone_columns is None else self.backbone_columns.of(whole)
        for extension in self.extensions:
            cast(Extension, extension).shift_features(whole, batch)
        return batch

    def _encode(self, whole: JetBatch) -> tuple[Encoding, JetBatch]:
        """The encoding, with the jets' own inputs in it, and the batch that the backbone saw."""
        batch = self.backbone_batch(whole)
        encoding = self.backbone(batch)
        x = encoding.jet
        for extension in self.extensions:
            x = extension(x, whole)
        x = self.backbone_dropout(x)
        if self.jet_norm is not None:
            x = torch.cat([x, self.jet_norm(batch["jet_features"])], dim=1)
        return Encoding(x, encoding.particles, encoding.pairs), batch

    def _pretrained_parts(self) -> list[nn.Module]:
        extensions = list(self.extensions)[: self.n_pretrained_extensions]
        parts = [self.backbone, self.backbone_dropout, self.jet_norm, self.hidden, *extensions]
        return [part for part in parts if part is not None]
