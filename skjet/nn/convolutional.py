"""The convolutional baselines of the ParticleNet paper (arXiv:1902.08570)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm
from skjet.nn.packing import Packing
from skjet.nn.per_collection import FeatureCounts, by_collection, one_or_each, paired


def _paint(values: Tensor, cells: Tensor, packing: Packing, height: int, width: int) -> Tensor:
    """Sum ``(particles, channels)`` into ``(jets, channels, height, width)``, channels last."""
    grid = ops.sum_into_cells(values, cells, packing, height * width)
    return grid.unflatten(1, (height, width)).permute(0, 3, 1, 2)


def _along_sequence(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, (1, 3), (1, stride), (0, 1), bias=False)
    return nn.Sequential(convolution, BatchNorm(out_channels), nn.ReLU())


class _SequenceUnit(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _along_sequence(in_channels, out_channels, stride),
            _along_sequence(out_channels, out_channels),
        )
        self.shortcut: nn.Module = nn.Identity()
        if in_channels != out_channels or stride > 1:
            self.shortcut = nn.Conv2d(in_channels, out_channels, 1, (1, stride), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.body(x)


def _sequence_layers(n_features: int, stem: int, channels: Sequence[int]) -> nn.Sequential:
    layers = nn.Sequential(BatchNorm(n_features), _along_sequence(n_features, stem))
    for stage, (before, width) in enumerate(zip([stem, *channels], channels, strict=False)):
        layers.append(_SequenceUnit(before, width, 2 if stage else 1))
        layers.append(_SequenceUnit(width, width, 1))
    return layers


class SequenceCNN(Backbone):
    """P-CNN, with a branch for each collection, and one ``length`` for all or one for each.

    Its mean runs over empty slots too, so the length is part of the model.
    """

    def __init__(
        self,
        n_features: FeatureCounts,
        length: int | Mapping[str, int],
        stem: int,
        channels: Sequence[int],
    ) -> None:
        super().__init__()
        names = by_collection(n_features)
        self.lengths = [length[name] if isinstance(length, Mapping) else length for name in names]
        self.width = channels[-1] * len(names)
        self.layers = one_or_each(n_features, lambda n: _sequence_layers(n, stem, channels))

    def forward(self, batch: JetBatch) -> Encoding:
        means = []
        for (layers, part), length in zip(paired(self.layers, batch), self.lengths, strict=True):
            sequences = _paint(part["features"], part.packing.positions, part.packing, 1, length)
            means.append(layers(sequences).mean((2, 3)))
        return Encoding(torch.cat(means, dim=1))


def _normed(
    in_channels: int, out_channels: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel, stride, kernel // 2, groups=groups, bias=False
    )
    return nn.Sequential(convolution, BatchNorm(out_channels))


class _Bottleneck(nn.Module):
    def __init__(self, in_channels: int, width: int, groups: int, stride: int, first: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _normed(in_channels, width // 2, 1),
            nn.ReLU(),
            _normed(width // 2, width // 2, 3, stride=stride, groups=groups),
            nn.ReLU(),
            _normed(width // 2, width, 1),
        )
        # Each unit starts as its shortcut, without which 50 layers train poorly on small samples.
        nn.init.zeros_(self.body.get_parameter("4.1.weight"))
        self.shortcut = _normed(in_channels, width, 1, stride=stride) if first else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.shortcut(x) + self.body(x)).relu()


class ResNeXt(Backbone):
    def __init__(
        self,
        n_channels: int,
        size: int,
        stem: int,
        channels: Sequence[int],
        units: Sequence[int],
        groups: int,
    ) -> None:
        super().__init__()
        self.size, self.width = size, stem
        self.layers = nn.Sequential(
            _normed(n_channels, stem, 7, stride=2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        for stage, (width, count) in enumerate(zip(channels, units, strict=True)):
            for unit in range(count):
                stride = 2 if stage and not unit else 1
                self.layers.append(_Bottleneck(self.width, width, groups, stride, not unit))
                self.width = width
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]

    def forward(self, batch: JetBatch) -> Encoding:
        pixels = batch["pixel"].long()
        images = _paint(batch["pixel_values"], pixels, batch.packing, self.size, self.size)
        return Encoding(self.layers(images).mean((2, 3)))
