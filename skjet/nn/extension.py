"""Inputs that were added in fine-tuning. They start without effect on any network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from skjet.nn import ops
from skjet.nn.batch import JetBatch
from skjet.nn.layers import BatchNorm, Linear

_PARTICLE_WIDTH, _HIDDEN_WIDTH = 64, 128


class Columns(NamedTuple):
    """Some of a batch's inputs, by their places."""

    #: For each collection, among its features.
    features: Mapping[str, Sequence[int]]
    jet_features: Sequence[int]

    def of(self, batch: JetBatch) -> JetBatch:
        """The batch with only these inputs."""
        collections = {}
        for name, columns in self.features.items():
            collection = batch.collections[name]
            kept = {"features": _pick(collection["features"], columns)} if columns else {}
            collections[name] = replace(collection, tensors=collection.tensors | kept)
        per_jet = dict(batch.per_jet)
        if self.jet_features:
            per_jet["jet_features"] = _pick(batch["jet_features"], self.jet_features)
        return JetBatch(collections, per_jet, batch.pair_formulas)


class Extension(nn.Module):
    """Two ways in, whose last layers start at zero.

    Added features shift the features that the backbone knows. And each collection with anything
    new is summed by a deep set, which joins the new jet inputs in shifting the jet's encoding.
    """

    def __init__(self, backbone: Columns, before: Columns, now: Columns, width: int) -> None:
        super().__init__()
        added = {
            name: [column for column in columns if column not in before.features.get(name, ())]
            for name, columns in now.features.items()
        }
        self.added = {name: columns for name, columns in added.items() if columns}
        self.shifted = [name for name in self.added if backbone.features.get(name)]
        self.jet_columns = [c for c in now.jet_features if c not in before.jet_features]
        self.columns = now.features
        self.shifts = nn.ModuleList(
            _silent(len(added[name]), len(backbone.features[name])) for name in self.shifted
        )
        self.deep_sets = nn.ModuleList(
            nn.Sequential(
                Linear(len(now.features[name]), _PARTICLE_WIDTH, activation="relu"),
                Linear(_PARTICLE_WIDTH, _PARTICLE_WIDTH, activation="relu"),
            )
            for name in self.added
        )
        n_new = _PARTICLE_WIDTH * len(self.added) + len(self.jet_columns)
        self.norm = BatchNorm(n_new)
        self.mix = nn.Sequential(
            nn.Linear(width + n_new, _HIDDEN_WIDTH), nn.ReLU(), _silent(_HIDDEN_WIDTH, width)
        )

    def shift_features(self, whole: JetBatch, narrowed: JetBatch) -> None:
        for name, layer in zip(self.shifted, self.shifts, strict=True):
            tensors = narrowed.collections[name].tensors
            new = _pick(whole.collections[name]["features"], self.added[name])
            tensors["features"] = tensors["features"] + layer(new)

    def forward(self, jet: Tensor, whole: JetBatch) -> Tensor:
        parts = [_pick(whole["jet_features"], self.jet_columns)] if self.jet_columns else []
        for name, layers in zip(self.added, self.deep_sets, strict=True):
            collection = whole.collections[name]
            features = _pick(collection["features"], self.columns[name])
            parts.append(ops.segment_sum(layers(features), collection.packing))
        return jet + self.mix(torch.cat([jet, self.norm(torch.cat(parts, dim=1))], dim=1))


def _silent(n_inputs: int, n_outputs: int) -> nn.Linear:
    layer = nn.Linear(n_inputs, n_outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def _pick(values: Tensor, columns: Sequence[int]) -> Tensor:
    return torch.stack([values[:, column] for column in columns], dim=1)
