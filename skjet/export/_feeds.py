"""The inputs of an exported file, and jets in that form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from skjet._jets import FlatJets
from skjet._jets.axis import Correction, stored_axis
from skjet._jets.convert import open_collection
from skjet._jets.fields import canonical_name
from skjet._jets.flat import COLLECTION, Collection
from skjet._jets.tree import TREE
from skjet.physics import P4
from skjet.preprocessing import LundTreeEncoder

AXIS = "jet_p4"
#: Imported weights take whatever momentum the jets have stored. So their file either has room for
#: any ("optional"), or only serves jets like those that it was written for ("exact").
AxisUse = Literal["fitted", "exact", "optional"]
_AXES = {0: "no stored momentum", 3: "a stored momentum without energy", 4: "a stored momentum"}


@dataclass(frozen=True)
class Inputs:
    #: The fields of each collection, where ``p4`` and ``mask`` count as fields.
    collections: dict[str, list[str]]
    per_jet: list[str]
    axis_columns: int = 0
    axis_use: AxisUse = "fitted"
    axis_correction: Correction = "optional"
    #: The parameters of the encoder of the Lund tree. No graph can cluster, so that is an input.
    tree: dict[str, Any] | None = None

    @cached_property
    def sources(self) -> dict[str, tuple[str | None, str]]:
        """Each input's collection, or None for the jets, and its field there."""
        named: list[tuple[str, tuple[str | None, str]]] = [
            (prefixed(collection, field), (collection, field))
            for collection, fields in self.collections.items()
            for field in fields
        ]
        taken = {name for name, _ in named}
        named += [("jet_" * (field in taken) + field, (None, field)) for field in self.per_jet]
        check_distinct([name for name, _ in named])
        return dict(named)

    def to_metadata(self) -> dict[str, Any]:
        return {
            "particle_inputs": self.collections.get(COLLECTION, []),
            "other_collections": {k: x for k, x in self.collections.items() if k != COLLECTION},
            "jet_inputs": self.per_jet,
            "jet_axis": self.axis_use,
            "jet_energy_correction": self.axis_correction,
            "lund_tree": self.tree,
        }

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any], axis_columns: int) -> Self:
        found = {COLLECTION: metadata["particle_inputs"]} | metadata.get("other_collections", {})
        collections = {name: fields for name, fields in found.items() if fields}
        use = metadata.get("jet_axis", "fitted")
        correction = metadata.get("jet_energy_correction", "kept")
        tree = metadata.get("lund_tree")
        return cls(collections, metadata["jet_inputs"], axis_columns, use, correction, tree)

    def with_tree(self, jets: FlatJets) -> FlatJets:
        """The jets as ``feeds`` takes them."""
        return LundTreeEncoder(**self.tree)._transform(jets) if self.tree else jets

    def opened(self, jets: FlatJets) -> FlatJets:
        for name in self.collections:
            jets = open_collection(jets, name)
        return jets

    def feeds(self, jets: FlatJets, masks: dict[str, np.ndarray] | None = None) -> dict:
        """``masks`` has the slots that each collection's particles take; by default, the first."""
        jets, feeds = self.opened(jets), {}
        masks = masks or {name: slot_mask(jets.collections[name]) for name in self.collections}
        for name, (key, field) in self.sources.items():
            if key is None:
                values = self._axis(jets) if field == AXIS else jets.jet_column(field)
                feeds[name] = values.astype(np.float32)
            elif field == "mask":
                feeds[name] = masks[key]
            else:
                dtype = (
                    np.int64 if field == "pdgId" or (key, field) == (TREE, "parent") else np.float32
                )
                feeds[name] = padded(_column(jets.collections[key], key, field), masks[key], dtype)
        return feeds

    def stored_columns(self, jets: FlatJets) -> int:
        """How many components of these jets' stored momentum the pipeline would use."""
        if self.axis_use == "fitted":
            return self.axis_columns
        columns = stored_axis(jets).shape[1]
        if self.axis_use == "exact" and columns != self.axis_columns and len(jets):
            raise ValueError(
                f"The file was written for jets with {_AXES[self.axis_columns]}, but these have "
                f"{_AXES[columns]}, and get other scores from the pipeline. Export it again with "
                "jets like these: to_onnx(pipeline, path, X)."
            )
        return columns

    def _axis(self, jets: FlatJets) -> np.ndarray:
        axis = stored_axis(jets, self.stored_columns(jets), self.axis_correction)
        return np.pad(axis, ((0, 0), (0, self.axis_columns - axis.shape[1])))


def prefixed(collection: str, name: str) -> str:
    return name if collection == COLLECTION else f"{collection}_{name}"


def check_distinct(names: list[str]) -> None:
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(
            f"The file would have several inputs or outputs called {repeated}. Rename the field, "
            "collection or task."
        )


def slot_mask(particles: Collection) -> np.ndarray:
    return np.arange(particles.counts.max(initial=0)) < particles.counts[:, None]


def padded(values: np.ndarray, mask: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    result: np.ndarray = np.zeros((*mask.shape, *values.shape[1:]), dtype)
    result[mask] = values
    return result


def _column(particles: Collection, collection: str, field: str) -> np.ndarray:
    if field == "p4" and particles.has_momenta:
        return np.stack([particles.fields[name] for name in P4], axis=1)
    spelled = [name for name in particles.fields if canonical_name(name) == canonical_name(field)]
    if field not in particles.fields and len(spelled) != 1:
        raise ValueError(
            f"The file needs {'four-momenta' if field == 'p4' else repr(field)}, but the particles "
            f"of {collection!r} have {list(particles.fields)}."
        )
    return particles.fields[field if field in particles.fields else spelled[0]]
