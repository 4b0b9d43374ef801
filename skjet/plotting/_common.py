"""Axes, labels and histograms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skjet._jets.per_jet import weights_of
from skjet._utils.optional import import_optional
from skjet.metrics._binning import bin_index
from skjet.metrics._discriminant import log_odds

_LABELS = {
    "mass": "Jet mass [GeV]",
    "pt": r"Jet $p_\mathrm{T}$ [GeV]",
    "eta": r"Jet $\eta$",
    "abs_eta": r"Jet $|\eta|$",
    "rho": r"$\ln(m^2/p_\mathrm{T}^2)$",
}
DELTA_ETA, DELTA_PHI = r"$\Delta\eta$", r"$\Delta\phi$"


def pyplot() -> Any:
    return import_optional("matplotlib.pyplot", "plot")


def one_axes(ax: Any) -> Any:
    return pyplot().subplots(layout="constrained")[1] if ax is None else ax


def axes_with_ratio(ax: Any, wanted: bool) -> tuple[Any, Any]:
    """The main axes, and those of the ratio unless the user gave only one."""
    if ax is None and wanted:
        options = {"sharex": True, "height_ratios": (3, 1), "layout": "constrained"}
        figure, ax = pyplot().subplots(2, **options)
        figure.align_ylabels()
    return tuple(ax) if np.iterable(ax) else (one_axes(ax), None)


def axis_label(variable: Any) -> str:
    if isinstance(variable, str):
        return _LABELS.get(variable.removeprefix("jet_"), text(variable))
    return "Variable"


def text(name: Any) -> str:
    """A user's label as it is, even with a leading underscore or a lone dollar sign."""
    name = str(name)
    name = name.replace("$", r"\$") if name.count("$") % 2 else name
    return f" {name}" if name.startswith("_") else name


def by_name(values: Any, default: str = "") -> dict[Any, Any]:
    return dict(values) if isinstance(values, Mapping) else {default: values}


def scores_of(estimators: Any, X: Any, signal: Any, background: Any) -> dict[Any, np.ndarray]:
    return {n: log_odds(e, X, signal, background) for n, e in by_name(estimators).items()}


def weighted(X: Any, options: dict[str, Any]) -> dict[str, Any]:
    return options | {"sample_weight": weights_of(X, options.get("sample_weight"))}


def legend(ax: Any, **options: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, **options)


def histogram(values: np.ndarray, weight: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Σw and Σw² in each bin; the outer bins take the overflow."""
    index = bin_index(values, edges)
    return np.stack([np.bincount(index, w, len(edges) - 1) for w in (weight, weight**2)])


def draw_steps(
    ax: Any, edges: np.ndarray, values: np.ndarray, errors: np.ndarray, **style: Any
) -> Any:
    """A histogram's outline and band. Returns its colour."""
    (line,) = ax.plot(edges, np.append(values, values[-1]), drawstyle="steps-post", **style)
    low, high = (np.append(x, x[-1]) for x in (values - errors, values + errors))
    ax.fill_between(edges, low, high, step="post", color=line.get_color(), alpha=0.2, linewidth=0)
    return line.get_color()
