"""Mean jet images."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from skjet.plotting._classes import ClassifiedJets, panels
from skjet.plotting._common import DELTA_ETA, DELTA_PHI, text
from skjet.preprocessing import JetImager

_DECADES = 4


@dataclass(eq=False)
class JetImageDisplay:
    """The mean image of each class, on one logarithmic scale.

    Attributes
    ----------
    images : dict
        By class, ``(size, size)`` with rows along Δη.
    extent : float
    axes_, figure_ : matplotlib objects
    """

    images: dict[Any, np.ndarray]
    extent: float
    colorbar_label: str = ""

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
        imager: Any = None,
        class_names: dict | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot the jets by their true or predicted labels.

        ``imager`` is a :class:`skjet.JetImager`, whose first channel is shown. ``ax`` has an Axes
        for each class, and ``class_names`` maps labels to their titles.
        """
        imager = clone(imager or JetImager(40))
        imager.set_params(output="csr", channels=imager.channels[:1])
        jets = ClassifiedJets.of(X, y, sample_weight, class_names)
        sums = np.zeros((imager.size**2, len(jets.names)))
        for some, index, weight in jets.chunks():
            sums += imager.transform(some).T @ (np.eye(len(jets.names))[index] * weight[:, None])
        means = jets.means(sums.T.reshape(-1, imager.size, imager.size))
        quantity = r"$p_\mathrm{T}$ fraction" if imager.normalization else r"$p_\mathrm{T}$ [GeV]"
        quantity = quantity if "pt" in imager.channels[0] else "particles"
        return cls(means, imager.extent, f"Mean {quantity}").plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the images, again if need be."""
        axes, top = panels(len(self.images), ax), max(x.max() for x in self.images.values())
        scale = {"norm": "log", "vmin": top / 10**_DECADES, "vmax": top, "cmap": "viridis"}
        for panel, (name, image) in zip(axes, self.images.items(), strict=True):
            limits = np.array([-1, 1, -1, 1]) * self.extent / 2
            shown = panel.imshow(
                image.T.clip(min=scale["vmin"]), origin="lower", extent=limits, **scale
            )
            panel.set(title=text(name), xlabel=DELTA_ETA, ylabel=DELTA_PHI)
            panel.label_outer()
        self.axes_, self.figure_ = axes, axes[0].figure
        self.figure_.colorbar(shown, ax=list(axes), label=self.colorbar_label)
        return self
