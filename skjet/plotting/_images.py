"""Mean jet images."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from skjet._jets import as_jets
from skjet._jets.per_jet import weights_of
from skjet._jets.stream import FileBackedJets
from skjet._utils.validation import check_label_column, check_weights
from skjet.plotting._common import DELTA_ETA, DELTA_PHI, pyplot, text
from skjet.preprocessing import JetImager

_DECADES = 4
_PER_ROW = 5
_JETS_PER_CHUNK = 1 << 16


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
        X = X if isinstance(X, FileBackedJets) else as_jets(X)
        labels, index = np.unique(check_label_column(y), return_inverse=True)
        if len(index) != len(X):
            raise ValueError(f"X has {len(X)} jets but y has {len(index)} labels.")
        weight = check_weights(weights_of(X, sample_weight), len(X))
        sums = np.zeros((imager.size**2, len(labels)))
        for start in range(0, len(X), _JETS_PER_CHUNK):
            rows = slice(start, start + _JETS_PER_CHUNK)
            sums += imager.transform(X[rows]).T @ (
                np.eye(len(labels))[index[rows]] * weight[rows, None]
            )
        means = (sums / np.bincount(index, weight)).T.reshape(-1, imager.size, imager.size)
        names = [(class_names or {}).get(label, label) for label in labels.tolist()]
        quantity = r"$p_\mathrm{T}$ fraction" if imager.normalization else r"$p_\mathrm{T}$ [GeV]"
        quantity = quantity if "pt" in imager.channels[0] else "particles"
        return cls(dict(zip(names, means, strict=True)), imager.extent, f"Mean {quantity}").plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the images, again if need be."""
        if ax is None:
            plt, count = pyplot(), len(self.images)
            rows, columns = -(-count // _PER_ROW), min(count, _PER_ROW)
            side = 0.7 * plt.rcParams["figure.figsize"][1]
            options = {
                "figsize": (side * (columns + 0.3), side * (rows + 0.05)),
                "layout": "compressed",
            }
            ax = plt.subplots(rows, columns, squeeze=False, **options)[1].ravel()
            for spare in ax[count:]:
                spare.remove()
        axes, top = np.ravel(ax)[: len(self.images)], max(x.max() for x in self.images.values())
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
