"""A mean over the jets of each class, in a panel for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skjet._jets import as_jets
from skjet._jets.per_jet import weights_of
from skjet._jets.stream import FileBackedJets
from skjet._utils.validation import check_label_column, check_weights
from skjet.plotting._common import pyplot

_PER_ROW = 5
_JETS_PER_CHUNK = 1 << 16


@dataclass
class ClassifiedJets:
    X: Any
    names: list[Any]
    #: Each jet's class, among ``names``.
    index: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any, class_names: dict | None) -> Self:
        X = X if isinstance(X, FileBackedJets) else as_jets(X)
        labels, index = np.unique(check_label_column(y), return_inverse=True)
        if len(index) != len(X):
            raise ValueError(f"X has {len(X)} jets but y has {len(index)} labels.")
        names = [(class_names or {}).get(label, label) for label in labels.tolist()]
        return cls(X, names, index, check_weights(weights_of(X, sample_weight), len(X)))

    def chunks(self) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Some jets at a time, with their ``index`` and ``weight``."""
        for start in range(0, len(self.X), _JETS_PER_CHUNK):
            rows = slice(start, start + _JETS_PER_CHUNK)
            yield self.X[rows], self.index[rows], self.weight[rows]

    def means(self, sums: np.ndarray) -> dict[Any, np.ndarray]:
        """By name, from the weighted sum over each class."""
        totals = np.bincount(self.index, self.weight)
        return {name: x / total for name, x, total in zip(self.names, sums, totals, strict=True)}


def panels(count: int, ax: Any) -> np.ndarray:
    """The user's axes, or new ones with room for a colour bar."""
    if ax is None:
        plt = pyplot()
        rows, columns = -(-count // _PER_ROW), min(count, _PER_ROW)
        side = 0.7 * plt.rcParams["figure.figsize"][1]
        size = side * (columns + 0.3), side * (rows + 0.05)
        ax = plt.subplots(rows, columns, squeeze=False, figsize=size, layout="compressed")[
            1
        ].ravel()
        for spare in ax[count:]:
            spare.remove()
    return np.ravel(ax)[:count]
