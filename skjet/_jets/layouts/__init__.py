"""What a table's columns mean, in a file or in memory.

A layout is recognised from the names alone. The user's arguments then refine it.
"""

from skjet._jets.layouts import atlas, deepjet, delphes, edm4hep, generic, nanoaod, padded
from skjet._jets.layouts.layout import Layout
from skjet._jets.layouts.plausibility import check_reading
from skjet._jets.layouts.refine import refine
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table

_FORMATS = (delphes, nanoaod, edm4hep, atlas, deepjet, padded)


def find_layout(table: Table, request: Request) -> Layout:
    formats = () if generic.is_canonical(table) else _FORMATS
    recognised = filter(None, (module.recognise(table, request) for module in formats))
    layout = refine(table, next(recognised, None) or generic.recognise(table, request), request)
    check_reading(table, layout)
    return layout
