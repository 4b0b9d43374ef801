"""A recognised layout with the fields that a model needs, and without the others."""

from dataclasses import replace

from skjet._jets.axis import is_of_axis
from skjet._jets.fields import canonical_name
from skjet._jets.flat import COLLECTION
from skjet._jets.layouts.layout import Layout
from skjet._jets.layouts.refine import usual_columns
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table
from skjet._jets.layouts.wishes import Needed


def with_needed(table: Table, layout: Layout, needed: Needed) -> Layout:
    """Before the layout is refined."""
    groups = dict(layout.collections)
    for name in groups.keys() & needed.particles.keys():
        group, fields = groups[name], needed.particles[name]
        usual = usual_columns(table, group, name == COLLECTION)
        have = {canonical_name(group.offered[column].field) for column in usual}
        wanted = [field for field in fields if canonical_name(field) not in have]
        found = [column for column, offer in group.offered.items() if offer.field in fields]
        # Columns outside the prefix keep their whole names.
        found += [x for x in wanted if x in table and table.depth(x) == group.depth]
        groups[name] = replace(group, usual=tuple(dict.fromkeys([*usual, *found])))
    offered = {column for group in groups.values() for column in group.offered}
    per_jet = {
        name: name
        for name in needed.per_jet
        if name in table and name not in offered and name not in layout.per_jet
        if 0 < table.depth(name) <= (2 if layout.jets else 1) or name in layout.adapted
    }
    return replace(layout, collections=groups, per_jet=layout.per_jet | per_jet)


def without_unneeded(table: Table, layout: Layout, request: Request, chosen: set[str]) -> Layout:
    """What the user has asked for stays, as do the momenta and the ``chosen`` per-jet fields."""
    if not isinstance(needed := request.wish, Needed):
        return layout
    asked = {*request.kept(table), *filter(None, request.fields.values())}
    groups = dict(layout.collections)
    for name, group in layout.collections.items() if needed.only_particles else ():
        wanted = {*needed.particles.get(name, ()), *group.essential}
        sources = {f: c for f, c in group.sources.items() if f in wanted or c in asked}
        groups[name] = replace(group, fields={f: group.fields[f] for f in sources}, sources=sources)
        is_asked = name in request.other_collections or asked & set(group.sources.values())
        if name != COLLECTION and not is_asked:
            del groups[name]
    per_jet = {
        name: column
        for name, column in layout.per_jet.items()
        if not needed.only_per_jet
        or name in (*needed.per_jet, *chosen, *request.fields)
        or column in asked
        or is_of_axis(name)
    }
    return replace(layout, collections=groups, per_jet=per_jet)
