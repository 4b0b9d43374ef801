"""What a network gets: collections of particles, each packed, and values for each jet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from skjet.nn.packing import Packing
from skjet.physics import P4


@dataclass
class CollectionBatch:
    """One collection of a :class:`JetBatch`, such as the jets' tracks."""

    #: Where each jet lies in the tensors.
    packing: Packing
    #: By name, ``(particles, ...)``.
    tensors: dict[str, Tensor]

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]


@dataclass
class JetBatch:
    """Some jets, as a :class:`Backbone` gets them. Only the tensors that it asks for are there.

    ``batch.packing`` is the packing of all collections joined: each jet's particles of the first
    collection, then those of the second, and so on. ``batch[name]`` is a field of all these
    particles, ``(particles, ...)``, or else one of ``per_jet``. With one collection, joining
    costs nothing.
    """

    #: By name, in the order in which they are joined.
    collections: dict[str, CollectionBatch]
    #: By name, ``(jets, ...)``.
    per_jet: dict[str, Tensor] = field(default_factory=dict)
    #: The pair features to form, by name. None stands for the built-in formula of that name.
    pair_formulas: Mapping[str, Callable | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        first, *others = (collection.packing for collection in self.collections.values())
        self.joined = first.joined_with(others) if others else None
        self.packing: Packing = first if self.joined is None else self.joined.packing

    @classmethod
    def of(
        cls,
        packing: Packing,
        tensors: Mapping[str, Tensor],
        pair_formulas: Mapping[str, Callable | None] | None = None,
    ) -> Self:
        """A batch of the one collection ``"constituents"``, and perhaps ``"jet_features"``."""
        fields = dict(tensors)
        per_jet = {"jet_features": fields.pop("jet_features")} if "jet_features" in fields else {}
        return cls({"constituents": CollectionBatch(packing, fields)}, per_jet, pair_formulas or {})

    def __getitem__(self, name: str) -> Tensor:
        if name in self.per_jet:
            return self.per_jet[name]
        for key, collection in self.collections.items():
            if name not in collection.tensors:
                raise KeyError(f"{key!r} has no {name!r}, only {list(collection.tensors)}.")
        return self.join([collection[name] for collection in self.collections.values()])

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Rows of each collection, in order, to ``(particles, ...)`` of ``packing``."""
        if len(parts) != len(self.collections) or any(
            part.shape[1:] != parts[0].shape[1:] for part in parts
        ):
            raise ValueError(
                f"Joining {list(self.collections)} takes a tensor for each, all equally wide; got "
                f"the shapes {[tuple(part.shape) for part in parts]}. Embed each of "
                "batch.collections to one width, and pass the results to batch.join."
            )
        return parts[0] if self.joined is None else self.joined.join(parts)

    def split(self, rows: Tensor) -> dict[str, Tensor]:
        """``(particles, ...)`` of ``packing`` to the rows of each collection, by name."""
        parts = [rows] if self.joined is None else self.joined.split(rows)
        return dict(zip(self.collections, parts, strict=True))

    def p4(self) -> Tensor:
        """``(particles, 4)`` in float64: px, py, pz and E."""
        return torch.stack([self[name] for name in P4], dim=1).double()

    def scalar_fields(self) -> dict[str, Tensor]:
        """The fields of shape ``(particles,)`` that every collection has, joined."""
        first, *others = (collection.tensors for collection in self.collections.values())
        names = [n for n, x in first.items() if x.ndim == 1 and all(n in rest for rest in others)]
        return {name: self[name] for name in names}

    def double(self) -> Self:
        """The same batch with its real numbers in float64."""

        def convert(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            return {n: x.double() if x.is_floating_point() else x for n, x in tensors.items()}

        collections = {
            name: replace(collection, tensors=convert(collection.tensors))
            for name, collection in self.collections.items()
        }
        return replace(self, collections=collections, per_jet=convert(self.per_jet))
