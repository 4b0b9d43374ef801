"""One jet in the η–φ plane."""

from dataclasses import dataclass
from typing import Any, Self

import awkward as ak
import numpy as np

from skjet._jets import as_jets
from skjet._jets.stream import FileBackedJets
from skjet._utils.chain import network_of, transformed
from skjet._utils.optional import import_optional
from skjet.plotting._common import DELTA_ETA, DELTA_PHI, one_axes, pyplot
from skjet.preprocessing import JetConstituentFeaturizer

_ATTENTION_LINKS_PER_PARTICLE = 2


@dataclass(eq=False)
class JetDisplay:
    """A jet's particles, with areas that follow their pT, and the links that a network draws.

    Attributes
    ----------
    points : ndarray of shape (n_particles, 2)
        Δη·sign(η_jet) and Δφ, hardest particle first.
    pt : ndarray of shape (n_particles,)
    links : ndarray of shape (n_particles, n_particles) or None
        How strongly each particle, a row, looks at each other.
    ax_, figure_ : matplotlib objects
    """

    points: np.ndarray
    pt: np.ndarray
    links: np.ndarray | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, index: int = 0, *, block: int = -1, ax: Any = None
    ) -> Self:
        """Plot jet ``index`` with a block's neighbours (ParticleNet) or attention (ParT).

        Attention is averaged over the heads, and only its strongest links are drawn.
        """
        network, jet = network_of(estimator), transformed(estimator, _one_jet(X, index))
        if hasattr(network, "attention_maps"):
            links = network.attention_maps(jet)[0].particles[block].mean(axis=0)
            np.fill_diagonal(links, 0)
            strongest = np.sort(links, axis=None)[::-1][
                : _ATTENTION_LINKS_PER_PARTICLE * len(links)
            ]
            links = np.where(links >= strongest.min(initial=np.inf), links, 0)
        elif hasattr(network, "neighbor_graphs"):
            links = network.neighbor_graphs(jet)[0][block]
        else:
            raise TypeError(f"{type(network).__name__} has no graph to show. Use from_predictions.")
        return cls(*_points_and_pt(jet), links).plot(ax)

    @classmethod
    def from_predictions(cls, X: Any, index: int = 0, *, links: Any = None, ax: Any = None) -> Self:
        """Plot jet ``index``, and any matrix of links among its particles by falling pT."""
        featurizer = JetConstituentFeaturizer(max_particles=None)
        points, pt = _points_and_pt(featurizer.transform(_one_jet(X, index)))
        if links is not None and np.shape(links) != (len(pt), len(pt)):
            raise ValueError(
                f"The jet has {len(pt)} particles, but links has shape {np.shape(links)}."
            )
        return cls(points, pt, None if links is None else np.asarray(links)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the jet, again if need be."""
        ax = one_axes(ax)
        if self.links is not None and self.links.any():
            rows, columns = np.nonzero(self.links)
            strength = np.abs(self.links[rows, columns].astype(float))
            opacity = 0.8 * strength / strength.max() if np.ptp(strength) else 0.2
            lines = import_optional("matplotlib.collections", "plot").LineCollection
            segments = np.stack([self.points[rows], self.points[columns]], axis=1)
            ax.add_collection(
                lines(segments, colors="0.2", alpha=opacity, linewidths=0.8, zorder=1)
            )
        size = pyplot().rcParams["font.size"] ** 2 * (0.1 + 4 * self.pt / self.pt.max(initial=1))
        style = {"norm": "log", "cmap": "viridis", "edgecolors": "white", "linewidths": 0.5}
        dots = ax.scatter(*self.points.T, size, self.pt, zorder=2, **style)
        if len(self.pt):
            ax.figure.colorbar(
                dots, ax=ax, label=r"$p_\mathrm{T}$ [GeV]", cax=ax.inset_axes((1.03, 0, 0.04, 1))
            )
        reach = 1.1 * np.abs(self.points).max(initial=0.1)
        ax.set(xlabel=DELTA_ETA, ylabel=DELTA_PHI, xlim=(-reach, reach), ylim=(-reach, reach))
        ax.set_aspect("equal")
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _one_jet(X: Any, index: int) -> Any:
    return (X if isinstance(X, FileBackedJets) else as_jets(X))[np.array([index])]


def _points_and_pt(jet: Any) -> tuple[np.ndarray, np.ndarray]:
    particles = ak.flatten(as_jets(jet).constituents)
    return particles.points.to_numpy(), np.hypot(particles.px, particles.py).to_numpy()
