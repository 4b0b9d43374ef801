"""What a feature can read, whether the jets are packed in memory or padded in an export."""

import re
from collections.abc import Callable, Collection

import torch
from torch import Tensor

from skjet._expressions import Expression
from skjet._jets.axis import axis_quantity
from skjet._jets.fields import PARTICLE_FIELDS, canonical_name
from skjet.nn.packing import is_traced
from skjet.physics import P4
from skjet.physics.features import CATEGORICAL, VARIABLES, MissingFieldError, Particles

Load = Callable[[str], Tensor]
_EXACT = 1 << 24
_NEEDS_EVERY_DIGIT = re.compile("%|//|==|!=")


def jet_axis(
    stored: Tensor, summed: Tensor | None, jet_fields: Collection[str], load_jet_field: Load
) -> Particles:
    """The stored components of each jet's momentum, and for the others the constituents' sum.

    Where there is neither, fields such as ``jet_pt`` give what they can.
    """
    if summed is not None and stored.shape[1] in (0, 4):
        return Particles.of(stored if stored.shape[1] else summed)
    if summed is not None:
        return Particles.of(torch.cat([stored, summed[:, stored.shape[1] :]], dim=1))
    if stored.shape[1]:
        return Particles(P4[: stored.shape[1]], lambda name: stored[:, P4.index(name)])
    quantities = {field: axis_quantity(field) for field in jet_fields}
    parts = {name: field for field, (prefix, name) in quantities.items() if prefix and name}
    return Particles(parts, lambda name: load_jet_field(parts[name]).double())


def particle_variables(
    fields: Collection[str],
    load_field: Load,
    jet_fields: Collection[str],
    load_jet_field: Load,
    axis: Particles,
    repeat: Callable[[Tensor], Tensor],
) -> Particles:
    """``repeat`` gives a jet's value to each of its particles."""

    def load(name: str) -> Tensor:
        return load_field(name) if name in fields else repeat(load_jet_field(name).float())

    def of_axis(name: str) -> Tensor:
        try:
            return repeat(axis[name].float())
        except MissingFieldError:
            raise MissingFieldError("jet momentum") from None

    # A jet's own charge or PDG id must never pass for its particles'.
    shared = set(jet_fields) - {*VARIABLES, *PARTICLE_FIELDS}
    return Particles([*fields, *sorted(shared - set(fields))], load, of_axis)


def look_up(variables: Particles, name: str) -> Tensor:
    """A variable, or a field by any of its spellings."""
    if name in variables or name in VARIABLES:
        derived = name in VARIABLES and name not in CATEGORICAL and variables._has_momenta
        if derived and name in variables:
            raise ValueError(
                f"The feature {name!r} is ambiguous: it is both a built-in variable and a field of "
                "the particles. Rename the field."
            )
        return variables[name]
    spelled = [
        field for field in variables._fields if canonical_name(field) == canonical_name(name)
    ]
    return variables[spelled[0] if len(spelled) == 1 else canonical_name(name)]


def evaluate(text: str, variables: Particles) -> Tensor:
    def value(name: str) -> Tensor:
        x = look_up(variables, name)
        if _NEEDS_EVERY_DIGIT.search(text) and not is_traced(x) and _is_rounded(x):
            raise ValueError(
                f"{text!r} needs every digit of {name!r}, but features are float32, which holds "
                f"whole numbers up to {_EXACT:,}. Compute it beforehand, as a field of its own."
            )
        return x

    return Expression(text).evaluate(value)


def _is_rounded(x: Tensor) -> bool:
    return x.dtype == torch.float32 and bool(((x.abs() >= _EXACT) & x.isfinite()).any())
