"""The true and the found vertices of one jet."""

from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np

from skjet._utils.validation import as_floats
from skjet.metrics._tracks import track_indices
from skjet.plotting._common import DELTA_ETA, DELTA_PHI, pyplot

_GREY = "0.6"
_CORE = 0.04  # the axes are linear within this angle, and logarithmic far outside it
_TICKS = (-1, -0.3, -0.1, -0.03, 0.03, 0.1, 0.3, 1)


@dataclass(eq=False)
class VertexDisplay:
    """A jet's tracks in the η–φ plane, joined by their true vertices and by those that were found.

    The primary vertex is grey. A found vertex has the colour of the true one with which it shares
    the most tracks, unless another shares more. Tracks in no vertex are hollow. The axes
    magnify the jet's core, where tracks from decays lie.

    Attributes
    ----------
    points : ndarray of shape (n_tracks, 2)
    true, found : ndarray of shape (n_tracks,)
        Vertex indices; −1 for none.
    axes_, figure_ : matplotlib objects
    """

    points: np.ndarray
    true: np.ndarray
    found: np.ndarray
    primary: int | None = 0

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_pred: Any,
        delta_eta: Any,
        delta_phi: Any,
        *,
        primary: int | None = 0,
        ax: Any = None,
    ) -> Self:
        """Plot one jet, from four arrays with a value for each of its particles.

        Indices are as in :func:`skjet.metrics.vertex_finding`, so particles without a true one are
        left out. ``ax`` is a pair of axes.
        """
        columns = [track_indices(y_true, "y_true"), track_indices(y_pred, "y_pred")]
        columns += [as_floats(delta_eta), as_floats(delta_phi)]
        shapes = [column.shape for column in columns]
        if len(set(shapes)) > 1 or len(shapes[0]) != 1:
            raise ValueError(
                f"Give one value for each particle of one jet, four times; the shapes are {shapes}."
            )
        true, found, *angles = (column[columns[0] >= 0] for column in columns)
        return cls(np.stack(angles, axis=1), true, found, primary).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the jet, again if need be."""
        if ax is None:
            width = pyplot().rcParams["figure.figsize"][0]
            options = {"sharex": True, "sharey": True, "layout": "constrained"}
            ax = pyplot().subplots(1, 2, figsize=(1.3 * width, 0.72 * width), **options)[1]
        if np.size(ax) != 2:
            raise ValueError("ax must be two axes, for the true and for the found vertices.")
        reach = 1.15 * np.abs(self.points).max(initial=0.05)
        note = " (grey: primary)" if self.primary in self.true else ""
        titles = f"True vertices{note}", "Found vertices"
        panels = titles, (self.true, self.found), self._colours()
        for axes, title, vertex, colours in zip(ax, *panels, strict=True):
            for index, colour in colours.items():
                tracks = self.points[vertex == index]
                for track in tracks:
                    axes.plot(*np.stack([track, tracks.mean(axis=0)], 1), color=colour, linewidth=1)
                axes.scatter(*tracks.T, color=colour, zorder=3)
            axes.scatter(*self.points[vertex < 0].T, color="none", edgecolors="0.2", zorder=3)
            axes.set_xscale("asinh", linear_width=_CORE)
            axes.set_yscale("asinh", linear_width=_CORE)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_ticks(_TICKS, [f"{tick:g}".replace("-", "−") for tick in _TICKS])
                axis.set_ticks([], minor=True)
            axes.set(title=title, xlabel=DELTA_ETA, xlim=(-reach, reach), ylim=(-reach, reach))
            axes.set_aspect("equal")
        ax[0].set_ylabel(DELTA_PHI)
        self.axes_, self.figure_ = tuple(ax), ax[0].figure
        return self

    def _colours(self) -> tuple[dict[int, str], dict[int, str]]:
        unused = (f"C{i}" for i in count() if i % 10 != 7)  # C7 is grey by default
        true = {i: _GREY if i == self.primary else next(unused) for i in np.unique(self.true)}
        pairs = np.stack([self.true, self.found], 1)[self.found >= 0]
        pairs, shared = np.unique(pairs, axis=0, return_counts=True)
        found: dict[int, str] = {}
        for i, j in pairs[np.argsort(-shared, kind="stable")]:
            if j not in found and true[i] not in found.values():
                found[j] = true[i]
        return true, {j: found.get(j) or next(unused) for j in np.unique(pairs[:, 1])}
