"""What a table's columns mean, recognised from their names."""

from dataclasses import replace

from skjet.io._layouts import delphes, generic, nanoaod, padded
from skjet.io._layouts.labels import choose_labels, choose_weights
from skjet.io._layouts.layout import Layout, Request
from skjet.io._tables import Table


def find_layout(table: Table, request: Request, file_name: str) -> Layout:
    if request.fields:
        layout = generic.recognise(table, request)
    else:
        layout = (
            delphes.recognise(table, request)
            or nanoaod.recognise(table, request)
            or padded.recognise(table, request, file_name)
            or generic.recognise(table, request)
        )
    labels = choose_labels(table, layout, request.label)
    weights = choose_weights(table, layout, request.weight)
    # A label must not ride along, where it could be mistaken for an input.
    per_jet = {name: c for name, c in layout.per_jet.items() if c not in (labels, weights)}
    per_jet.pop("weight", None)
    return replace(
        layout, labels=labels, per_jet=per_jet | ({"weight": weights} if weights else {})
    )
