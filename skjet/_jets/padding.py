"""Dropping padding so that results for particles can still be lined up with what was given."""

from collections.abc import Callable
from dataclasses import replace

import awkward as ak
import numpy as np

from skjet._jets.flat import Collection, FlatJets, ranges
from skjet._jets.schema import INPUT_POSITION, input_length_field

#: From a collection's name, its entries and which of them are particles, to those.
Drop = Callable[[str, Collection, np.ndarray], Collection]


def drop_without_trace(name: str, entries: Collection, keep: np.ndarray) -> Collection:
    """For jets that the user gets to see, and which are then what was given."""
    return entries.keep_particles(keep)


class Places:
    """A :data:`Drop` that leaves each particle's place, as a transformer that sorts does."""

    def __init__(self) -> None:
        self._lengths: dict[str, ak.contents.Content] = {}

    def __call__(self, name: str, entries: Collection, keep: np.ndarray) -> Collection:
        if INPUT_POSITION not in entries.fields and not keep.all():
            counts = entries.counts
            kind = np.promote_types(np.int16, np.min_scalar_type(-counts.max()))
            position = ranges(np.zeros_like(counts), counts).astype(kind)
            entries = replace(entries, fields=entries.fields | {INPUT_POSITION: position})
            self._lengths |= input_lengths(name, entries)
        return entries.keep_particles(keep)

    def noted_in(self, jets: FlatJets) -> FlatJets:
        return replace(jets, per_jet=jets.per_jet | self._lengths)


def input_lengths(name: str, entries: Collection) -> dict[str, ak.contents.Content]:
    return {input_length_field(name): ak.to_layout(entries.counts.astype(np.int32))}


def given_places(jets: FlatJets, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Where each particle was in the list that its jet was given with, and how long that was."""
    particles, length = jets.collections[name], input_length_field(name)
    if INPUT_POSITION not in particles.fields:
        return ranges(np.zeros_like(particles.counts), particles.counts), particles.counts
    if length not in jets.per_jet:
        raise ValueError(
            f"These jets were transformed, and have lost the field {length!r}, which lines their "
            "particles up with those that were given. Keep that field."
        )
    return particles.fields[INPUT_POSITION], jets.jet_column(length).astype(np.int64)
