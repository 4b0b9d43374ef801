"""Whether the inputs that a network takes of some jets can follow an augmentation."""

from collections.abc import Collection as Container
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skjet._jets import FlatJets
from skjet._jets.fields import plain_spelling
from skjet._jets.flat import COLLECTION
from skjet._jets.schema import Image
from skjet.augment import _behaviour as behaviour
from skjet.augment._base import Augmentation
from skjet.augment._behaviour import DERIVED, DIRECTIONAL, Column
from skjet.augment._kinds import ParticleDropout
from skjet.augment._motion import CollectionMotion, Motion, value_of
from skjet.physics import P4
from skjet.physics.features import RELATIVE_ANGLES, MissingFieldError

_TOLERANCE = 2e-3
_MAX_DISAGREEING = 0.01  # the share of particles; rounding can tip a condition either way


class CannotMoveError(ValueError):
    """The particles' positions are not known well enough. The message says why."""


@dataclass(frozen=True)
class Survey:
    #: A few of the transformed jets.
    jets: FlatJets
    #: The fields that the network takes of each collection.
    taken: Mapping[str, Container[str]]
    jet_features: Sequence[str]
    #: Whether the network can tell from four-momenta which way round a jet lies.
    sees_momenta: bool

    def unknown(self, augmentation: Augmentation) -> list[str]:
        """The inputs whose behaviour under it is neither known nor declared."""
        drops, given = isinstance(augmentation, ParticleDropout), augmentation.invariant
        if not drops and not augmentation._moves:
            return []
        rigid = augmentation.is_rigid
        names = behaviour.unknown_of_jets(self.jet_features, rigid or drops, given)
        for key, fields in self.taken.items():
            particles, pairs = self.jets.collections[key], self.jets.constituents.schema.pairs
            others = [name for name in fields if name not in DERIVED]
            if drops:  # a feature is of its particle alone, but another field may point to others
                names += [x for x in others if x not in (*given, *(pairs.fields if pairs else ()))]
                continue
            others += ["points"] * ("points" in fields and behaviour.has_given_points(particles))
            names += behaviour.unknown_among(others, particles, self.jets, rigid, given)
            names += [
                c.name for c in self._columns(key) if not self._is_known(key, c, augmentation)
            ]
        return list(dict.fromkeys(names))

    @property
    def shows_directions(self) -> bool:
        if image := self._image:
            return not (image.rotate and image.flip)
        columns = [column for key in self.taken for column in self._columns(key)]
        return self.sees_momenta or any(DIRECTIONAL & {*c.sources.values()} for c in columns)

    def width(self, motion: Motion) -> float:
        """The distance from the axis within which nine particles in ten lie."""
        parts = [own.carried(self.jets, key) for key, own in motion.collections.items()]
        radii = np.concatenate([np.hypot(part[:, 0], part[:, 1]) for part in parts])
        return float(np.quantile(radii, 0.9)) if len(radii) else 0.0

    def motion(self, augmentations: Sequence[Augmentation]) -> Motion | None:
        """What these need worked out anew, checked against the transformers' own results."""
        moving = [x for x in augmentations if x._moves]
        repaints = self._image and any(isinstance(x, ParticleDropout) for x in augmentations)
        if not moving and not repaints:
            return None
        keys = [key for key in self.taken if self._has_positions(key)]
        self._check_common_axis(keys)
        motion = Motion({key: self._collection_motion(key, moving) for key in keys})
        try:
            axis = torch.from_numpy(motion.axis_of(self.jets))
            carried = {key: own.carried(self.jets, key) for key, own in motion.collections.items()}
        except (MissingFieldError, ValueError) as error:
            raise CannotMoveError(
                f"the particles' angles to the jet are unknown ({error})"
            ) from None
        for key, own in motion.collections.items():
            self._check_agreement(key, own, torch.from_numpy(carried[key]), axis)
        return motion

    @property
    def _image(self) -> Image | None:
        return (
            self.jets.constituents.schema.image
            if "pixel" in self.taken.get(COLLECTION, ())
            else None
        )

    def _columns(self, key: str) -> list[Column]:
        is_taken = "features" in self.taken[key]
        return behaviour.columns_of(self.jets.collections[key]) if is_taken else []

    def _is_known(self, key: str, column: Column, augmentation: Augmentation) -> bool:
        return column.name in augmentation.invariant or self._follows(key, column, augmentation)

    def _follows(self, key: str, column: Column, augmentation: Augmentation) -> bool:
        particles, sources = self.jets.collections[key], column.sources.values()
        rigid, given = augmentation.is_rigid, augmentation.invariant
        return not behaviour.unknown_among(sources, particles, self.jets, rigid, given)

    def _has_positions(self, key: str) -> bool:
        particles = self.jets.collections[key]
        stored = {plain_spelling(name) for name in particles.fields}
        return particles.has_momenta or any(stored & {*x} for x in RELATIVE_ANGLES.values())

    def _check_common_axis(self, keys: list[str]) -> None:
        collections = [self.jets.collections[key] for key in keys]
        if not keys:
            raise CannotMoveError("the particles have neither four-momenta nor angles to the jet")
        if any(x.schema.given_vectors for x in collections):
            raise CannotMoveError("a featurizer's vectors= has replaced the four-momenta")
        if len(keys) > 1 and not all(x.has_momenta for x in collections):
            raise CannotMoveError(
                f"not all of {keys} have four-momenta, so their Δη may differ in its sign"
            )
        if len({(x.schema.axis_columns, x.schema.axis_correction) for x in collections}) > 1:
            raise CannotMoveError(f"{keys} are measured from different jet axes")

    def _collection_motion(self, key: str, moving: Sequence[Augmentation]) -> CollectionMotion:
        particles, fields = self.jets.collections[key], self.taken[key]
        changing = behaviour.changing(particles, all(x.is_rigid for x in moving))
        columns = [
            column
            for column in self._columns(key)
            if changing & {*column.sources.values()}
            and all(self._follows(key, column, x) for x in moving)
        ]
        needed = {name for column in columns for name in column.sources.values()}
        if (image := self._image) and any("_" in channel for channel in image.channels):
            needed.add("charge")
        return CollectionMotion(
            tuple(columns),
            tuple(sorted(needed - behaviour.following(particles) - {"mass2"})),
            moves_points="points" in fields and not behaviour.has_given_points(particles),
            moves_momenta=particles.has_momenta and "px" in fields,
            image=image,
        )

    def _check_agreement(
        self, key: str, own: CollectionMotion, carried: Tensor, axis: Tensor
    ) -> None:
        """A name alone does not prove what a feature is: a function may be called anything."""
        particles = self.jets.collections[key]
        p = own.variables(
            carried, axis, torch.repeat_interleave(torch.tensor(particles.counts)), {}
        )
        following = behaviour.following(particles)
        simple = [c for c in self._columns(key) if c.expression is None and c.name in following]
        compared = {
            column.name: (
                value_of(column, p).numpy(),
                particles.fields["features"][:, column.place],
            )
            for column in (*own.columns, *simple)
        }
        for name in P4 if particles.has_momenta else ():
            energy = np.maximum(particles.fields["E"], 1e-30)
            compared[name + " / E"] = p[name].numpy() / energy, particles.fields[name] / energy
        for name, (found, expected) in compared.items():
            differs = np.isfinite(found) & ~np.isclose(found, expected, _TOLERANCE, _TOLERANCE)
            if differs.sum() > _MAX_DISAGREEING * len(differs):
                raise CannotMoveError(
                    f"{name!r} of {key!r} is not what skjet's own formula gives from the "
                    "particles' angles to the jet"
                )
