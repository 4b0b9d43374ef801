"""One number for each jet, such as its mass, from jets or from a table."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from skjet._jets.axis import stored_axis, summed_axis
from skjet._jets.convert import flatten_jets
from skjet._jets.flat import FlatJets
from skjet._jets.stream import FileBackedJets
from skjet._validation import as_floats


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
    if callable(variable):
        values = variable(X)
    elif is_table(X):
        values = _column(X, variable)
    elif not isinstance(X, FileBackedJets):
        values = _of_jets(variable, flatten_jets(X))
    elif field := stored_field(variable, X.fields):
        values = X[field]
    else:
        values = (X if X._steps else X._reading_only(()))._tabulate(partial(_of_jets, variable))
    values = as_floats(values)
    if values.ndim != 1:
        raise ValueError(f"{variable!r} must be one number for each jet, not {values.shape[1:]}.")
    if (bad := ~np.isfinite(values)).any():
        raise ValueError(f"{variable!r} is NaN or inf for jet {bad.argmax()}. Drop or mend it.")
    return values


def is_table(X: Any) -> bool:
    if hasattr(X, "iloc"):
        return X.ndim == 2 and not any(np.ndim(x) for row in X.iloc[:1].to_numpy() for x in row)
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.names is None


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


def _of_jets(variable: Any, jets: FlatJets) -> np.ndarray:
    if field := stored_field(variable, jets.per_jet):
        return jets.jet_column(field)
    # Not at the top, because metrics import this module and must load without torch.
    import torch

    from skjet.physics.features import JET_VARIABLES, Particles

    if variable not in JET_VARIABLES:
        raise ValueError(
            f"The jets have no variable {variable!r}. Choose from {list(JET_VARIABLES)} and their "
            f"fields {list(jets.per_jet)}."
        )
    axis, stored = summed_axis(jets), stored_axis(jets)
    if stored is not None and uses_stored_axis(variable, stored.shape[1]):
        axis[:, : stored.shape[1]] = stored
    return JET_VARIABLES[variable](Particles.of(torch.from_numpy(axis))).numpy()
