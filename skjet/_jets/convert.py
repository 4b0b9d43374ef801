"""``as_jets``: the one door through which all input in memory comes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np

from skjet._jets.axis import axis_quantity
from skjet._jets.collection import BROADCAST, without_missing_jets
from skjet._jets.containers import to_awkward
from skjet._jets.fields import is_weight
from skjet._jets.flat import COLLECTION, FlatJets, attachments_of
from skjet._jets.layouts import coffea, find_layout, generic
from skjet._jets.layouts.layout import Layout, Reader, Units
from skjet._jets.layouts.memory import ArrayTable
from skjet._jets.layouts.refine import choose_fields
from skjet._jets.layouts.request import Request
from skjet._jets.padding import Places, drop_without_trace
from skjet._jets.schema import PARAMETER
from skjet._jets.stream import FileBackedJets
from skjet._jets.validation import validate
from skjet.physics import P4

_AS_THEY_ARE = Request()


def as_jets(
    X: Any,
    *,
    columns: Sequence[str] | None = None,
    collection: str | None = None,
    other_collections: Mapping[str, str] | None = None,
    momentum_unit: str | None = None,
    length_unit: str | None = None,
) -> ak.Array:
    """Convert jets in any accepted form to the canonical awkward array.

    Estimators call this themselves. Call it to name columns, collections or units, or to convert
    once ahead of a search. Columns are recognised as :func:`skjet.io.read_jets` does in a file.

    Parameters
    ----------
    X : awkward array, DataFrame, dict of columns, NumPy array or list
        One entry per jet.
    columns : sequence of str, optional
        Names for the last axis of a zero-padded array of shape (jets, particles, columns).
    collection : str, optional
        The field or column prefix of the constituents, where there are several.
    other_collections : dict, optional
        The field or column prefix of each further collection, by the name that it is to have.
    momentum_unit : {"GeV", "MeV", "TeV"}, optional
    length_unit : {"mm", "cm", "um"}, optional
        The units of ``X``. By default those of the recognised format, or else GeV and mm.

    Returns
    -------
    jets : ak.Array
        ``jets * {constituents: var * {px, py, pz, E, ...}, ...}`` in GeV and mm, with float32
        momenta and no padding. Particles keep their order and their other fields; per-jet fields
        ride along.

    Examples
    --------
    >>> from skjet import as_jets
    >>> jets = as_jets({"part_pt": [[3.0, 0.0]], "part_eta": [[0, 0]], "part_phi": [[0, 0]]})
    >>> jets.constituents.tolist()
    [[{'px': 3.0, 'py': 0.0, 'pz': 0.0, 'E': 3.0}]]
    """
    request = Request(collection, other_collections or {}, {}, (), momentum_unit, length_unit)
    return flatten_jets(X, columns, request).to_awkward()


def flatten_jets(
    X: Any,
    columns: Sequence[str] | None = None,
    request: Request = _AS_THEY_ARE,
    *,
    keep_places: bool = False,
) -> FlatJets:
    """Validate jets as :func:`as_jets` does, and return their flat buffers.

    With ``keep_places``, particles that follow padding remember where in ``X`` they were.
    """
    if isinstance(X, FlatJets):
        return X
    if isinstance(X, FileBackedJets):
        if columns is not None or request != _AS_THEY_ARE:
            raise ValueError("These jets are in files. Pass the arguments to open_jets instead.")
        return X._gather()
    array = coffea.with_candidates(to_awkward(X, columns))
    if not array.fields or (not len(array) and array.layout.minmax_depth[1] < 2):
        return FlatJets.of(np.zeros(1, np.int64), {name: np.empty(0, np.float32) for name in P4})
    records = without_missing_jets(array.layout, "X")
    if (
        COLLECTION in records.fields
        and records.purelist_depth == 2 == records[COLLECTION].minmax_depth[1]
    ):
        raise ValueError(BROADCAST)
    table = ArrayTable(records)
    layout = find_layout(table, request)
    if layout.jets is not None:
        raise ValueError(
            f"X has events × jets × particles in {layout.anchor!r}, but one entry per jet is "
            "needed. Use skjet.io.from_events, and ak.flatten for the labels."
        )
    layout = _with_nested_collections(table, layout)
    layout, untouched = _with_all_fields(table, layout)
    places = Places()
    drop = places if keep_places else drop_without_trace
    jets = layout.read(Reader(table, range(len(array))), drop=drop)
    jets = FlatJets(jets.collections, untouched | jets.per_jet, attachments_of(array))
    return places.noted_in(validate(jets, layout.sources, drop))


def open_collection(jets: FlatJets, name: str, *, keep_places: bool = False) -> FlatJets:
    """The jets with this among their collections, if so far it has only ridden along."""
    if name in jets.collections:
        return jets
    lists = [n for n, x in jets.per_jet.items() if x.fields and x.minmax_depth[1] > 1]
    if name not in lists:
        raise ValueError(
            f"The jets have no collection {name!r}; they have {[*jets.collections, *lists]}. Read "
            f"it with other_collections={{{name!r}: its prefix}}."
        )
    per_jet = dict(jets.per_jet)
    table = ArrayTable(ak.contents.RecordArray([per_jet.pop(name)], [name]))
    layout = _with_collections(table, Layout(generic.NAME, {}), [name])
    places, read = Places(), Reader(table, range(len(jets)))
    drop = places if keep_places else drop_without_trace
    collection = layout.collection(read, name, layout.sources[name], drop)
    jets = replace(jets, per_jet=per_jet).with_collection(name, collection)
    return places.noted_in(validate(jets, layout.sources, drop))


def _with_nested_collections(table: ArrayTable, layout: Layout) -> Layout:
    """Lists of records ride along, unless a transformer has seen them or their units change."""
    used = _used_columns(layout)
    names = [
        name
        for name, column in table.fields.items()
        if column.fields and column.minmax_depth[0] > 1 and used.isdisjoint(table.leaves[name])
        if name not in layout.collections
        if layout.units != Units() or column.purelist_parameter(PARAMETER)
    ]
    return _with_collections(table, layout, names)


def _with_collections(table: ArrayTable, layout: Layout, names: list[str]) -> Layout:
    groups = {name: generic.other_group(table, {}, name, 2) for name in names}
    groups = {name: choose_fields(table, group, False, [], {}) for name, group in groups.items()}
    return replace(layout, collections=layout.collections | groups)


def _used_columns(layout: Layout) -> set[str]:
    groups = layout.collections.values()
    return {column for group in groups for column in (group.anchor, *group.offered, *group.parts)}


def _with_all_fields(
    table: ArrayTable, layout: Layout
) -> tuple[Layout, dict[str, ak.contents.Content]]:
    """A layout for the jets' fields that change their name or unit, and all the others."""
    per_jet = layout.per_jet
    if layout.name == generic.NAME:  # the user's names stay, unless they hide an axis or weight
        hidden = any(
            axis_quantity(n)[1] and not axis_quantity(str(c))[1] for n, c in per_jet.items()
        )
        weights = {n: c for n, c in per_jet.items() if is_weight(n) and not is_weight(c)}
        per_jet = per_jet if hidden else weights
    used = _used_columns(layout) | {
        column for column in per_jet.values() if isinstance(column, str)
    }
    per_jet, untouched = dict(per_jet), {}
    for name, leaves in table.leaves.items():
        if any(leaf in used or layout.units.per_jet(leaf) != 1 for leaf in leaves):
            per_jet |= {leaf: leaf for leaf in leaves if leaf not in used}
        else:
            untouched[f"other_{name}" if name in layout.collections else name] = table.fields[name]
    return replace(layout, per_jet=per_jet), untouched
