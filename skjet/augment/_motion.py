"""From moved particles to every input that depends on them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skjet._jets import FlatJets
from skjet._jets.axis import stored_axis, summed_axis
from skjet._jets.flat import chunk_slices
from skjet._jets.schema import Image
from skjet.augment._base import Augmentation, Positions
from skjet.augment._behaviour import Column, has_given_points
from skjet.augment._kinds import ParticleDropout
from skjet.nn.batch import CollectionBatch, JetBatch
from skjet.physics import P4, kinematics
from skjet.physics.features import POSITION, VARIABLES, MissingFieldError
from skjet.preprocessing import JetImager
from skjet.preprocessing._selection import Selection
from skjet.preprocessing._variables import look_up

#: The start of the names under which a batch carries what moving its particles takes.
CARRIED = "motion:"
_MOVED = (*POSITION, "pt")
_OF_AXIS = ("eta", "phi", "hemisphere", "pt", "log_pt", "E", "log_energy")
_CHUNK = 1 << 19  # particles; bounds the temporaries

_FORMULAS: dict[str, Callable[[Any], Tensor]] = VARIABLES | {
    "eta": lambda p: p.axis("eta") + p.delta_eta * p.axis("hemisphere"),
    "phi": lambda p: kinematics.delta_phi(p.delta_phi, -p.axis("phi")),
    "px": lambda p: p.pt * p.phi.cos(),
    "py": lambda p: p.pt * p.phi.sin(),
    "pz": lambda p: p.pt * p.eta.sinh(),
    "p": lambda p: p.pt * p.eta.cosh(),
    "E": lambda p: torch.addcmul(p.mass2, p.p, p.p).clamp_(min=kinematics.TINY**2).sqrt_(),
}


class Moved:
    """Like :class:`skjet.physics.features.Particles`, but with momenta that follow from angles."""

    def __init__(
        self, given: Mapping[str, Tensor], axis: Tensor, jet_index: Tensor, dtype: torch.dtype
    ) -> None:
        self._given, self._axis, self._jet_index, self._dtype = given, axis, jet_index, dtype
        self._cache: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._cache:
            values = self._given[name] if name in self._given else _FORMULAS[name](self)
            self._cache[name] = values.to(self._dtype)
        return self._cache[name]

    __getattr__ = __getitem__

    def axis(self, name: str) -> Tensor:
        if (key := f"axis {name}") not in self._cache:
            values = self._axis[:, _OF_AXIS.index(name)].to(self._dtype).contiguous()
            self._cache[key] = values.index_select(0, self._jet_index)
        return self._cache[key]


@dataclass(frozen=True)
class CollectionMotion:
    """What has to be worked out anew for one collection."""

    columns: tuple[Column, ...]
    #: The variables that stay, but that those columns or the image need.
    constants: tuple[str, ...]
    moves_points: bool
    moves_momenta: bool
    image: Image | None

    def carried(self, jets: FlatJets, key: str) -> np.ndarray:
        """``(particles, values)``: what a batch needs beside the network's inputs."""
        offsets = jets.collections[key].offsets
        values = np.empty((offsets[-1], len(self._carried_names)), np.float32)
        for rows in chunk_slices(offsets, _CHUNK):
            columns = self._read(_selection(jets.take(np.arange(rows.start, rows.stop)), key))
            values[offsets[rows.start] : offsets[rows.stop]] = torch.stack(columns, 1).numpy()
        return values

    @property
    def _carried_names(self) -> tuple[str, ...]:
        return *_MOVED, "mass2", *self.constants

    def _read(self, selection: Selection) -> list[Tensor]:
        p, particles = selection.variables(checked=False), selection.particles
        if "points" in particles.fields and not (self.image or has_given_points(particles)):
            columns = list(torch.tensor(particles.fields["points"]).unbind(1))
        else:
            columns = [p[name] for name in POSITION]
        if particles.has_momenta:
            px, py, pz, energy = (p[name].double() for name in P4)
            columns += [p.pt, (energy * energy - px * px - py * py - pz * pz).float()]
        else:
            columns += [torch.ones_like(columns[0])] * 2
        return columns + [look_up(p, name).float() for name in self.constants]

    def variables(
        self, carried: Tensor, axis: Tensor, jet_index: Tensor, moved: Mapping[str, Tensor]
    ) -> Moved:
        given = dict(zip(self._carried_names, carried.unbind(1), strict=True)) | dict(moved)
        # In float32, rounding would give the particles other masses.
        return Moved(given, axis, jet_index, torch.float64 if self.moves_momenta else torch.float32)

    def update(self, part: CollectionBatch, p: Moved) -> None:
        for column in self.columns:
            old = part["features"][:, column.place]
            values = value_of(column, p)
            old.copy_(values.where(values.isfinite(), old) if column.expression else values)
        if self.moves_points:
            part.tensors["points"] = torch.stack([p[name] for name in POSITION], 1).float()
        if self.moves_momenta:
            part.tensors |= {name: p[name].float() for name in P4}
        if self.image:
            pixels = JetImager(**self.image._asdict())._pixels(p, part.packing)  # type: ignore[arg-type]
            values = torch.stack(pixels["pixel_values"], 1).float()
            part.tensors |= {"pixel": pixels["pixel"], "pixel_values": values}


@dataclass(frozen=True)
class Motion:
    """Moves all the collections that have positions, about one axis."""

    collections: dict[str, CollectionMotion]

    def axis_of(self, jets: FlatJets) -> np.ndarray:
        """``(jets, variables)``. One that is not known is 0, and no feature has used it."""
        axis = _selection(jets, next(iter(self.collections))).axis()
        values = np.zeros((len(jets), len(_OF_AXIS)), np.float32)
        for place, name in enumerate(_OF_AXIS):
            with suppress(MissingFieldError):
                values[:, place] = axis[name].numpy()
        return values

    def is_needed_by(self, augmentation: Augmentation) -> bool:
        """An image is normalised and aligned by the particles that are left."""
        has_image = any(motion.image for motion in self.collections.values())
        return augmentation._moves or (has_image and isinstance(augmentation, ParticleDropout))

    def apply(
        self, batch: JetBatch, carried: Mapping[str, Tensor], move: Callable[[Positions], None]
    ) -> None:
        """``carried`` is by collection, and under ``""`` the axis."""
        parts = [batch.collections[key] for key in self.collections]
        whole = _joined([carried[key][:, : len(_MOVED)] for key in self.collections])
        x, y, pt = (column.contiguous() for column in whole.unbind(1))
        jet_index = _joined([part.packing.jet_index for part in parts])
        positions = Positions(x, y, pt, jet_index, len(carried[""]))
        move(positions)
        start = 0
        for (key, motion), part in zip(self.collections.items(), parts, strict=True):
            rows = slice(start, start := start + part.packing.n_particles)
            moved = {name: getattr(positions, name)[rows] for name in _MOVED}
            p = motion.variables(carried[key], carried[""], part.packing.jet_index, moved)
            motion.update(part, p)


def value_of(column: Column, p: Moved) -> Tensor:
    if column.expression is None:
        return column.scaling(p[next(iter(column.sources.values()))])
    return column.scaling(column.expression.evaluate(lambda name: p[column.sources[name]]).float())


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _selection(jets: FlatJets, key: str) -> Selection:
    """A collection as its last transformer saw it."""
    particles = jets.collections[key]
    stored = stored_axis(jets, particles.schema.axis_columns, particles.schema.axis_correction)  # type: ignore[arg-type]
    needs_sum = jets.constituents.has_momenta and stored.shape[1] < len(P4)
    return Selection(jets, particles, 0, stored, summed_axis(jets) if needs_sum else None)
