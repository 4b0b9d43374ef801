"""A plain module on padded jets, as a backbone."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skjet.nn.backbone import Backbone, Encoding
from skjet.nn.batch import JetBatch
from skjet.nn.padded import PaddedPacking
from skjet.nn.per_collection import FeatureCounts


def total_features(n_features: FeatureCounts) -> int:
    """Of several collections, each has columns of its own and a flag."""
    return n_features if isinstance(n_features, int) else sum(n_features.values()) + len(n_features)


class PaddedModule(Backbone):
    """``module(features, mask)`` maps ``(jets, slots, features)`` and ``(jets, slots)`` to jets."""

    #: Empty slots to add beyond the longest jet, which must change nothing.
    spare_slots = 0

    def __init__(self, module: nn.Module, n_features: FeatureCounts) -> None:
        super().__init__()
        self.module = module
        with torch.no_grad():  # lazy layers take their sizes here too
            example = torch.zeros(2, 32, total_features(n_features))
            output = module.eval()(example, torch.ones(2, 32, dtype=torch.bool))
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ValueError(
                f"{type(module).__name__} must return a tensor of shape (jets, width), but gave "
                f"{found} for 2 jets of 32 particles. Pool over the particles."
            )
        self.width = output.shape[1]

    def forward(self, batch: JetBatch) -> Encoding:
        packing = batch.packing
        features, mask = (
            self._together(groups)
            for groups in (packing.pad(joined_features(batch)), packing.masks)
        )
        if isinstance(packing, PaddedPacking) and len(batch.collections) > 1:
            features, mask = _without_gaps(features, packing)
        # A mean or a softmax over no particles is NaN, so an empty jet gets one blank particle.
        blank = (packing.counts == 0)[:, None] & (
            torch.arange(mask.shape[1], device=mask.device) == 0
        )
        return Encoding(self.module(features * mask[..., None], mask | blank))

    def _together(self, groups: list[Tensor]) -> Tensor:
        """The groups go by size, and so by label. A batch norm must not see them apart."""
        if len(groups) == 1 and not self.spare_slots:
            return groups[0]
        slots = max(group.shape[1] for group in groups) + self.spare_slots
        return torch.cat(
            [F.pad(x, (0, 0) * (x.ndim - 2) + (0, slots - x.shape[1])) for x in groups]
        )


def _without_gaps(features: Tensor, packing: PaddedPacking) -> tuple[Tensor, Tensor]:
    """An export joins the collections' slots, but a module may count on particles coming first."""
    places = packing.split(packing.positions)[0]
    moved = features.scatter(1, places[..., None].expand_as(features), features)
    return moved, torch.arange(places.shape[1]) < packing.counts[:, None]


def joined_features(batch: JetBatch) -> Tensor:
    if len(batch.collections) == 1:
        return batch["features"]
    parts = [F.pad(x["features"], (0, 1), value=1) for x in batch.collections.values()]
    widths = [part.shape[1] for part in parts]
    return batch.join(
        [F.pad(x, (sum(widths[:i]), sum(widths[i + 1 :]))) for i, x in enumerate(parts)]
    )
