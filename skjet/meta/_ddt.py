"""Designing decorrelated taggers (arXiv:1603.00027), by subtracting a map of thresholds."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from skjet._jets.variables import as_in_fit, jet_variable
from skjet._utils.sklearn_private import Interval, StrOptions
from skjet.meta._base import Labelled, MetaClassifier
from skjet.meta._working_points import check_before_training, sources, threshold, warn_if_missed
from skjet.metrics._binning import bin_index, make_edges, per_variable
from skjet.metrics._discriminant import class_factors, class_scores, log_odds
from skjet.metrics._labels import members
from skjet.metrics._sample import Cut, Sample

_PASSING_PER_BIN = 8  # at least, with bins="auto"; bins grow with the sample too
_MAX_AUTO_BINS = 400
_JETS_PER_CHUNK = 1 << 16
_PASSES = 6

#: For each bin of the second variable: its median, the first's medians, and the shifts there.
Grid = list[tuple[float, np.ndarray, np.ndarray]]


@dataclass(repr=False, eq=False)
class DDTClassifier(MetaClassifier):
    """Shift a classifier's score so that a cut at zero keeps the same share of background anywhere.

    The shift is the background's quantile of ln(p_S/p_B) in bins of equal population, measured on
    held-out jets and interpolated linearly. Only that one cut is decorrelated; with two
    classes, it is what ``predict`` applies.

    Parameters
    ----------
    estimator : classifier or pipeline
        In a :class:`sklearn.frozen.FrozenEstimator` it stays as it is, and all the jets given to
        ``fit``, which it must not have been trained on, make the map.
    mistag_rate : float, default=0.05
    variables : one or two variables, default=("mass", "pt")
        See :func:`skjet.jet_variable`. The first is binned within each bin of the second.
    bins : "auto", int or pair of int, default="auto"
        ``"auto"`` follows the number of background jets that pass.
    signal, background : optional
        As in :func:`skjet.metrics.discriminant`.
    holdout : float, default=0.25
        The share of the jets that is kept from training.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    estimator_ : fitted classifier
    """

    mistag_rate: float = 0.05
    _: KW_ONLY
    variables: Any = ("mass", "pt")
    bins: Any = "auto"
    signal: Any = None
    background: Any = None
    holdout: float = 0.25
    random_state: int | np.random.RandomState | None = None

    if TYPE_CHECKING:  # at run time these would become parameters
        variables_: list = field(init=False)
        stored_: list[bool | None] = field(init=False)
        is_signal_: np.ndarray = field(init=False)
        map_: Grid = field(init=False)

    _parameter_constraints: ClassVar[dict] = MetaClassifier._parameter_constraints | {
        "mistag_rate": [Interval(Real, 0, 1, closed="neither")],
        "bins": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left"), list, tuple],
        "holdout": [Interval(Real, 0, 1, closed="neither")],
        "random_state": ["random_state"],
    }

    def shift(self, X: Any) -> np.ndarray:
        """What is subtracted from each jet's ln(p_S/p_B)."""
        self._inner()
        return _shifts(self.map_, as_in_fit(X, self.variables_, self.stored_))

    def decision_function(self, X: Any) -> np.ndarray:
        """Log-probabilities up to a constant; for two classes, the log-odds of ``classes_[1]``."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities with the shifted odds. They rank jets, but are not calibrated."""
        return softmax(self._scores(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class after the shift."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _scores(self, X: Any) -> np.ndarray:
        return class_scores(self._inner(), X) - self.shift(X)[:, None] * self.is_signal_

    def _fit(self, train: Labelled, valid: Labelled | None) -> dict[str, Any]:
        variables, bins = per_variable(self.variables, 1 if self.bins == "auto" else self.bins)
        if len(variables) not in (1, 2):
            raise ValueError(f"DDT takes one or two variables; got {variables}.")
        check_before_training(self, train, variables)
        estimator, jets = self._fit_and_hold_out(train, valid, self.holdout, self.random_state)
        is_signal = (
            class_factors(np.asarray(estimator.classes_), self.signal, self.background)[0] > 0
        )
        jets = jets.take(np.flatnonzero(members(jets.y, self.signal, self.background)[1]))
        scores = Sample(log_odds(estimator, jets.X, self.signal, self.background), jets.weight)
        columns = [Sample(jet_variable(jets.X, variable), jets.weight) for variable in variables]
        threshold(scores, self.mistag_rate, True, "DDT")  # are there enough for a single bin?
        if self.bins == "auto":
            bins = _auto_bins(scores.effective_size * self.mistag_rate, len(variables))
        grid, cells = [], []
        for centre, rows in _bins(columns[-1], bins[1] if len(bins) == 2 else 1):
            nodes, parts = zip(*_bins(columns[0].take(rows), bins[0]), strict=True)
            grid.append((centre, np.array(nodes), np.zeros(len(nodes))))
            cells.append([rows[part] for part in parts])
        # A bin's quantile lies at its high-scoring edge rather than at its node, so the map is
        # corrected by the quantiles of what it leaves, until the bins pass the right share.
        left = scores
        for _ in range(_PASSES):
            for (*_, cuts), parts in zip(grid, cells, strict=True):
                cuts += [
                    threshold(left.take(p), self.mistag_rate, True, "A DDT bin") for p in parts
                ]
            left = Sample(scores.score - _shifts(grid, [c.score for c in columns]), jets.weight)
        warn_if_missed(float(left.efficiency(Cut(0.0, 0.0))), self.mistag_rate, "DDT")
        return {
            "estimator_": estimator,
            **sources(jets, variables),
            "is_signal_": is_signal,
            "map_": grid,
        }


def shift_at(grid: Grid, columns: Sequence[Tensor] | Tensor) -> Tensor:
    """In torch, so that an export can hold it."""
    slices = [_interpolate(columns[0], nodes, torch.tensor(cuts)) for _, nodes, cuts in grid]
    return _interpolate(columns[-1], np.array([row[0] for row in grid]), torch.stack(slices, 1))


def _shifts(grid: Grid, columns: list[np.ndarray]) -> np.ndarray:
    parts = torch.from_numpy(np.stack(columns)).split(_JETS_PER_CHUNK, 1)
    return torch.cat([shift_at(grid, part) for part in parts]).numpy()


def _auto_bins(n_passing: float, n_variables: int) -> list[int]:
    total = int(np.clip(min(n_passing / _PASSING_PER_BIN, 1.5 * n_passing**0.5), 1, _MAX_AUTO_BINS))
    slices = max(1, int(total ** (1 / 3) - 0.5)) if n_variables == 2 else 1
    return [total // slices, slices][:n_variables]


def _bins(variable: Sample, bins: Any) -> list[tuple[float, np.ndarray]]:
    """The median and the rows of each bin that has any weight."""
    index = bin_index(variable.score, make_edges(variable, bins))
    parts = [np.flatnonzero(index == i) for i in np.unique(index)]
    return [(float(variable.take(r).quantile(0.5)), r) for r in parts if variable.take(r).total > 0]


def _interpolate(x: Tensor, nodes: np.ndarray, values: Tensor) -> Tensor:
    """Linear between the nodes and constant beyond them. ``values`` may differ for each jet."""
    if len(nodes) == 1:
        return values[..., 0] + torch.zeros_like(x)
    progress = ((x[:, None] - torch.tensor(nodes[:-1])) / torch.tensor(np.diff(nodes))).clamp(0, 1)
    return values[..., 0] + (progress * (values[..., 1:] - values[..., :-1])).sum(1)
