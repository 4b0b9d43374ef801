"""Jets of coffea's NanoEvents, which reach their candidates through a method and not a field."""

import awkward as ak

from skjet._jets.layouts.cms import COFFEA

_JETS = ("Jet", "FatJet")


def with_candidates(array: ak.Array) -> ak.Array:
    """Such jets as plain records with their candidates. Other arrays stay as they are."""
    kind = array.layout.purelist_parameter("__record__")
    if not hasattr(array, "_events") or (kind not in _JETS and array.ndim == 1):
        return array
    if any(array[name].fields and array[name].ndim > array.ndim for name in array.fields):
        return array  # the user has added their particles
    if kind not in _JETS:
        raise ValueError(
            f"These are coffea's {kind} objects alone, which do not say whether they are those of "
            f"a jet or of an event, nor whether PUPPI weights apply.{COFFEA}"
        )
    if "pFCandsIdxG" not in array.fields:
        raise ValueError(f"These are jets without a way to their constituents.{COFFEA}")
    links = array.constituents
    if ak.any(ak.min(links.jetIdx, axis=-1) != ak.max(links.jetIdx, axis=-1)):
        # coffea counts them off by nConstituents, which is wrong if not all were stored.
        raise ValueError(f"coffea has given some jets the constituents of others.{COFFEA}")
    own = [name for name in array.fields if not name.endswith("IdxG")]
    fields = {f"{kind}_{name}": array[name] for name in own} | {"PFCands": links.pf}
    return ak.zip(fields, depth_limit=array.ndim, behavior={})
