"""What a table's columns mean, in a file or in memory.

A layout is recognised from the names alone. The user's arguments then refine it.
"""

from skjet._jets.layouts import (
    atlas,
    configured,
    deepjet,
    delphes,
    edm4hep,
    generic,
    nanoaod,
    padded,
)
from skjet._jets.layouts.layout import Layout
from skjet._jets.layouts.needed import with_needed
from skjet._jets.layouts.plausibility import check_reading
from skjet._jets.layouts.refine import refine
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table
from skjet._jets.layouts.wishes import Configured, Needed

_FORMATS = (delphes, nanoaod, edm4hep, atlas, deepjet, padded)


def find_layout(table: Table, request: Request, path: str = "") -> Layout:
    if isinstance(request.wish, Configured) and not generic.is_canonical(table):
        return configured.layout_of(table, request, request.wish, path)
    formats = () if generic.is_canonical(table) else _FORMATS
    recognised = filter(None, (module.recognise(table, request) for module in formats))
    layout = next(recognised, None) or generic.recognise(table, request)
    if isinstance(request.wish, Needed):
        layout = with_needed(table, layout, request.wish)
    layout = refine(table, layout, request)
    check_reading(table, layout)
    return layout
