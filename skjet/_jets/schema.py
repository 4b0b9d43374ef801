"""What transformers have done to a collection, as part of its awkward type.

There it follows the particles through slicing, field selection, splitters and Parquet. Joining
collections whose schemas differ erases the schema, so a later step sees the mismatch.
"""

import json
import math
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, NamedTuple

#: The key among the parameters of a collection's record type.
PARAMETER = "skjet"
#: The field with each particle's place in its jet before transformers sorted or unpadded it.
INPUT_POSITION = "input_position"


def input_length_field(collection: str) -> str:
    """The per-jet field with the number of those places, padding included."""
    return f"input_length_{collection}"


def input_count_field(collection: str) -> str:
    """The per-jet field with the size that a collection had before any truncation."""
    return f"untruncated_n_{collection}"


class Feature(NamedTuple):
    """A column of ``features``: ``clip((value - shift) * scale, low, high)``."""

    name: str
    shift: float = 0.0
    scale: float = 1.0
    low: float = -math.inf
    high: float = math.inf


class Image(NamedTuple):
    """The settings behind ``pixel`` and ``pixel_values``."""

    size: int
    extent: float
    normalization: str | None
    channels: tuple[str, ...]
    center: bool
    rotate: bool
    flip: bool

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Image":
        size, extent, normalization, channels, *flags = (settings[name] for name in cls._fields)
        return cls(int(size), float(extent), normalization, tuple(channels), *map(bool, flags))


class Pairs(NamedTuple):
    """The pair features that a network is to form."""

    names: tuple[str, ...]
    #: The particles' fields that they read.
    fields: tuple[str, ...]
    #: A digest of the user's own functions, under which those are attached to the jets.
    functions: str | None = None


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...] = ()
    #: A digest of the user's own feature functions, whose names alone could be reused for others.
    functions: str | None = None
    #: The features that are expressions under another name, as ``(name, text)``.
    expressions: tuple[tuple[str, str], ...] = ()
    image: Image | None = None
    pairs: Pairs | None = None
    #: How many components of a stored jet momentum went into the axis: 0, 3 or 4.
    axis_columns: int = 0
    #: Whether a fit fixed that number, rather than the jets or the user.
    axis_from_fit: bool = False
    #: See :data:`skjet._jets.axis.Correction`.
    axis_correction: str = "optional"
    #: Whether soft particles may have been cut away.
    truncated: bool = False
    #: The fields behind all this, so that a file's others can stay unread.
    fields_read: tuple[str, ...] = ()
    #: The fields that a configuration has computed, as ``(field, digest of its definition)``.
    definitions: tuple[tuple[str, str], ...] = ()
    #: Whether ``px, py, pz, E`` are whatever a featurizer's ``vectors`` say, physical or not.
    given_vectors: bool = False
    #: The per-jet fields computed from these particles for a network, as ``(field, definition)``.
    observables: tuple[tuple[str, str], ...] = ()

    def parameters(self) -> dict[str, str] | None:
        return None if self == Schema() else {PARAMETER: json.dumps(asdict(self))}


@lru_cache(256)
def parse_schema(text: str | None) -> Schema:
    if text is None:
        return Schema()
    given = json.loads(text)
    image, pairs = given["image"], given["pairs"]
    typed = {
        "features": tuple(Feature(*feature) for feature in given["features"]),
        "image": image and Image.of(dict(zip(Image._fields, image, strict=True))),
        "pairs": pairs and Pairs(tuple(pairs[0]), tuple(pairs[1]), pairs[2]),
        "expressions": tuple(map(tuple, given["expressions"])),
        "fields_read": tuple(given["fields_read"]),
        "definitions": tuple(map(tuple, given.get("definitions", ()))),
        "observables": tuple(map(tuple, given.get("observables", ()))),
    }
    return Schema(**given | typed)
