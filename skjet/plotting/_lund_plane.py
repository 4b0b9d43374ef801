"""The Lund plane."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from skjet._jets import flatten_jets
from skjet._jets.tree import TREE
from skjet.plotting._classes import ClassifiedJets, panels
from skjet.plotting._common import text
from skjet.preprocessing import LundTreeEncoder


@dataclass(eq=False)
class LundPlaneDisplay:
    """Each class's splittings per jet and per unit of ln(1/Δ) and of ln kT, on one scale.

    Attributes
    ----------
    densities : dict
        By class, with rows along ln(1/Δ).
    edges : tuple of two ndarrays
        Along ln(1/Δ) and ln kT.
    axes_, figure_ : matplotlib objects
    """

    densities: dict[Any, np.ndarray]
    edges: tuple[np.ndarray, np.ndarray]

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, **options: Any) -> Self:
        """Plot the jets by their predicted class. See :meth:`from_predictions`."""
        return cls.from_predictions(X, estimator.predict(X), **options)

    @classmethod
    def from_predictions(
        cls,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        plane: int | None = 0,
        bins: Any = (28, 32),
        limits: Any = ((-0.5, 6.5), (-4.0, 7.0)),
        class_names: dict | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot the jets by their true or predicted labels.

        ``plane`` is 0 for the primary plane, 1 for the secondary ones, or None for all splittings;
        see :class:`skjet.LundTreeEncoder`. ``bins`` and ``limits`` are the ``bins`` and ``range``
        of :func:`numpy.histogram2d`, along ln(1/Δ) and ln kT. ``ax`` has an Axes for each class,
        and ``class_names`` maps labels to their titles.
        """
        if plane is not None and not (isinstance(plane, Integral) and plane >= 0):
            raise ValueError(f"plane must be 0, 1, 2, ... or None; got {plane!r}.")
        jets = ClassifiedJets.of(X, y, sample_weight, class_names)
        empty, *edges = np.histogram2d([], [], bins, limits)
        sums = np.zeros((len(jets.names), *empty.shape))
        for some, index, weight in jets.chunks():
            tree = LundTreeEncoder()._transform(flatten_jets(some)).collections[TREE]
            nodes = tree if plane is None else tree.keep_particles(tree.fields["plane"] == plane)
            points = index.repeat(nodes.counts), -nodes.fields["ln_delta"], nodes.fields["ln_kt"]
            cells = [np.arange(len(sums) + 1), *edges]
            sums += np.histogramdd(points, cells, weights=weight.repeat(nodes.counts))[0]
        densities = jets.means(sums / np.outer(*map(np.diff, edges)))
        return cls(densities, (edges[0], edges[1])).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the planes, again if need be. Empty bins stay blank."""
        axes = panels(len(self.densities), ax)
        top = max(x.max() for x in self.densities.values()) or 1
        for panel, (name, density) in zip(axes, self.densities.items(), strict=True):
            shown = panel.pcolormesh(
                *self.edges, np.ma.masked_equal(density.T, 0), vmin=0, vmax=top, cmap="viridis"
            )
            panel.set(title=text(name), xlabel=r"$\ln(1/\Delta)$", box_aspect=1)
            panel.set(ylabel=r"$\ln(k_\mathrm{T}/\mathrm{GeV})$")
            panel.label_outer()
        self.axes_, self.figure_ = axes, axes[0].figure
        self.figure_.colorbar(shown, ax=list(axes), label="Splittings per jet and unit area")
        return self
