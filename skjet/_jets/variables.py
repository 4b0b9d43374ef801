"""One number for each jet, such as its mass, from jets or from a table."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from skjet._jets.axis import stored_axis, summed_axis
from skjet._jets.containers import is_table
from skjet._jets.convert import flatten_jets
from skjet._jets.flat import FlatJets
from skjet._jets.stream import FileBackedJets, on_sample
from skjet._utils.validation import as_floats


def jet_variable(X: Any, variable: Any) -> np.ndarray:
    """The value of a variable for each jet, as reweighting, working points and plots see it.

    Parameters
    ----------
    X : jets, DataFrame or 2-D array
    variable : str, int or callable
        A per-jet field or column; ``"pt"``, ``"eta"``, ``"abs_eta"``, ``"mass"`` or ``"rho"``
        (ln m²/pT²), which come from the stored jet momentum or else from the constituents; or a
        function of ``X``.

    Examples
    --------
    >>> from skjet import jet_variable
    >>> jet_variable({"px": [[4.0, 4.0]], "py": [[3.0, -3.0]], "pz": [[0.0, 0.0]]}, "mass")
    array([6.])
    """
    return _values(X, variable, None)


def are_stored(X: Any, variables: Sequence[Any]) -> list[bool | None]:
    """Whether each is stored with these jets or comes from their constituents; None if neither."""

    def stored(jets: FlatJets) -> list[bool | None]:
        return [None if callable(v) else _is_stored(v, jets) for v in variables]

    if is_table(X) or all(map(callable, variables)):
        return [None] * len(variables)
    return on_sample(X if isinstance(X, FileBackedJets) else flatten_jets(X), stored)


def as_in_fit(X: Any, variables: Sequence[Any], stored: Sequence[bool | None]) -> list[np.ndarray]:
    """The variables from where :func:`are_stored` found them. Calibration sets the two apart."""
    return [_values(X, *source) for source in zip(variables, stored, strict=True)]


def _values(X: Any, variable: Any, stored: bool | None) -> np.ndarray:
    if callable(variable):
        values = variable(X)
    elif is_table(X):
        values = _column(X, variable)
    elif not isinstance(X, FileBackedJets):
        values = _of_jets(variable, stored, flatten_jets(X))
    elif stored is not False and (field := stored_field(variable, X.fields)):
        values = X[field]
    else:
        X = X if X._steps else X._reading_only({})
        values = X._tabulate(partial(_of_jets, variable, stored))
    values = as_floats(values)
    if values.ndim != 1:
        raise ValueError(f"{variable!r} must be one number for each jet, not {values.shape[1:]}.")
    if (bad := ~np.isfinite(values)).any():
        raise ValueError(f"{variable!r} is NaN or inf for jet {bad.argmax()}. Drop or mend it.")
    return values


def stored_field(variable: Any, fields: Any) -> str | None:
    return next((name for name in (variable, f"jet_{variable}") if name in fields), None)


def uses_stored_axis(variable: str, axis_columns: int) -> bool:
    """A stored direction with the constituents' energy would give a meaningless mass."""
    return axis_columns == 4 or (axis_columns == 3 and variable not in ("mass", "rho"))


def _column(table: Any, variable: Any) -> Any:
    columns = list(getattr(table, "columns", ()))
    if (name := stored_field(variable, columns)) is not None:
        return table[name]
    if isinstance(variable, Integral) and variable in range(table.shape[1]):
        return table.iloc[:, variable] if columns else table[:, variable]
    choices = columns or "its columns by number"
    raise ValueError(
        f"X is a table without a column {variable!r}. Name one of {choices}, "
        "or give the estimator the jets themselves, with the transformers inside it."
    )


def _is_stored(variable: Any, jets: FlatJets) -> bool:
    if stored_field(variable, jets.per_jet):
        return True
    return uses_stored_axis(variable, stored_axis(jets).shape[1])


def _of_jets(variable: Any, stored: bool | None, jets: FlatJets) -> np.ndarray:
    if stored is not False and (field := stored_field(variable, jets.per_jet)):
        return jets.jet_column(field)
    # Not at the top, because metrics import this module and must load without torch.
    import torch

    from skjet.physics.features import JET_VARIABLES, Particles

    if variable not in JET_VARIABLES:
        raise ValueError(
            f"The jets have no variable {variable!r}. Choose from {list(JET_VARIABLES)} and their "
            f"fields {list(jets.per_jet)}."
        )
    axis, given = summed_axis(jets), stored_axis(jets, 0 if stored is False else None, "kept")
    if uses_stored_axis(variable, given.shape[1]):
        axis[:, : given.shape[1]] = given
    elif stored and len(jets):
        raise ValueError(
            f"This was fitted on jets with a stored {variable!r}, but these have none, and that of "
            f"their constituents differs. Add the field 'jet_{variable}', or fit without it."
        )
    return JET_VARIABLES[variable](Particles.of(torch.from_numpy(axis))).numpy()
