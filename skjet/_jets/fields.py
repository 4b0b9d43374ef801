"""The spellings under which physicists store each quantity."""

import re
from collections.abc import Iterable
from functools import lru_cache

from awkward.contents import Content

_SPELLINGS = {
    "px": (),
    "py": (),
    "pz": (),
    "E": ("energy",),
    "pt": (),
    "eta": (),
    "phi": (),
    "theta": (),
    "rapidity": ("rap",),
    "mass": ("m",),
    "pdgId": ("pdg", "pid"),
    "charge": ("q",),
    "d0": ("d0val", "dxy"),
    "d0err": ("d0error", "dxyerr", "dxyerror"),
    "dz": ("dzval",),
    "dzerr": ("dzerror",),
    "isChargedHadron": ("ischargedhad",),
    "isNeutralHadron": ("isneutralhad",),
    "isPhoton": ("isgamma",),
    "isElectron": ("isel",),
    "isMuon": ("ismu",),
}
PARTICLE_FIELDS = tuple(_SPELLINGS)
_CANONICAL = {
    spelling: name for name, others in _SPELLINGS.items() for spelling in (name.lower(), *others)
}
# How the vector package stores momenta. Beside px or pt, these names mean a vertex instead.
GEOMETRIC = {"x": "px", "y": "py", "z": "pz", "t": "E", "rho": "pt", "tau": "mass"}
KINEMATIC = ("px", "py", "pz", "E", "pt", "eta", "phi", "theta", "rapidity", "mass")
#: The field that is false for padding.
MASK = "mask"
_DIRECTION = ("px", "py", "pz", "pt", "eta", "phi", "theta", "rapidity")
_RELATIVE = re.compile(r"(eta|phi|theta)_?rel|(d|delta_?)(eta|phi)", re.IGNORECASE)
_TRUTH = re.compile(r"(^|[_.])(gen|aux|mc)|truth", re.IGNORECASE)
_WEIGHT = re.compile(r"(jets?|fjet|fatjet|sample|training)?weights?")


def is_weight(name: object) -> bool:
    """Whether a per-jet column of this name is the weight."""
    return bool(_WEIGHT.fullmatch(plain_spelling(str(name))))


def is_truth(collection: str) -> bool:
    return bool(_TRUTH.search(collection))


@lru_cache(4096)
def plain_spelling(name: str) -> str:
    """Without the letter case, underscores and dots, which never decide what a name means."""
    return name.lower().replace("_", "").replace(".", "")


@lru_cache(4096)
def canonical_name(name: str) -> str:
    """skjet's name for a field, whatever its case and underscores; unknown names stay."""
    return _CANONICAL.get(name.lower().replace("_", ""), name)


def field_names(records: Content) -> dict[str, str]:
    """What each stored field is called, which differs in the vector package's momenta."""
    is_vector = str(records.purelist_parameter("__record__")).startswith("Momentum")
    return {name: GEOMETRIC.get(name, name) if is_vector else name for name in records.fields}


def canonical_particle_names(names: Iterable[str]) -> dict[str, str]:
    """Map each field of one collection to its canonical name, in the context of the others."""
    mapping = {name: canonical_name(name) for name in names}
    known = set(mapping.values())
    lowered = {name.lower() for name in mapping}
    if not known & {"px", "pt"}:
        extra = GEOMETRIC if "x" in lowered else GEOMETRIC | {"y": "rapidity"}
    elif "x" not in lowered and not known & {"pz", "eta", "theta", "rapidity"}:
        extra = {"y": "rapidity"}
    else:
        extra = {}
    return {name: extra.get(name.lower(), canonical) for name, canonical in mapping.items()}


def missing_momentum_fields(canonical: Iterable[str]) -> list[str]:
    """What these fields lack to define a momentum; nothing if they do."""
    have = set(canonical)
    if have & {"p", "P"} and have & {"eta", "theta"} and "px" not in have:
        have.add("pt")
    cartesian = [name for name in ("px", "py") if name not in have]
    polar = [name for name in ("pt", "phi") if name not in have]
    transverse, longitudinal = (polar, "eta") if len(polar) < len(cartesian) else (cartesian, "pz")
    return transverse + ([] if have & {"pz", "eta", "theta", "rapidity"} else [longitudinal])


def has_momentum(names: Iterable[str]) -> bool:
    return not missing_momentum_fields(canonical_particle_names(names).values())


def has_relative_angles(names: Iterable[str]) -> bool:
    return any(map(_RELATIVE.fullmatch, names))


def is_broken_momentum(canonical: Iterable[str]) -> bool:
    """Whether fields that make no momentum look as if they were meant to."""
    have = set(canonical)
    if have & {"px", "py"}:
        return True
    return len(have.intersection(_DIRECTION)) > 1 and not has_relative_angles(have)


def may_be_position(names: Iterable[str]) -> bool:
    """Whether x, y and z, with no energy or mass beside them, are all that suggests a momentum."""
    known = canonical_particle_names(names)
    return {given.lower() for given, name in known.items() if name in KINEMATIC} == {"x", "y", "z"}
