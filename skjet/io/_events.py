"""From events × jets to jets, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.checks import check_jets
from skjet._jets.containers import to_awkward
from skjet._jets.events import Events, jets_per_event, mark_events
from skjet._jets.fields import is_weight
from skjet._jets.flat import offsets_from
from skjet._jets.layouts import coffea, find_layout, generic
from skjet._jets.layouts.layout import Layout, Reader, lengths
from skjet._jets.layouts.memory import ArrayTable
from skjet._jets.layouts.request import Request
from skjet._jets.per_jet import WEIGHT, per_jet_field
from skjet._jets.stream import FileBackedJets
from skjet._jets.validation import validate
from skjet.io._file import positions
from skjet.io._labels import with_weights


def from_events(
    events: Any,
    collection: str | None = None,
    *,
    other_collections: Mapping[str, str] | None = None,
    keep: str | Sequence[str] = (),
    weight: str | None = "auto",
    momentum_unit: str | None = None,
    length_unit: str | None = None,
) -> ak.Array:
    """Turn events × jets × particles into canonical jets that remember where they came from.

    Each jet gets its ``event_index``, for ``groups=`` in a split, and its ``jet_index`` within the
    event. The jets' own fields ride along, as do the events' single values. The jet's momentum is
    renamed to ``jet_pt`` and so on. :func:`to_events` is the way back.

    Parameters
    ----------
    events : awkward array, dict of columns or coffea's NanoEvents
    collection : str, optional
        The jets, such as ``"FatJet"``, or the particles, where there are several collections.
    other_collections, keep, weight, momentum_unit, length_unit
        As in :func:`open_jets`. Of NanoAOD, Delphes and EDM4hep, with their thousands of
        columns, only the usual ones and those in ``keep`` ride along.

    Examples
    --------
    >>> from skjet.io import from_events, to_events
    >>> pt = [[[30.0, 5.0], [20.0]], [], [[40.0]]]
    >>> angle = [[[0.1, 0.2], [2.0]], [], [[1.0]]]
    >>> X = from_events({"pt": pt, "eta": angle, "phi": angle})
    >>> X.event_index.tolist(), to_events(X, [0.1, 0.2, 0.3]).tolist()
    ([0, 0, 2], [[0.1, 0.2], [], [0.3]])
    """
    array = coffea.with_candidates(to_awkward(events, None))
    keep = [keep] if isinstance(keep, str) else list(keep)
    request = Request(collection, other_collections or {}, {}, keep, momentum_unit, length_unit)
    table = ArrayTable(array.layout)
    layout, read = find_layout(table, request), Reader(table, range(len(array)))
    if layout.jets is None:
        raise ValueError("These are jets × particles already, which estimators take as they are.")
    counts = layout.jets_per_entry(read)
    n_jets = lengths(read(layout.jets))
    layout = with_weights(table, layout, weight, request)
    if layout.name == generic.NAME:
        layout = _with_all_that_fits(layout, read, n_jets)
    jets = layout.read(read)
    jets = validate(replace(jets, per_jet=jets.per_jet | positions(counts, 0)), layout.sources)
    if layout.max_link_shift:
        check_jets(jets, layout.max_link_shift)
    return mark_events(jets, Events(counts, source=jets.counts.tobytes())).to_awkward()


def to_events(X: Any, values: Any) -> ak.Array:
    """Put one value for each jet of ``X`` back into events × jets.

    Events without jets get empty lists, and jets that were selected away get None.

    Parameters
    ----------
    X : jets from :func:`from_events`, :func:`read_jets` or :func:`open_jets`
        In any order or selection.
    values : array of shape (n_jets, ...), or dict of them
    """
    X = X if isinstance(X, FileBackedJets) else to_awkward(X, None)
    counts = event_sizes(X)
    if counts is None:
        raise ValueError(
            "These jets do not come from events. Make them with from_events, or read them from a "
            "file whose entries are events."
        )
    values = (
        ak.zip(dict(values), depth_limit=1) if isinstance(values, Mapping) else ak.Array(values)
    )
    if len(values) != len(X):
        raise ValueError(f"There are {len(X)} jets but {len(values)} values. Pass one for each.")
    event, place = (np.asarray(X[name], np.int64) for name in ("event_index", "jet_index"))
    offsets = offsets_from(counts)
    source = np.full(offsets[-1], -1)
    if (event < len(counts)).all() and (place < counts[event]).all():
        source[offsets[event] + place] = np.arange(len(X))
    if (source >= 0).sum() != len(X):
        raise ValueError(
            "Some jets are repeated, or come from other events. Read all files in one call rather "
            "than concatenating their jets."
        )
    index = source if len(X) == len(source) else ak.mask(source, source >= 0)
    return ak.unflatten(values[index], counts)


def event_sizes(X: Any) -> np.ndarray | None:
    """The number of jets in every event of the source, if its entries were events."""
    if isinstance(X, FileBackedJets):
        return None if X.events is None else X.events.counts
    fields = [per_jet_field(X, name) for name in ("event_index", "jet_index")]
    return None if any(x is None for x in fields) else jets_per_event(to_awkward(X, None))


def _with_all_that_fits(layout: Layout, read: Reader, counts: np.ndarray) -> Layout:
    """With the events' single values, and the lists that have an item for each jet."""
    table, per_jet = read.table, dict(layout.per_jet)
    for name in table.names:
        depth = table.depth(name)
        fits = depth == 1 or (depth == 2 and np.array_equal(lengths(read(name)), counts))
        fits &= WEIGHT in per_jet or not is_weight(name)  # or weight=None would be undone
        if fits and name not in layout.per_jet.values() and name not in layout.collections:
            per_jet.setdefault(name, name)
    return replace(layout, per_jet=per_jet)
