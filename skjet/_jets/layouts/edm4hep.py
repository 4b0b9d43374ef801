"""EDM4hep, whose jets hold a range of a table of indices into the reconstructed particles."""

from functools import partial

import numpy as np

from skjet._jets.fields import is_truth
from skjet._jets.flat import COLLECTION, offsets_from, ranges
from skjet._jets.layouts.layout import Column, Group, Layout, Reader, choose_jets, flat, lengths
from skjet._jets.layouts.links import Links, offers, rows_in
from skjet._jets.layouts.request import Request
from skjet._jets.layouts.table import Table

_PARTICLES = "ReconstructedParticles"
_MOMENTUM = {"momentum.x": "px", "momentum.y": "py", "momentum.z": "pz", "energy": "energy"}
_FIELDS = _MOMENTUM | {"charge": "charge", "PDG": "pdgId", "type": "pdgId"}


def recognise(table: Table, request: Request) -> Layout | None:
    owners = [
        n.removesuffix(".particles_begin") for n in table.names if n.endswith(".particles_begin")
    ]
    owners = [n for n in owners if (x := table.find(f"{n}.momentum.x")) and table.depth(x) == 2]
    if not owners:
        return None
    jets = [name for name in owners if "jet" in name.lower()]
    if not jets or not table.find(f"{_PARTICLES}.momentum.x"):
        raise ValueError(
            f"It is EDM4hep with the collections {owners}, but jets and the {_PARTICLES} that they "
            "are made of are needed. Cluster the jets first, and keep both."
        )
    if request.other_collections:
        raise ValueError("Of EDM4hep's jets, only the particles are read. Drop other_collections=.")
    jet = choose_jets(request.collection, jets, [name for name in jets if not is_truth(name)])
    begin, end = (table.require(f"{jet}.particles_{name}") for name in ("begin", "end"))
    # Older versions number the relations: clusters, tracks, particles.
    index = table.require(f"_{jet}_particles.index", f"{jet}#2.index")
    anchor = table.require(f"{_PARTICLES}.momentum.x")
    columns = {_FIELDS.get(field, field): c for field, c in table.with_prefix(_PARTICLES).items()}
    usual = tuple(columns[field] for field in dict.fromkeys(_FIELDS.values()) if field in columns)
    offered = offers(partial(_links, begin, end, index, anchor), columns)
    per_jet: dict[str, Column] = {
        f"jet_{name}": table.require(f"{jet}.{leaf}") for leaf, name in _MOMENTUM.items()
    }
    main = Group(_PARTICLES, anchor, offered, usual)
    return Layout("EDM4hep", {COLLECTION: main}, per_jet, jets=begin, linked=True)


def _links(begin: str, end: str, index: str, particles: str, read: Reader) -> Links:
    n_jets, n_indices = lengths(read(begin)), lengths(read(index))
    first, last = (flat(read(column)).astype(np.int64) for column in (begin, end))
    if (last > n_indices.repeat(n_jets)).any() or (last < first).any():
        raise ValueError(f"{end!r} points outside {index!r}. Keep both whole when skimming.")
    places = ranges(offsets_from(n_indices)[:-1].repeat(n_jets) + first, last - first)
    return Links(rows_in(particles, index, read)[places], last - first, n_jets)
