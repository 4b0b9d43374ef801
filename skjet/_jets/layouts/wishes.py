"""What a model or a configuration asks of a reader."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from skjet._expressions import Expression


@dataclass(frozen=True)
class Needed:
    """Fields under skjet's names, to be read where the file has them."""

    particles: Mapping[str, Sequence[str]]
    per_jet: Sequence[str]
    #: Whether the particles' other fields, and the jets', may be left out.
    only_particles: bool = False
    only_per_jet: bool = False


@dataclass(frozen=True)
class Listed:
    """The variables of one collection of a configuration."""

    #: The field that each variable becomes.
    fields: Mapping[str, str]
    digests: Mapping[str, str]
    mask: str | None
    length: int
    #: The variables that are repeated for each particle if the jet has one value of them.
    wrapped: Sequence[str]


@dataclass(frozen=True)
class Configured:
    """Variables under a configuration's names, in the file's units and order."""

    collections: Mapping[str, Listed]
    definitions: Mapping[str, Expression]
    branch_magic: Mapping[str, str]
    file_magic: Mapping[str, Mapping[str, float]]
    tree: str | None
    classes: Sequence[str] = ()
    targets: Sequence[str] = ()
    #: Whether each jet must have a class, or only the file the columns, or neither.
    labels: Literal["complete", "stored", "optional"] = "optional"
    per_jet: Sequence[str] = ()
    #: Per-jet variables to be read if the file has them.
    optional: Sequence[str] = ()
    #: Per-jet variables that are functions of others, with the names of those.
    functions: Mapping[str, tuple[Callable[..., np.ndarray], Sequence[str]]] = field(
        default_factory=dict
    )

    @classmethod
    def of(cls, remembered: Mapping[str, Mapping[str, Any]]) -> Self:
        """From the ``configuration`` of each collection's featurizer."""
        texts: dict[str, str] = {}
        for one in remembered.values():
            own = {**one["other_variables"], **one["new_variables"]}
            if clash := [name for name in own if texts.get(name, own[name]) != own[name]]:
                raise ValueError(f"The featurizers' configurations define {clash} differently.")
            texts |= own
        collections = {
            name: Listed(x["variables"], x["digests"], x["mask"], x["length"], x["wrapped"])
            for name, x in remembered.items()
        }
        first = next(iter(remembered.values()))
        others = (
            first[key] for key in ("branch_magic", "file_magic", "tree", "classes", "targets")
        )
        return cls(collections, {name: Expression(x) for name, x in texts.items()}, *others)
