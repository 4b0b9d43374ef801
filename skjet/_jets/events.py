"""The events that jets came from, so that scores can go back into them.

The type of ``event_index`` names the source by a digest. The number of jets in each of its events
is attached, because events whose jets were all selected away leave no other trace.
"""

import base64
import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.flat import FlatJets, attachments_of

_PARAMETER = "skjet_events"
_ROWS_ARE_JETS = "none"


@dataclass(frozen=True)
class Events:
    #: The number of jets in each.
    counts: np.ndarray
    #: Something that tells these events from others with the same counts.
    source: bytes

    @cached_property
    def name(self) -> str:
        return f"{len(self.counts)}:{_digest(_as_bytes(self.counts))}:{_digest(self.source)}"

    @cached_property
    def text(self) -> str:
        """The counts in a form that Parquet's metadata can hold."""
        return base64.b64encode(zlib.compress(_as_bytes(self.counts), 1)).decode()


def mark_events(jets: FlatJets, events: Events | None) -> FlatJets:
    """``events`` is None where the source had a row for each jet."""
    if "event_index" not in jets.per_jet:
        return jets
    name = _ROWS_ARE_JETS if events is None else events.name
    index = ak.with_parameter(jets.per_jet["event_index"], _PARAMETER, name, highlevel=False)
    attachments = jets.attachments | ({} if events is None else {name: events.text})
    return replace(jets, per_jet=jets.per_jet | {"event_index": index}, attachments=attachments)


def jets_per_event(jets: ak.Array) -> np.ndarray | None:
    """The counts of the source of jets that have an ``event_index``."""
    name = jets.layout["event_index"].purelist_parameter(_PARAMETER)
    if name == _ROWS_ARE_JETS:
        return None
    if name is not None:
        n_events, digest, _ = name.split(":")
        if text := attachments_of(jets).get(name):
            return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i4").astype(np.int64)
        counts = np.bincount(np.asarray(jets["event_index"], np.int64), minlength=int(n_events))
        if _digest(_as_bytes(counts)) == digest:  # no jet has been selected away
            return counts
    raise ValueError(
        "These jets no longer know all the events that they came from, as after concatenating "
        "several reads or converting to pandas. Read all files in one call, and select jets by "
        "indexing its result. For one entry for each jet instead, drop the field 'jet_index'."
    )


def saved_source(parameter: Callable[[str, str], Any]) -> tuple[str, int] | None:
    """The name and the number of the events that a table's ``event_index`` counts, if it says."""
    name = parameter("event_index", _PARAMETER)
    return None if name in (None, _ROWS_ARE_JETS) else (name, int(name.partition(":")[0]))


def _as_bytes(counts: np.ndarray) -> bytes:
    return counts.astype("<i4").tobytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
