"""ATLAS's HDF5 files, in MeV: the top-tagging set, and the compound tables of salt and JetSet."""

from dataclasses import replace

from skjet._jets.axis import axis_quantity
from skjet._jets.layouts import generic
from skjet._jets.layouts.layout import Layout, Units
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table

_FLAVOUR = "jets.HadronConeExclTruthLabelID"
_SALT_UNITS = Units(
    "MeV",
    momenta=("jet_pt_btagJes", "jet_HadronConeExclTruthLabelPt", "jet_ptFromTruthJet"),
    inverse_momenta=("qOverP", "qOverPUncertainty"),
)


def recognise(table: Table, request: Request) -> Layout | None:
    if table.find("fjet_clus_pt"):
        return _top_tagging(table, request)
    masks = [name for name in table.names if name.endswith(".valid") and table.depth(name) == 2]
    signs = (_FLAVOUR, "jets.pt_btagJes", *(mask.replace(".valid", ".qOverP") for mask in masks))
    if masks and table.with_prefix("jets") and table.find(*signs):
        return _salt(table, request, [mask.removesuffix(".valid") for mask in masks])
    return None


def _top_tagging(table: Table, request: Request) -> Layout:
    layout = generic.recognise(table, request, "fjet_clus")
    per_jet = {name: column for name, column in layout.per_jet.items() if axis_quantity(name)[1]}
    if weight := table.find("training_weights", "weights"):
        per_jet["weight"] = weight
    return replace(layout, name="ATLAS top tagging", per_jet=per_jet, units=Units("MeV"))


def _salt(table: Table, request: Request, collections: list[str]) -> Layout:
    tracks = [name for name in collections if "tracks" in name]
    default = "tracks" if "tracks" in tracks else tracks[0] if len(tracks) == 1 else None
    layout = generic.recognise(table, request, default)
    return replace(layout, name="salt", labels=table.find(_FLAVOUR), units=_SALT_UNITS)
