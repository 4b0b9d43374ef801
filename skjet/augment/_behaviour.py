"""What is known of how a network's inputs change when particles move."""

from collections.abc import Collection as Container
from typing import NamedTuple

from skjet._expressions import Expression, is_expression
from skjet._jets import FlatJets
from skjet._jets.axis import is_of_axis
from skjet._jets.fields import canonical_name, plain_spelling
from skjet._jets.flat import Collection
from skjet.physics import P4
from skjet.physics.features import CATEGORICAL, POSITION, RELATIVE_ANGLES, VARIABLES, Scaling
from skjet.physics.observables import OBSERVABLES

#: These show which way round a jet lies.
DIRECTIONAL = frozenset({*POSITION, "px", "py", "pz", "eta", "phi", "rapidity"})
_KEPT_BY_RIGID_MOVES = frozenset({"pt", "log_pt", "pt_rel", "log_pt_rel", "delta_r"})
_FROM_ANGLES = frozenset({*POSITION, "delta_r"})
_ENERGIES = ("E", "p", "energy", "log_energy", "energy_rel", "log_energy_rel")
_FROM_MOMENTA = frozenset({*DIRECTIONAL, *_KEPT_BY_RIGID_MOVES, *_ENERGIES, "hemisphere"})
_INTRINSIC = frozenset({*CATEGORICAL, "pdgId", "mass", "mass2", "d0err", "dzerr"})
#: The fields of a batch that transformers make, and that follow a move.
DERIVED = frozenset({"features", "points", *P4, "pixel", "pixel_values"})


class Column(NamedTuple):
    """One of a collection's features."""

    place: int
    name: str
    scaling: Scaling
    #: None if the feature is its one source.
    expression: Expression | None
    #: From each name that it mentions to the variable or field which that means.
    sources: dict[str, str]


def columns_of(particles: Collection) -> list[Column]:
    texts, columns = dict(particles.schema.expressions), []
    for place, (name, *scaling) in enumerate(particles.schema.features):
        expression = None if name in particles.fields else _parsed(texts.get(name, name))
        mentioned = expression.names if expression else [texts.get(name, name)]
        sources = {x: _meaning(x, particles) for x in mentioned}
        columns.append(Column(place, name, Scaling(*scaling), expression, sources))
    return columns


def following(particles: Collection) -> frozenset[str]:
    """The variables that can be worked out from moved positions."""
    return _FROM_MOMENTA if particles.has_momenta else _FROM_ANGLES


def changing(particles: Collection, rigid: bool) -> frozenset[str]:
    return following(particles) - _KEPT_BY_RIGID_MOVES if rigid else following(particles)


def unknown_among(
    names: Container[str], particles: Collection, jets: FlatJets, rigid: bool, given: Container[str]
) -> list[str]:
    """Of these variables and fields, those that neither follow a move nor are known to stay."""
    known = {*following(particles), *_INTRINSIC, *(_KEPT_BY_RIGID_MOVES if rigid else ())}
    known |= {*given, *map(canonical_name, given)}
    of_jets = jets.per_jet.keys() - particles.fields.keys() - VARIABLES.keys()
    return [x for x in names if x not in known and not (x in of_jets and is_of_axis(x))]


def unknown_of_jets(
    jet_features: Container[str], observables_stay: bool, given: Container[str]
) -> list[str]:
    """The jets' own momentum always stays."""

    def stays(name: str) -> bool:
        if name in given or is_of_axis(name):
            return True
        if expression := _parsed(name):
            return all(map(stays, expression.names))
        return observables_stay and name.removeprefix("obs_").removeprefix("log_") in OBSERVABLES

    return [name for name in jet_features if not stays(name)]


def has_given_points(particles: Collection) -> bool:
    return "(points)" in dict(particles.schema.expressions)


def _parsed(text: str) -> Expression | None:
    try:
        return Expression(text) if is_expression(text) else None
    except ValueError:  # a field or a function may have any name
        return None


def _meaning(name: str, particles: Collection) -> str:
    if not particles.has_momenta:
        for angle, spellings in RELATIVE_ANGLES.items():
            if plain_spelling(name) in spellings:
                return angle
    return name if name in VARIABLES else canonical_name(name)
